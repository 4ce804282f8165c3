"""What a user is told of the layers that a program leaves to the host."""

from collections.abc import Iterable

from systolite_hdl.spec.config import Config

from .optional_units import OPTIONAL_UNITS, as_option, with_units
from .program import LayerInfo, Program


def config_that_takes(config: Config, layers: Iterable[LayerInfo]) -> str | None:
    """The ``--config`` of the nearest core that runs all of those layers that any core can."""
    needs = {unit for layer in layers for unit in layer.needs}
    return as_option(with_units(config, needs), changed_from=config) if needs else None


def remarks(program: Program) -> list[str]:
    """A sentence on their time, and one on the settings that would move them. Or none."""
    on_host = [layer for layer in program.layers if layer.where == "host"]
    if not on_host:
        return []
    is_one = len(on_host) == 1
    lines = [
        "The host runs 1 layer, and its time is not counted in the cycles."
        if is_one
        else f"The host runs {len(on_host):,} layers, and their time is not counted in the cycles."
    ]
    if movable := [layer for layer in on_host if layer.needs]:
        units = [unit for unit in OPTIONAL_UNITS if any(unit in each.needs for each in movable)]
        which = "them" if len(movable) == len(on_host) else f"{len(movable):,} of them"
        lines.append(
            f"A core with {' and '.join(units)} would run {'it' if is_one else which}: "
            f"--config {config_that_takes(program.config, movable)}"
        )
    return lines
