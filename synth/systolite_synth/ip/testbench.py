"""A testbench that runs one sample of a model on an exported core, with no Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jinja2

from systolite_hdl.emit.ram import ram_guard, ram_name
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import registers
from systolite_hdl.spec.bus import Bus

from .ipxact import Ports
from .memories import Memories

MOST_MEMORY = 64 << 20

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or "", "templates"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


class Write(NamedTuple):
    """An input, or what a layer on the host gives."""

    address: int
    data: bytes


class Check(NamedTuple):
    """An output, or what a layer on the host takes."""

    address: int
    data: bytes


class Run(NamedTuple):
    start: int
    end: int
    cycles: int
    """An estimate."""


@dataclass(frozen=True, kw_only=True)
class Script:
    """All that a host does for one sample, once memory holds ``image``."""

    memory_bytes: int
    image: Write
    steps: Sequence[Write | Run | Check]

    @property
    def cycles(self) -> int:
        return sum(step.cycles for step in self.steps if isinstance(step, Run))


def check_size(memory_bytes: int) -> None:
    if memory_bytes > MOST_MEMORY:
        raise SystoliteError(
            f"the model needs {memory_bytes:,} bytes of memory, and a testbench holds "
            f"{MOST_MEMORY >> 20} MiB at most. Test the core with a smaller model."
        )


def testbench_files(
    top: str, title: str, ports: Ports, bus: Bus, memories: Sequence[Memories], script: Script
) -> dict[str, str]:
    tensors, calls = bytearray(), []
    for step in script.steps:
        if isinstance(step, Run):
            calls.append(
                f"run({step.start}, {step.end}, {min(8 * step.cycles + 10_000, 2**31 - 1)});"
            )
        else:
            task = "write" if isinstance(step, Write) else "check"
            calls.append(f"{task}({step.address}, {len(tensors)}, {len(step.data)});")
            tensors += step.data
    facts = {
        "top": top,
        "title": title,
        "ram": ram_name(top),
        "guard": ram_guard(ram_name(top)),
        "ports": ports,
        "bus": bus,
        "shapes": sorted({each.shape for each in memories}),
        "registers": registers,
        "memory_bytes": script.memory_bytes + -script.memory_bytes % bus.bus_bytes,
        "image": script.image,
        "tensor_bytes": len(tensors),
        "calls": calls,
    }
    return {
        f"{top}_tb.v": _TEMPLATES.get_template("testbench.v").render(facts),
        f"{top}_image.hex": _hex(f"{title}: a model's weights and code.", script.image.data),
        f"{top}_tensors.hex": _hex(f"{title}: inputs and expected outputs.", bytes(tensors)),
        "Makefile": _TEMPLATES.get_template("Makefile.in").render(facts),
    }


def _hex(comment: str, data: bytes) -> str:
    lines = (data[start : start + 32].hex(" ") for start in range(0, len(data), 32))
    return "\n".join([f"// {comment}", *lines, ""])
