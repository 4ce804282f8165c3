"""A program as C source, with the driver that runs it from firmware."""

import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.registers import setting_values
from systolite_synth.ip.register_files import HEADER_NAME, c_header

from ...names import shortened
from ..host_layers import config_that_takes
from ..program import HostStep, Program, TensorInfo
from .steps import c_steps, c_type, is_in_driver

DRIVER = ("systolite_driver.h", "systolite_driver.c", "systolite_softmax.c")
LINUX = "linux/run_uio.c"
"""In a folder of its own, as firmware takes every source beside the driver."""
CONVERSIONS = "systolite_conversions.c"
"""Only a model that needs it gets it, as it brings in floating point."""
_NAMED_LAYERS = 8

NO_LANGUAGE = (
    "the C driver has no tokeniser, so it cannot run a language model. Leave --emit-c out."
)


def c_files(program: Program, name: str) -> dict[str, str]:
    """Each file's text. The model is the constant ``NAME_model``, in ``NAME_model.c``."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or name == "systolite":
        raise SystoliteError(
            f"the model cannot be called {name!r} in C. Use a letter, then letters, digits and _."
        )
    if program.language:
        raise SystoliteError(NO_LANGUAGE)
    host_steps = [step for step in program.steps if isinstance(step, HostStep)]
    if refused := [step for step in host_steps if not is_in_driver(step)]:
        raise _refusal(program, refused)
    converts = any(step.kernel != "softmax" for step in host_steps)
    sources = (*DRIVER, *[CONVERSIONS] * converts)
    symbol = f"{name}_model"
    linux = (files(__name__) / LINUX).read_text(encoding="utf-8").replace("network_model", symbol)
    return (
        {
            f"{symbol}.h": _header(program, name, symbol),
            f"{symbol}.c": _source(program, symbol),
            HEADER_NAME: c_header(),
        }
        | {each: (files(__name__) / each).read_text(encoding="utf-8") for each in sources}
        | {LINUX: linux}
    )


def _refusal(program: Program, refused: list[HostStep]) -> SystoliteError:
    ops = {step.op for step in refused}
    steps = (step for step in program.steps if isinstance(step, HostStep))
    on_host = (each for each in enumerate(program.layers) if each[1].where == "host")
    layers = dict(each for each, s in zip(on_host, steps, strict=True) if not is_in_driver(s))
    names = [f"{n} ({layer.op} {shortened(layer.name, 60)!r})" for n, layer in layers.items()]
    more = f" and {len(names) - _NAMED_LAYERS:,} more" * (len(names) > _NAMED_LAYERS)
    if all(layer.needs for layer in layers.values()):
        option = config_that_takes(program.config, layers.values())
        way_out = f"A core with more units runs them: build it, and compile, with --config {option}"
    else:
        way_out = (
            "Export the model without the layers that `systolite inspect` puts on the host, and "
            "compute those in your firmware. `systolite run` takes it as it is."
        )
    return SystoliteError(
        f"the C driver cannot run these host steps: {', '.join(sorted(ops))}. It has softmax, "
        f"conversions, and the plain arithmetic and moves of floats.\nThey are in "
        f"layer{'s' * (len(names) > 1)} {', '.join(names[:_NAMED_LAYERS])}{more}.\n{way_out}"
    )


def _header(program: Program, name: str, symbol: str) -> str:
    prefix, slack = name.upper(), program.config.alignment - 1
    ram_bytes = program.image_address + program.state_bytes
    ram_bytes += max(program.config.alignment, program.config.burst_bytes) - 1
    sizes = [
        f"#define {prefix}_{role}_{number}_BYTES {tensor.nbytes}u "
        f"/* {tensor.dtype} {tensor.shape} */"
        for role, tensors in (("INPUT", program.inputs), ("OUTPUT", program.outputs))
        for number, tensor in enumerate(tensors)
    ]
    sizes += [
        f"#define {prefix}_INPUT_{number}_LARGEST {each.largest} /* Of either sign. No value may "
        "pass it. */"
        for number, each in enumerate(program.expected)
        if each.largest
    ]
    lines = [
        f"/* A model compiled for the Systolite core {program.config.spelled_out()}. */",
        f"#ifndef {prefix}_MODEL_H\n#define {prefix}_MODEL_H\n",
        '#include "systolite_driver.h"\n',
        f"#define {prefix}_MEMORY_BYTES {program.memory_bytes + slack}u /* At any alignment. */",
        f"#define {prefix}_RAM_BYTES {ram_bytes}u /* The same, for systolite_load_in_place. */",
        *sizes,
        f"\nextern const struct systolite_model {symbol};\n\n#endif\n",
    ]
    return "\n".join(lines)


def _source(program: Program, symbol: str) -> str:
    def array(kind: str, name: str, items: Iterable[str]) -> str:
        body = "".join(f"  {item},\n" for item in items) or "  {0},\n"  # C has no empty arrays.
        return f"static const struct systolite_{kind} {name}[] = {{\n{body}}};\n"

    steps = [text for step in program.steps for text in c_steps(step, program.batch)]
    image = "".join(
        f"  {','.join(map(str, program.image[start : start + 24]))},\n"
        for start in range(0, len(program.image), 24)
    )
    model = f"""\
        const struct systolite_model {symbol} = {{
          .config = {{{", ".join(map(str, setting_values(program.least_core()).values()))}}},
          .alignment = {program.config.alignment},
          .image_offset = {program.image_address}, .image_bytes = {len(program.image)},
          .image = image, .state_bytes = {program.state_bytes},
          .input_count = {len(program.inputs)}, .inputs = inputs,
          .output_count = {len(program.outputs)}, .outputs = outputs,
          .step_count = {len(steps)}, .steps = steps,
        }};
        """
    parts = [
        f'#include "{symbol}.h"\n',
        array("tensor", "inputs", map(_tensor, program.inputs)),
        array("tensor", "outputs", map(_tensor, program.outputs)),
        array("step", "steps", steps),
        f"static const uint8_t image[] SYSTOLITE_ALIGNED({program.config.alignment}) = {{\n"
        f"{image or '0'}}};\n",
        textwrap.dedent(model),
    ]
    return "\n".join(parts)


def _tensor(tensor: TensorInfo) -> str:
    name = re.sub(rb"[^\w /:.;-]", lambda char: b"\\%03o" % char[0][0], tensor.name.encode()[:1000])
    return (
        f'{{"{name.decode()}", {tensor.address}, {tensor.nbytes}, '
        f"{tensor.scale:.9e}f, {tensor.zero_point}, {c_type(tensor)}}}"
    )
