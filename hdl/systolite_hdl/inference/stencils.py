"""What data setup needs for a ``stencil``, in a core with a banked buffer."""

from collections.abc import Sequence

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from ..spec.config import Config
from ..spec.encoding import layout, view
from ..spec.isa import Matmul, Matmul16, Opcode, Stencil


def read_lanes(config: Config) -> int:
    """Bytes in data setup's widest read."""
    return max(config.vector_bytes, config.neighbours * config.cols)


def decoded(m: Module, config: Config, given: data.View) -> data.View:
    """Any instruction of the matrix unit as a ``matmul``, and what a ``stencil`` changes in that.

    ``lanes`` is the bytes in each read, and ``warm_up`` the vectors before a filter's first sum.
    """
    plain = layout(Matmul16 if config.int16_activations else Matmul, config)
    stencil = view(Stencil, config, Value.cast(given))
    more = {"group_step": len(stencil.group_step), "half": 1, "warm_up": range(5)}
    more["lanes"] = range(read_lanes(config) + 1)
    job = Signal(data.StructLayout(plain.members | more))
    is_stencil = stencil.opcode == Opcode.STENCIL
    m.d.comb += [
        Value.cast(job)[: plain.size].eq(given),
        job.group_step.eq(Mux(is_stencil, stencil.group_step, 0)),
        job.half.eq(is_stencil & stencil.half),
    ]
    with m.If(stencil.depthwise), m.Switch(stencil.depth):  # A `matmul` is a shallow stencil.
        for depth in range(1, config.depthwise_rows + 1):
            whole, half = (Stencil(address=0, width=1, depth=depth, half=n) for n in range(2))
            with m.Case(depth):
                m.d.comb += [
                    job.warm_up.eq(whole.span - 1),
                    job.lanes.eq(
                        Mux(stencil.half, half.read_bytes(config), whole.read_bytes(config))
                    ),
                ]
    with m.Else():
        m.d.comb += job.lanes.eq(stencil.depth)
    return job


def neighbours(config: Config, read: Sequence[Value], *, half: Value) -> Value:
    """The vectors that follow the first in the bytes of a read."""
    cols = config.cols
    return Cat(
        Mux(half, read[n * cols // 2 + col], read[n * cols + col])[:8]
        for n in range(1, config.neighbours)
        for col in range(cols)
    )
