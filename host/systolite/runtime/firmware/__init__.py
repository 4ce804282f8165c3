"""A program as C source, with the driver that runs it from firmware."""

import re
import textwrap
from collections.abc import Iterable
from importlib.resources import files

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.registers import setting_values
from systolite_synth.ip.register_files import HEADER_NAME, c_header

from ..program import DeviceStep, HostStep, Program, TensorInfo

DRIVER = ("systolite_driver.h", "systolite_driver.c", "systolite_softmax.c")


def c_files(program: Program, name: str) -> dict[str, str]:
    """Each file's text. The model is the constant ``NAME_model``, in ``NAME_model.c``."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name) or name == "systolite":
        raise SystoliteError(
            f"the model cannot be called {name!r} in C. Use a letter, then letters, digits and _."
        )
    host_ops = {s.op for s in program.steps if isinstance(s, HostStep) and s.kernel != "softmax"}
    if refused := sorted(host_ops):
        raise SystoliteError(
            f"the C driver cannot run these host steps: {', '.join(refused)}. It has SOFTMAX only."
        )
    symbol = f"{name}_model"
    return {
        f"{symbol}.h": _header(program, name, symbol),
        f"{symbol}.c": _source(program, symbol),
        HEADER_NAME: c_header(),
    } | {each: (files(__name__) / each).read_text(encoding="utf-8") for each in DRIVER}


def _header(program: Program, name: str, symbol: str) -> str:
    prefix, slack = name.upper(), program.config.alignment - 1
    sizes = [
        f"#define {prefix}_{role}_{number}_BYTES {tensor.nbytes}u /* {tensor.shape} */"
        for role, tensors in (("INPUT", program.inputs), ("OUTPUT", program.outputs))
        for number, tensor in enumerate(tensors)
    ]
    lines = [
        f"/* A model compiled for the Systolite core {program.config.spelled_out()}. */",
        f"#ifndef {prefix}_MODEL_H\n#define {prefix}_MODEL_H\n",
        '#include "systolite_driver.h"\n',
        f"#define {prefix}_MEMORY_BYTES {program.memory_bytes + slack}u /* At any alignment. */",
        *sizes,
        f"\nextern const struct systolite_model {symbol};\n\n#endif\n",
    ]
    return "\n".join(lines)


def _source(program: Program, symbol: str) -> str:
    def array(kind: str, name: str, items: Iterable[str]) -> str:
        body = "".join(f"  {item},\n" for item in items) or "  {0},\n"  # C has no empty arrays.
        return f"static const struct systolite_{kind} {name}[] = {{\n{body}}};\n"

    image = "".join(
        f"  {','.join(map(str, program.image[start : start + 24]))},\n"
        for start in range(0, len(program.image), 24)
    )
    model = f"""\
        const struct systolite_model {symbol} = {{
          .config = {{{", ".join(map(str, setting_values(program.config).values()))}}},
          .alignment = {program.config.alignment},
          .image_offset = {program.image_address}, .image_bytes = {len(program.image)},
          .image = image,
          .input_count = {len(program.inputs)}, .inputs = inputs,
          .output_count = {len(program.outputs)}, .outputs = outputs,
          .step_count = {len(program.steps)}, .steps = steps,
        }};
        """
    parts = [
        f'#include "{symbol}.h"\n',
        array("tensor", "inputs", map(_tensor, program.inputs)),
        array("tensor", "outputs", map(_tensor, program.outputs)),
        array("step", "steps", map(_step, program.steps)),
        f"static const uint8_t image[] = {{\n{image or '0'}}};\n",
        textwrap.dedent(model),
    ]
    return "\n".join(parts)


def _tensor(tensor: TensorInfo) -> str:
    name = re.sub(rb"[^\w /:.;-]", lambda char: b"\\%03o" % char[0][0], tensor.name.encode()[:1000])
    return (
        f'{{"{name.decode()}", {tensor.address}, {tensor.nbytes}, '
        f"{tensor.scale:.9e}f, {tensor.zero_point}}}"
    )


def _step(step: DeviceStep | HostStep) -> str:
    if isinstance(step, DeviceStep):
        return f"{{.kind = SYSTOLITE_STEP_CORE, .start = {step.start}, .end = {step.end}}}"
    length = step.output.shape[-1]
    fields = {"input": step.inputs[0].address, "output": step.output.address, "length": length}
    fields |= {"rows": step.output.nbytes // length} | step.arguments
    values = ", ".join(f".{key} = {value}" for key, value in fields.items())
    return f"{{.kind = SYSTOLITE_STEP_SOFTMAX, {values}}}"
