"""QDQ models from a few lines of ONNX's text syntax, calibrated on their own inputs.

================  ========================================================================
``a``, ``b``      quantised inputs of about -4 to 4, and ``p`` is a positive one
``x``             a float input
``k``, ``m``      an int64 input of indices from -2 to 1, and one of ones and zeros
``u = Q(t)``      quantises and dequantises. ``Q8`` and ``Q16`` choose the width.
``t``             the result, which is quantised for the output, unless there is a ``y``
``w0_8_3``        random int8 weights of that shape, with a scale for each place of axis 0
``w_8_3``         the same with one scale. ``W`` for ``w`` makes them int16.
``c_8_1``         random floats, and ``v_8`` positive ones
``i(1,2)``        a list of int64. ``f(.5)`` is one of floats, and ``I(1)`` and ``F(2)`` scalars.
================  ========================================================================
"""

import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

TYPES = ("int8", "uint8", "int16", "uint16")


@dataclass(frozen=True)
class Made:
    data: bytes
    samples: list
    """A stack for each input."""
    is_quantised: bool
    expected: np.ndarray


def run_onnxruntime(data, stacks, wanted):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(data, options)
    names = [given.name for given in session.get_inputs()]
    runs = [
        session.run(wanted, dict(zip(names, map(np.asarray, each), strict=True)))
        for each in zip(*stacks, strict=True)
    ]
    return [np.stack(each) for each in zip(*runs, strict=True)]


def _quantisation(values, dtype):
    finite = values[np.abs(values) < 1e6]
    low, high, room = finite.min(initial=0), finite.max(initial=0), np.iinfo(dtype)
    scale = np.float32((high - low or 1) / (room.max - room.min) * 1.0123)
    return scale, np.array(room.min - round(low / scale), dtype)


def _constants(body, rng):
    """The body with a name for each list, and the values of all constants."""
    found, first = {}, ""

    def listed(match):
        kind, name = match[1], f"list{len(found)}"
        values = np.array(match[2].split(","), np.int64 if kind in "iI" else np.float32)
        found[name] = values if kind.islower() else values[0]
        return name

    body = re.sub(r"\b([iIfF])\(([^)]*)\)", listed, body)
    for name in dict.fromkeys(re.findall(r"\b[wWcv]\d?(?:_\d+)+\b", body)):
        shape = tuple(map(int, name.split("_")[1:]))
        values = rng.normal(0, 1 if name[0] in "cv" else np.prod(shape[1:]) ** -0.5, shape)
        if name[0] in "cv":
            found[name] = np.float32(np.abs(values) + 0.1 if name[0] == "v" else values)
            continue
        dtype, axis = np.int8 if name[0] == "w" else np.int16, name[1].strip("_")
        others = tuple(n for n in range(len(shape)) if str(n) != axis)
        scales = np.abs(values).max(axis=others, keepdims=True) / np.iinfo(dtype).max
        found[f"{name}q"] = np.rint(values / scales).astype(dtype)
        found[f"{name}s"] = np.float32(scales.ravel() if axis else scales.item())
        first += f"{name} = DequantizeLinear<axis={axis or 0}>({name}q, {name}s)\n"
    return first + body, found


def _model(inputs, body, constants, outputs):
    model = onnx.parser.parse_model(
        '<ir_version: 11, opset_import: ["": 24, "com.microsoft": 1]> '
        f"net ({', '.join(inputs)}) => () {{{body}}}"
    )
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for name, dtype in outputs.items():
        output = model.graph.output.add(name=name)
        if dtype:
            output.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            output.type.tensor_type.shape.SetInParent()
    return model.SerializeToString()


def shape_of(name, body, shapes):
    """That of one of the body's results, if its inputs are floats with those shapes."""
    inputs = [f"float{list(shape)} {each}" for each, shape in shapes.items()]
    data = _model(inputs, *_constants(body, np.random.default_rng(0)), {name: None})
    stacks = [np.zeros((1, *shape), np.float32) for shape in shapes.values()]
    return run_onnxruntime(data, stacks, [name])[0].shape[1:]


def qdq_model(body, shapes, dtype="int8", *, seed=0, count=3):
    """``shapes`` has each input's by name. An input of 65,536 values takes every code."""
    rng, room = np.random.default_rng(seed), np.iinfo(dtype)
    has_result = not re.search(r"\by\b", body)
    body, constants = _constants(body + "\nresult = Q(t)" * has_result, rng)
    inputs, samples = [], []
    for name, shape in shapes.items():
        size = (count, *shape)
        if name in "xkm":
            values = (
                rng.normal(size=size) if name == "x" else rng.integers(-2 * (name == "k"), 2, size)
            )
            samples.append(values.astype(np.float32 if name == "x" else np.int64))
            inputs.append(f"{'float' if name == 'x' else 'int64'}{list(shape)} {name}")
            continue
        span = np.array([0, 6] if name == "p" else rng.uniform(3, 5, 2) * [-1, 1])
        constants[f"{name}s"], constants[f"{name}z"] = _quantisation(span, dtype)
        codes = rng.integers(room.min, room.max + 1, size)
        if np.prod(shape) == 1 << 16:
            codes = np.resize(np.arange(room.min, room.max + 1), size)
        samples.append(codes.astype(dtype))
        inputs.append(f"{dtype}{list(shape) or ''} {name}q")
        body = f"{name} = DequantizeLinear({name}q, {name}s, {name}z)\n{body}"

    marks = re.compile(r"(\w+) = Q(8|16|)\((\w+)\)")
    wanted = [name for name, *_ in marks.findall(body)] + ["y"] * (not has_result)
    plain = _model(inputs, marks.sub(r"\1 = Identity(\3)", body), constants, dict.fromkeys(wanted))
    reals = dict(zip(wanted, run_onnxruntime(plain, samples, wanted), strict=True))

    def quantised(match):
        name, bits, source = match.groups()
        kind = re.sub(r"\d+", bits, dtype) if bits else dtype
        constants[f"{name}s"], constants[f"{name}z"] = _quantisation(reals[name], kind)
        return (
            f"{name}q = QuantizeLinear({source}, {name}s, {name}z)\n"
            f"{name} = DequantizeLinear({name}q, {name}s, {name}z)"
        )

    body = marks.sub(quantised, body)
    output = {"resultq": np.dtype(dtype)} if has_result else {"y": reals["y"].dtype}
    data = _model(inputs, body, constants, output)
    return Made(data, samples, has_result, *run_onnxruntime(data, samples, list(output)))
