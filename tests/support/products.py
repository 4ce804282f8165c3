"""Graphs of one ``MatrixProduct``, and its meaning in Python's own integers."""

import numpy as np

from systolite.compiler import compile_graph
from systolite.ir import graph
from systolite.ir.tensors import DType, Tensor
from systolite.runtime.backends import open_backend, silent


def random_values(random, tensor):
    return random.integers(*tensor.dtype.limits, tensor.shape, tensor.dtype, endpoint=True)


def product(random, left, right, *, types=("int8",) * 3, transposed=False, constant=None, **more):
    """``right`` is (..., inner, columns), however it is stored. Zero points are those for int8."""
    stack = np.broadcast_shapes(left[:-2], right[:-2])
    stored = (*right[:-2], right[-1], right[-2]) if transposed else right
    shapes, tensors = (left, stored, (*stack, left[-2], right[-1])), []
    zero_points = more.pop("zero_points", random.integers(-128, 128, 3).tolist())
    for name, shape, dtype, zero in zip("aby", shapes, types, zero_points, strict=True):
        fields = {
            "name": name,
            "shape": shape,
            "dtype": dtype,
            "zero_point": zero * {"int8": 1, "int16": 255, "int32": 0}[dtype],
        }
        data = random_values(random, Tensor(**fields)) if name == constant else None
        tensors.append(Tensor(**fields, data=data))
    a, b, y = tensors
    typical = left[-1] ** 0.5 * a.dtype.limits[1] * b.dtype.limits[1]
    factors = min(y.dtype.limits[1] / typical / 2, 0.5) * random.uniform(0.5, 1, right[-1])
    mean = left[-1] * a.zero_point * b.zero_point  # Left in, it would saturate every output.
    is_wide = DType.INT16 in (a.dtype, b.dtype)
    fields = {
        "scale": graph.Scale.of(factors, round_once=is_wide or random.random() < 0.5),
        "bias": random.integers(-typical // 4, typical // 4, right[-1]) - mean,
    }
    return graph.MatrixProduct(
        name="product", op="MatMul", inputs=(a, b), output=y, transposed=transposed, **fields | more
    )


def random_product(random, most=20, types=("int8",) * 3):
    rows, inner, columns = random.integers(1, most, 3, endpoint=True).tolist()
    stacks = [((), ()), ((), ()), ((3,), (3,)), ((2,), ()), ((), (2,)), ((2, 1), (1, 3))]
    left, right = stacks[random.integers(len(stacks))]
    return product(
        random,
        (*left, rows, inner),
        (*right, inner, columns),
        types=types,
        transposed=bool(random.integers(2)),
        constant=random.choice(["a", "b", "", "", "", ""]),
        zero_points=(random.integers(-128, 128, 3) * (random.random(3) < 0.75)).tolist(),
        clamp=(-100, 90) if types[2] != "int32" and random.random() < 0.3 else None,
    )


def exact(layer, a, b):
    (left, right), y, scale = layer.inputs, layer.output, layer.scale
    a, b = a.astype(np.int64) - left.zero_point, b.astype(np.int64) - right.zero_point
    sums = (a @ (b.swapaxes(-1, -2) if layer.transposed else b) + layer.bias).astype(object)
    multiplier, exponent = (np.array(each, object) for each in (scale.multiplier, scale.exponent))
    if scale.round_once:
        scaled = (sums * multiplier + 2 ** (30 - exponent)) >> (31 - exponent)
    else:
        high = (sums * multiplier + 2**30) >> 31
        scaled = np.sign(high) * ((abs(high) + 2**-exponent // 2) >> -exponent)
    return (scaled + y.zero_point).clip(*layer.limits)


def graph_of(*layers):
    made = {layer.output for layer in layers}
    read = dict.fromkeys(tensor for layer in layers for tensor in layer.inputs)
    inputs = tuple(tensor for tensor in read if not tensor.is_constant and tensor not in made)
    return graph.Graph(inputs=inputs, outputs=(layers[-1].output,), layers=layers)


def run_graph(network, config, inputs, backend="model"):
    """Gives the runner, and the outputs."""
    with open_backend(backend, config, None) as machine:
        runner = machine.load(compile_graph(network, config), silent)
        return runner, runner.run(inputs)


def check_product(random, layer, config, backend="model"):
    """Gives the runner, once its result is found to be right."""
    values = [t.data if t.is_constant else random_values(random, t) for t in layer.inputs]
    given = [value for value, t in zip(values, layer.inputs, strict=True) if not t.is_constant]
    runner, [found] = run_graph(graph_of(layer), config, given, backend)
    np.testing.assert_array_equal(found, exact(layer, *values).astype(np.int64))
    return runner
