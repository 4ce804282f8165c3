"""How cores compare that differ only in the units that one may leave out.

A unit adds instructions, and changes none. So code for a core runs on any that is the same but
for more units, and on one with fewer if it does not use those. More ``depthwise_rows`` count as a
unit, and bring their own lanes and result FIFO, on which no code depends. Nor does any depend on
``dram``, which changes only its speed.
"""

import dataclasses
from collections.abc import Collection

from systolite_hdl.spec.config import RATES, Config
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from systolite_hdl.spec.settings import DERIVED

OPTIONAL_UNITS = tuple(WITHOUT_OPTIONAL_UNITS)
"""Their settings' names."""


def without(config: Config, units: Collection[str] = OPTIONAL_UNITS) -> Config:
    return dataclasses.replace(config, **{name: WITHOUT_OPTIONAL_UNITS[name] for name in units})


def lacking(config: Config) -> list[str]:
    return [name for name in OPTIONAL_UNITS if not getattr(config, name)]


def with_units(config: Config, units: Collection[str]) -> Config:
    """The nearest core that has them: it is not compact, and its words hold an int32."""
    is_narrow = "vector_lanes" in units and config.word_bytes < 4
    return dataclasses.replace(
        config,
        compact=False,
        **({"rows" if config.dram else "bus_bytes": 4} if is_narrow else {}),
        **dict.fromkeys(units, DERIVED),
    )


def has_all_of(config: Config, other: Config) -> bool:
    """Whether ``config`` is ``other``, or is that with more units."""
    own, others = (dataclasses.asdict(each) for each in (without(config, lacking(other)), other))
    may_differ = ("depthwise_rows", *RATES) if config.depthwise_rows > other.depthwise_rows else ()
    return all(own[name] == others[name] for name in own if name not in ("dram", *may_differ))


def as_option(config: Config, *, changed_from: Config) -> str:
    """What ``--config`` takes for a core, as changes to a named one where that is shorter."""
    old, new = dataclasses.asdict(changed_from), dataclasses.asdict(config)
    changes = [f"{name}={value}".lower() for name, value in new.items() if value != old[name]]
    named = (name for name, preset in Config.presets().items() if preset == changed_from)
    return min([*(",".join([name, *changes]) for name in named), config.inline()], key=len)
