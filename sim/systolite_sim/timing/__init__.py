"""Estimates a program's cycles without running it: of its input, only indices bear on them."""

import math
from collections.abc import Sequence

from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.drams import DRAMS

from ..machine import MEMORY_LATENCY, Timing
from .inference import CoreTiming, Memory
from .tensor import TensorCoreTiming


def estimate(
    program: Sequence[isa.Instruction],
    config: Config,
    *,
    memory: Memory | None = None,
    latency: int = MEMORY_LATENCY,
    weight_bandwidth: float = math.inf,
) -> Timing:
    """The timing of a program that ends in ``halt``. Raises :class:`Hang` if it never would.

    A compact core needs the program's ``memory`` too, as the exponents there set its speed.
    ``weight_bandwidth`` limits the memory behind a ``weight_port``, in bytes a cycle. A core with
    ``dram`` has that one's ``latency``.
    """
    if config.dram:
        latency = DRAMS[config.dram].latency
    if config.format:
        return TensorCoreTiming(config, latency, weight_bandwidth).run(program)
    if config.compact and memory is None:
        raise ValueError("A compact core's cycles depend on the exponents in its memory")
    return CoreTiming(config, latency, weight_bandwidth, memory).run(program)
