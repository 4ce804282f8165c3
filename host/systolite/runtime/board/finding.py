"""Finds a board's port by what USB says of it, so that no other device is sent anything."""

import re

from serial.tools import list_ports
from serial.tools.list_ports_common import ListPortInfo

from systolite_hdl.board.links.protocol import USB_IDS, USB_PRODUCT
from systolite_hdl.errors import SystoliteError

ADAPTERS = re.compile("ULX3S|iCEBreaker|iCELink|ECPIX|Sipeed", re.IGNORECASE)
"""In the maker's or the product's name of a board's own serial adapter."""


def _is_native(port: ListPortInfo) -> bool:
    """Windows does not tell the product's name."""
    return (port.vid, port.pid) == USB_IDS and port.product in (USB_PRODUCT, None)


def find_port() -> str:
    """A board's own USB goes before a serial adapter. Of an adapter's two, the first is JTAG."""
    ports = sorted(list_ports.comports())
    adapters = {
        (port.vid, port.pid, port.serial_number, (port.location or "").split(":")[0]): port.device
        for port in ports
        if ADAPTERS.search(f"{port.manufacturer} {port.product}")
    }
    found = [port.device for port in ports if _is_native(port)] or list(adapters.values())
    if len(found) == 1:
        return found[0]
    if found:
        raise SystoliteError(f"there are boards on {' and '.join(found)}. Choose one with --port.")
    others = f"The ports are {', '.join(port.device for port in ports)}." if ports else ""
    raise SystoliteError(
        "no board was found. Plug one in, or name its port, as in --port /dev/ttyUSB0. "
        + (others or "This machine has no serial ports.")
    )
