"""One head of attention on the 16x16 RTL, beside the same in floats."""

import tempfile
from pathlib import Path

import numpy as np

import systolite
from tflite_writer import Operator, Tensor, write_tflite

WIDTH = 64
"""The values in each token's query, key and value."""
STEP = 1 / 32
"""What one step of an int8 input or output stands for."""


def attention(tokens: int) -> bytes:
    """A .tflite model of softmax(Q Kᵀ / √width) V."""
    wide, square = (1, tokens, WIDTH), (1, tokens, tokens)
    q, k, v, mixed = (Tensor(name=n, shape=wide, scale=STEP) for n in ("Q", "K", "V", "mixed"))
    scores = Tensor(name="scores", shape=square, scale=0.5)
    shares = Tensor(name="shares", shape=square, scale=1 / 256, zero_point=-128)
    operators = [
        Operator("BATCH_MATMUL", [q, k], [scores], {"AdjY": True}),
        Operator("SOFTMAX", [scores], [shares], {"Beta": WIDTH**-0.5}),
        Operator("BATCH_MATMUL", [shares, v], [mixed], {"AdjY": False}),
    ]
    return write_tflite(operators, inputs=[q, k, v], outputs=[mixed])


def main() -> None:
    random = np.random.default_rng(0)
    print("Tokens   scores   shares    mixed  Largest error")
    for tokens in (16, 32, 64, 128):
        codes = random.normal(0, 1 / STEP, (3, tokens, WIDTH)).clip(-128, 127).astype(np.int8)
        with tempfile.TemporaryDirectory() as folder:
            (model := Path(folder, "attention.tflite")).write_bytes(attention(tokens))
            result = systolite.run(model, list(codes), config="16x16")

        q, k, v = codes * STEP
        powers = np.exp(q @ k.T / np.sqrt(WIDTH))
        exact = powers / powers.sum(axis=1, keepdims=True) @ v
        error = np.abs(result.real_outputs()[0] - exact).max()
        cycles = "".join(f"{layer.cycles:9,}" for layer in result.layers)
        print(f"{tokens:6}{cycles}{error:15.2f}")


if __name__ == "__main__":
    main()
