"""Runs a transformer's layers on the 16x16 RTL, each as a model of its own.

Every output is checked against the reference runtime. It needs `examples/` on the path, for the
file writer.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import systolite
from networks import check_outputs
from systolite_synth.ip.markdown import table
from tflite_writer import Operator, Tensor, constant, write_tflite

CONFIG = "16x16"
RANDOM = np.random.default_rng(0)
ROWS = 1000
"""Of the table that is gathered from."""


def tensor(*shape: int, dtype: str = "int8", scale: float = 0.05, zero_point: int = 0) -> Tensor:
    return Tensor(name="x", shape=shape, dtype=dtype, scale=scale, zero_point=zero_point)


def moved(op: str, x: Tensor, argument: tuple[int, ...], shape: tuple[int, ...]) -> Operator:
    y = tensor(*shape, dtype=x.dtype, scale=x.scale, zero_point=x.zero_point)
    return Operator(op, [x, constant("argument", np.array(argument, np.int32))], [y])


def transpose(x: Tensor, *axes: int) -> Operator:
    return moved("TRANSPOSE", x, axes, tuple(x.shape[axis] for axis in axes))


def reshape(x: Tensor, *shape: int) -> Operator:
    return moved("RESHAPE", x, shape, shape)


def product(a: Tensor, b: Tensor) -> Operator:
    """Its output has a scale that spans the sums of random operands."""
    scale = a.scale * b.scale * np.iinfo(a.dtype).max * np.sqrt(a.shape[-1])
    y = tensor(*a.shape[:-1], b.shape[-1], dtype=a.dtype, scale=scale)
    return Operator("BATCH_MATMUL", [a, b], [y], {"AdjY": False})


def softmax(x: Tensor) -> Operator:
    y = tensor(*x.shape, scale=1 / 256, zero_point=-128)
    return Operator("SOFTMAX", [x], [y], {"Beta": 1.0})


def add(a: Tensor, b: Tensor) -> Operator:
    return Operator("ADD", [a, b], [tensor(*a.shape, scale=0.1)], {"FusedActivationFunction": 0})


def gather(rows: int, width: int) -> Operator:
    values = constant("table", RANDOM.integers(-128, 128, (ROWS, width), np.int8), 0.05)
    indices = Tensor(name="indices", shape=(rows,), dtype="int32")
    return Operator("GATHER", [values, indices], [tensor(rows, width)], {"Axis": 0})


def attention(tokens: int, heads: int, width: int, dtype: str) -> list[Operator]:
    """As exporters write it, less the softmax."""
    operators = []

    def then(operator: Operator) -> Tensor:
        operators.append(operator)
        return operator.outputs[0]

    def split(*axes: int) -> Tensor:
        x = then(reshape(tensor(1, tokens, heads * width, dtype=dtype), 1, tokens, heads, width))
        return then(transpose(x, *axes))

    scores = then(product(split(0, 2, 1, 3), split(0, 2, 3, 1)))
    mixed = then(product(scores, split(0, 2, 1, 3)))
    then(reshape(then(transpose(mixed, 0, 2, 1, 3)), 1, tokens, heads * width))
    return operators


def random_values(x: Tensor) -> np.ndarray:
    limits = np.iinfo(x.dtype)
    low, high = (0, ROWS) if x.scale is None else (limits.min, limits.max + 1)
    return RANDOM.integers(low, high, x.shape, x.dtype)


def cycles(name: str, operators: list[Operator]) -> int:
    made = [operator.outputs[0] for operator in operators]
    operands = [x for operator in operators for x in operator.inputs]
    inputs = [x for x in operands if x not in made and x.data is None]
    values = [random_values(x) for x in inputs]
    model = write_tflite(operators, inputs=inputs, outputs=made[-1:])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "layer.tflite")).write_bytes(model)
        result = systolite.run(path, values, config=CONFIG)
        check_outputs(path, values, result)
    if any(layer.where == "host" for layer in result.layers):
        sys.exit(f"error: the host computed some of {name}.")
    return result.cycles[0]


def main() -> None:
    a, b = tensor(128, 64, zero_point=-7), tensor(64, 128, zero_point=21)
    heads = "Q·Kᵀ and P·V for 3 heads of 197×64, with the heads' split and merge"
    layers = {
        "128×64×128 product of two computed tensors, with zero points on both": [product(a, b)],
        "Transpose of 128×64": [transpose(tensor(128, 64), 1, 0)],
        "Transpose of 512×384": [transpose(tensor(512, 384), 1, 0)],
        "Softmax over 64 rows of 64": [softmax(tensor(64, 64))],
        "Add of two tensors of 1,024×16": [add(tensor(1024, 16), tensor(1024, 16))],
        "Gather of 64 rows of 384": [gather(64, 384)],
        heads: attention(197, 3, 64, "int8"),
        "The same in int16": attention(197, 3, 64, "int16"),
    }
    print(
        table("Layer | Cycles", [(name, f"{cycles(name, ops):,}") for name, ops in layers.items()])
    )


if __name__ == "__main__":
    main()
