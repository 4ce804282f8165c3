"""Estimates one of a language model's matrices, for one token and for a prompt's 16."""

import numpy as np

import systolite

INPUTS, OUTPUTS = 576, 1536
"""The shape of a feed-forward matrix in SmolLM2-135M."""


def main() -> None:
    random = np.random.default_rng(0)
    weights = random.integers(-128, 128, (INPUTS, OUTPUTS))
    print("Array  Bus, bytes  Weights ÷ bus  One token  Each of 16")
    for array, bus in (("16x16", 8), ("32x32", 8), ("16x16", 16), ("32x32", 16), ("32x32", 32)):
        line = f"{array}{bus:12}{weights.size // bus:15,}"
        for tokens in (1, 16):
            vectors = random.integers(-128, 128, (tokens, INPUTS))
            config = f"{array},bus_bytes={bus}"
            product = systolite.matmul(vectors, weights, config=config, backend="model")
            line += f"{product.cycles // tokens:11,} "
        print(line.rstrip())


if __name__ == "__main__":
    main()
