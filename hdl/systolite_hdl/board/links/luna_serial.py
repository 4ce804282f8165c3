"""A CDC-ACM serial port, put together from LUNA's parts. It needs the ``fpga`` extra."""

from types import SimpleNamespace
from typing import Any

from luna.gateware.usb.devices.acm import ACMRequestHandlers, USBSerialDevice
from luna.gateware.usb.usb2.device import USBDevice
from luna.gateware.usb.usb2.endpoints.stream import USBStreamInEndpoint, USBStreamOutEndpoint

from .protocol import USB_IDS, USB_PRODUCT

STATUS_ENDPOINT, DATA_ENDPOINT = 3, 4
"""As LUNA's descriptors have them."""


class _StatusEndpoint(USBStreamInEndpoint):
    """It never has anything to say.

    LUNA names a second endpoint of one class after its address in memory. No two builds of its own
    ``USBSerialDevice`` would then have the same Verilog, or the same placement.
    """


def serial_device(bus: SimpleNamespace, packet_bytes: int) -> tuple[Any, Any, Any]:
    """Gives the device, its stream from the host and its stream to the host."""
    vendor, product = USB_IDS
    usual: Any = USBSerialDevice(
        bus=bus,
        idVendor=vendor,
        idProduct=product,
        manufacturer_string=USB_PRODUCT,
        product_string=USB_PRODUCT,
        max_packet_size=packet_bytes,
    )
    usual._MustUse__silence = True  # Only its descriptors are wanted.
    device = USBDevice(bus=bus, handle_clocking=False)
    control = device.add_standard_control_endpoint(usual.create_descriptors())
    control.add_request_handler(ACMRequestHandlers())
    received = USBStreamOutEndpoint(endpoint_number=DATA_ENDPOINT, max_packet_size=packet_bytes)
    sent = USBStreamInEndpoint(endpoint_number=DATA_ENDPOINT, max_packet_size=packet_bytes)
    status = _StatusEndpoint(endpoint_number=STATUS_ENDPOINT, max_packet_size=8)
    for endpoint in (status, received, sent):
        device.add_endpoint(endpoint)
    return device, received.stream, sent.stream
