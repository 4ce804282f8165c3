"""A program's steps, as initialisers of the driver's ``struct systolite_step``."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from ...ir.views import Strides
from ..host_kernels.floats import PIECES
from ..program import DeviceStep, HostStep, TensorInfo

Fields = dict[str, object]

_FUNCTIONS = ("add", "subtract", "multiply", "divide", "minimum", "maximum")
"""Those of two floats that the driver has."""


def c_type(tensor: TensorInfo) -> str:
    return f"SYSTOLITE_{tensor.dtype.upper()}"


def is_in_driver(step: HostStep) -> bool:
    types = {tensor.dtype for tensor in (*step.inputs, step.output)}
    match step.kernel:
        case "softmax" | "transpose" | "rearrange":
            return True
        case "flip" | "quantize" | "dequantize":
            return not types & {"int64", "bool"}
        case "elementwise":
            return types == {"float32"} and step.arguments["function"] in _FUNCTIONS
        case _:
            return False


def c_steps(step: DeviceStep | HostStep, batch: int) -> Iterator[str]:
    """One for a step, or one for each of its strided copies."""
    for fields in _fields(step, batch):
        yield "{" + ", ".join(f".{key} = {value}" for key, value in fields.items()) + "}"


def _fields(step: DeviceStep | HostStep, batch: int) -> Iterator[Fields]:
    if isinstance(step, DeviceStep):
        yield {"kind": "SYSTOLITE_STEP_CORE", "start": step.start, "end": step.end}
        return
    source, target, given = step.inputs[0], step.output, step.arguments
    fields: Fields = {"input": source.address, "output": target.address}
    if step.kernel == "softmax":
        length = target.shape[-1]
        fields |= {"kind": "SYSTOLITE_STEP_SOFTMAX", "rows": target.nbytes // length}
        yield fields | {"length": length} | {k: int(given[k]) for k in ("multiplier", "exponent")}
    elif step.kernel in ("flip", "quantize", "dequantize"):
        fields |= {"kind": "SYSTOLITE_STEP_CONVERT", "convert": f"systolite_{step.kernel}"}
        fields["length"] = math.prod(target.shape)
        fields["type"] = c_type(target if step.kernel == "quantize" else source)
        if step.kernel != "flip":
            fields["scale"] = float(given["scale"]).hex()
            fields["zero_point"] = int(given["zero_point"])
            fields["ties_to_even"] = int(given.get("ties") == "even")
        yield fields
    else:
        yield from _strided(step, batch)


def _strided(step: HostStep, batch: int) -> Iterator[Fields]:
    """Its arguments are about one sample, so a loop over the samples goes around the others."""
    given, shapes = step.arguments, [each.shape[batch > 1 :] for each in step.inputs]

    def loops(function: str, put: Strides, *taken: tuple[TensorInfo, Strides]) -> Fields:
        ends = {"input": taken[0], "second": taken[-1], "output": (step.output, put)}
        size = np.dtype(step.output.dtype).itemsize
        steps = [(t.nbytes // size // batch, *at.steps) for t, at in ends.values()]
        rows = zip((batch, *put.shape), *steps, strict=True)
        listed = ", ".join("{{{}, {}, {}, {}}}".format(*row) for row in rows)
        starts: Fields = {name: t.address + size * at.offset for name, (t, at) in ends.items()}
        return starts | {
            "kind": "SYSTOLITE_STEP_CONVERT",
            "convert": "systolite_strided",
            "function": f"SYSTOLITE_{function.upper()}",
            "type": c_type(step.output),
            "length": 1 + len(put.shape),
            "loops": f"(const struct systolite_loop[]){{{listed}}}",
        }

    if step.kernel == "rearrange":
        for piece in PIECES.validate_python(given["pieces"]):
            yield loops("copy", piece.put, (step.inputs[piece.source], piece.taken))
    elif step.kernel == "transpose":
        taken = Strides.taken(shapes[0], lambda x: x.transpose(given["axes"]))
        yield loops("copy", Strides.dense(taken.shape), (step.inputs[0], taken))
    else:
        whole = np.broadcast_shapes(*shapes)
        spread = (Strides.taken(s, functools.partial(np.broadcast_to, shape=whole)) for s in shapes)
        operands = zip(step.inputs, spread, strict=True)
        fields = loops(given["function"], Strides.dense(whole), *operands)
        if limits := given.get("limits"):
            fields |= {"clamps": 1, "low": _c_float(limits[0]), "high": _c_float(limits[1])}
        yield fields


def _c_float(value: float) -> str:
    with np.errstate(over="ignore"):
        single = float(np.float32(value))
    return f"{single.hex()}f" if math.isfinite(single) else f"{math.copysign(1, single)}f / 0.0f"
