"""The register map as a C header and as a Markdown table."""

from systolite_hdl.spec import registers
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.training import registers as training

from .markdown import table

HEADER_NAME = "systolite_regs.h"


def register_map() -> str:
    rows = [
        (f"`{r.offset:#04x}`", f"`{r.name}`", r.access, r.meaning)
        for r in (*registers.REGISTERS, *registers.SETTINGS)
    ]
    return table("Offset | Register | Access | Meaning", rows)


def training_differences() -> str:
    rows = [(registers.OFFSETS["identity"], f"{training.IDENTITY:#010x}, which spells SYS2")]
    rows += [(registers.OFFSETS[r], f"The count of `{n}`") for n, r in training.COUNTERS.items()]
    rows += [(at, f"The configuration's `{n}`") for n, at in training.SETTING_OFFSETS.items()]
    listed = [(f"`{offset:#04x}`", meaning) for offset, meaning in sorted(rows)]
    return table("Offset | In a training core, instead", listed)


def c_header() -> str:
    """The same for every configuration, which the core reports in its own registers."""

    def define(name: str, value: int) -> str:
        return f"#define {'SYSTOLITE_' + name.upper():36} {value:#x}u"

    lines = ["/* The registers of the Systolite core: 32 bits each, at these byte offsets. */"]
    lines += ["#ifndef SYSTOLITE_REGS_H", "#define SYSTOLITE_REGS_H", ""]
    for register in (*registers.REGISTERS, *registers.SETTINGS):
        lines.append(f"/* ({register.access}) {register.meaning} */")
        lines.append(define(f"reg_{register.name}", register.offset))
    lines += ["", define("identity", registers.IDENTITY)]
    lines += [define("config_count", len(registers.SETTINGS)), ""]
    lines += [define("control_start", registers.START), define("control_stop", registers.STOP), ""]
    for name, field in registers.STATUS:
        lines.append(define(f"status_{name}", (1 << field.width) - 1 << field.offset))
        lines.append(define(f"status_{name}_shift", field.offset))
    for prefix, members in (("fault", registers.Fault), ("unit", Unit)):
        lines += ["", *(define(f"{prefix}_{each.name}", each.value) for each in members)]
    return "\n".join([*lines, "", "#endif", ""])
