"""Refuses a design that its board cannot hold, and says what would fit."""

from systolite_hdl.boards import BOARDS, Board
from systolite_hdl.errors import SystoliteError

from .families import Family

RESOURCES = {"luts": "LUTs", "dsps": "DSPs", "brams": "block RAMs"}
LANE_DSPS = 6
"""Four in a requantiser and two in its adder."""
SERIAL_DSPS = 2


def least_needs(board: Board, family: Family) -> dict[str, int]:
    """Lower bounds, which catch most hopeless designs with no synthesis."""
    config = board.config
    multipliers = config.rows * config.cols
    multipliers += SERIAL_DSPS if config.compact else LANE_DSPS * config.lanes
    stored = config.buffer_bytes + max(board.memory_bytes - family.large_ram_bytes, 0)
    return {"dsps": multipliers, "brams": stored // family.ram_bytes}


def check_fit(board: Board, needs: dict[str, int]) -> None:
    over = [
        f"at least {count:,} {RESOURCES[name]} where the chip has {board.holds[name]:,}"
        for name, count in needs.items()
        if count > board.holds[name]
    ]
    if over:
        usual = BOARDS[board.name]
        raise SystoliteError(
            f"{board.config} with {board.memory_bytes >> 10} KiB of memory does not fit the "
            f"{board.name}: it needs {', and '.join(over)}.\n"
            f"What fits is {usual.config.spelled_out()} with {usual.memory_bytes >> 10} KiB. "
            "Leave the configuration out to get that, or start a TOML file from those settings."
        )
