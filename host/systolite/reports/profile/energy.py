"""The table that energy is estimated from."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from systolite.files import read_file
from systolite_hdl.errors import SystoliteError

TABLE = Path(__file__).with_name("energy.toml")


class Prices(NamedTuple):
    picojoules: dict[str, float]
    source: str

    def nanojoules(self, work: Mapping[str, int]) -> float:
        return sum(price * work.get(event, 0) for event, price in self.picojoules.items()) / 1000


def read_prices(path: str | Path | None = None) -> Prices:
    """The built-in table, with the entries of ``path`` in place of its own."""
    usual = tomllib.loads(TABLE.read_text(encoding="utf-8"))
    source = usual.pop("source")
    if path is None:
        return Prices(usual, source)
    try:
        given = tomllib.loads(read_file(Path(path)).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SystoliteError(f"{path} is not TOML in UTF-8: {error}.") from None
    theirs = str(given.pop("source", Path(path).name))
    events = f"The events are {', '.join(usual)}."
    if not given:
        raise SystoliteError(f"{path} gives no event's picojoules. {events}")
    for event, price in given.items():
        if event not in usual:
            raise SystoliteError(f"{path}: there is no event {event!r}. {events}")
        if type(price) not in (int, float) or not 0 <= price < 1e9:
            raise SystoliteError(f"{path}: {event} is {price!r}, but must be picojoules, as 0.3.")
    rest = f", and for {', '.join(e for e in usual if e not in given)}: {source}"
    return Prices(usual | given, theirs + rest * (len(given) < len(usual)))
