"""The machines that a program can run on."""

from collections.abc import Callable

from systolite_hdl.errors import SystoliteError
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import Machine
from systolite_sim.rtl.machine import RtlMachine

from .program import Program

Progress = Callable[[str], None]
"""Is told, in a few words, what a long job is doing now."""


def silent(text: str) -> None:
    """The progress that shows nothing."""


def check_backend(name: str) -> None:
    if name not in ("rtl", "model"):
        raise SystoliteError(f"there is no backend {name!r}. Use rtl or model.")


def open_machine(
    backend: str, program: Program, *, building: Progress, running: Progress, waves: bool = False
) -> Machine:
    if backend == "model":
        return ModelMachine(program.config, program.memory_bytes)
    return RtlMachine(
        program.config,
        program.memory_bytes,
        waves=waves,
        announce=building,
        on_cycle=lambda cycle: running(f"cycle {cycle:,}"),
    )
