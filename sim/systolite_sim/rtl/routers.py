"""A compiled torus of routers, which has no cores. One router is compiled, whatever the size."""

import inspect
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.emit.verilog import TOP, emit
from systolite_hdl.errors import SystoliteError
from systolite_hdl.pod.router import Router, hop_cycles
from systolite_hdl.spec.pod.network import DIRECTIONS, Network

from . import build
from .links import check_links

ARRIVAL = np.dtype([("packet", np.uint64), ("core", np.int64), ("cycle", np.int64)])


class Cut(NamedTuple):
    """From ``cycle`` on, all that the chip at ``x`` and ``y`` sends in ``direction`` is lost."""

    x: int
    y: int
    direction: str
    cycle: int = 0


def deliver(
    network: Network,
    torus: tuple[int, int],
    packets: Sequence[NDArray[np.uint64]],
    *,
    idle: float = 0,
    backpressure: float = 0,
    seed: int = 0,
    cut: Cut | None = None,
    router: type[Router] = Router,
) -> NDArray[np.void]:
    """Sends each core's ``packets``, and returns an ``ARRIVAL`` for all that come out, in order.

    Cores are numbered along x first, and a chip's two are neighbours in that order. Senders pause
    for the share ``idle`` of the time, and receivers for the share ``backpressure``.
    """
    width, height = torus
    if network.packet.size > 64 or network.cores > 2:
        raise ValueError("The harness takes packets of up to 64 bits, and up to two cores a chip")
    if len(packets) != width * height * network.cores:
        raise ValueError(f"Packets for {len(packets)} cores do not suit a {width}x{height} torus")
    design = build.Design(
        "router",
        (network, inspect.getsource(router)),
        lambda: emit(router(network), name=TOP),
        "routers_harness.cc",
        unused=("training",),
    )
    path = build.library(
        design, simulator=build.default_simulator(), waves=False, announce=lambda _: None
    )
    library = build.load(path, harness_deliver=(c_int64, *[c_void_p] * 4, c_int64, c_void_p))

    # With no packet in or out for far longer than a stall and the longest route, none will be.
    hop = hop_cycles(network) + network.link_latency + network.header_cycles + network.data_cycles
    patience = 2000 + (hop << network.hop_bits)
    settings = [width, height, network.link_latency, seed, 256 * idle, 256 * backpressure, patience]
    if cut:
        settings += [cut.y * width + cut.x, list(DIRECTIONS).index(cut.direction), cut.cycle]
    else:
        settings += [-1, 0, 0]
    sent = np.concatenate(packets, dtype=np.uint64)
    starts = np.cumsum([0, *map(len, packets)], dtype=np.int64)
    arrivals = np.empty(len(sent) + 1, ARRIVAL)  # So that one too many is seen.
    dead = np.empty(width * height, np.uint8)
    arrays = (np.array(settings, np.int64), sent, starts, arrivals)
    count = library.harness_deliver(
        *(array.ctypes.data for array in arrays), len(arrivals), dead.ctypes.data
    )
    check_links(dead.tolist(), torus)
    if count < len(sent):
        raise SystoliteError(
            f"the torus is deadlocked, or has lost packets: {count} of {len(sent)} arrived, and "
            f"then none for {patience} cycles."
        )
    return arrivals[:count]
