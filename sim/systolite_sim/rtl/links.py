"""Tells which link of a torus is dead."""

from collections.abc import Sequence

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.pod.network import DIRECTIONS, OPPOSITE


def check_links(dead: Sequence[int], torus: tuple[int, int]) -> None:
    """Raises an error if any chip's ``dead`` has a bit set. Chips are numbered along x first."""
    width, height = torus
    links = []
    for chip, bits in enumerate(dead):
        y, x = divmod(chip, width)
        for bit, (side, (dx, dy)) in enumerate(DIRECTIONS.items()):
            if bits >> bit & 1:
                sender = ((x + dx) % width, (y + dy) % height)
                links.append(f"the link {OPPOSITE[side]} from chip {sender} to chip {(x, y)}")
    if links:
        raise SystoliteError(
            f"{' and '.join(links)} {'is' if len(links) == 1 else 'are'} dead: nothing arrives. "
            "Packets are not routed round a dead link, so mend it and run again."
        )
