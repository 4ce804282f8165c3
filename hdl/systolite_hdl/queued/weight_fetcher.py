"""The weight fetcher and its weight FIFO."""

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ..bus.bursts import ReadPort, read_port
from ..bus.fetcher import Fetcher
from ..lib.fifo import Fifo
from ..lib.pipeline import fires, new_stream, piped, skid
from ..matrix.choice import cell_for
from ..matrix.matrix_unit import weight_row
from ..spec.config import QUEUE_DEPTH, Config
from ..spec.encoding import layout
from ..spec.isa import ReadWeights

_PAIR = data.ArrayLayout(signed(8), 2)
ZERO_POINTS = data.StructLayout({"used": 1, "weights": _PAIR, "inputs": _PAIR})
"""Those of a tile from the buffer: for its even and odd columns, and its even and odd vectors."""


def tile_row(config: Config) -> data.StructLayout:
    """A row of weights as the matrix unit takes it, and then any zero points."""
    more = {"zero_points": ZERO_POINTS} if config.data_movement else {}
    return data.StructLayout({**weight_row(config.cols, cell_for(config)).members, **more})


class WeightFetcher(wiring.Component):
    """Runs ``read_weights``: fetches ahead of the array, and marks where each tile ends.

    ``done`` pulses when all of an instruction's weights have arrived.

    With ``data_movement``, rows from the unified buffer join at ``computed``, behind all those of
    the instructions so far. They must begin at least two cycles after the last of those, and the
    next must not come until they have all been taken.
    """

    i: stream.Interface
    o: stream.Interface
    computed: stream.Interface
    memory: ReadPort
    done: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        rows = stream.Signature(tile_row(config))
        super().__init__(
            {
                "i": In(stream.Signature(layout(ReadWeights, config))),
                "o": Out(rows),
                **({"computed": In(rows)} if config.data_movement else {}),
                "memory": Out(read_port(config.bus)),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.weight_fifo = fetcher = Fetcher(
            config.bus, row_bytes=config.row_bytes, rows=config.weight_fifo_rows
        )
        # The tile depth of each instruction that still has rows in the FIFO.
        ahead = 1 if config.compact else QUEUE_DEPTH
        described = Cat(self.i.p.depth, self.i.p.packed)
        m.submodules.depths = depths = Fifo(len(described), depth=ahead)
        wiring.connect(m, fetcher.memory, wiring.flipped(self.memory))

        # The matrix unit is far away, and decides late in a cycle whether to take a row.
        rows = new_stream(self.o.payload.shape(), name="marked")
        sent = rows if config.compact else skid(m, piped(m, rows, name="row"), name="sent")
        wiring.connect(m, sent, wiring.flipped(self.o))
        if config.data_movement:
            rows = self._joined(m, rows, fetching=depths.o.valid)

        row = Signal(range(config.rows + 1), init=1)
        m.d.comb += [
            self.i.ready.eq(fetcher.i.ready & depths.i.ready),
            fetcher.i.valid.eq(fires(self.i)),
            fetcher.i.p.address.eq(self.i.p.memory),
            fetcher.i.p.length.eq(self.i.p.length),
            depths.i.valid.eq(fires(self.i)),
            depths.i.payload.eq(described),
            rows.valid.eq(fetcher.o.valid),
            rows.p.data.eq(fetcher.o.p.data),
            rows.p.last.eq((row == depths.o.payload[: len(row)]) | fetcher.o.p.last),
            fetcher.o.ready.eq(rows.ready),
            depths.o.ready.eq(fires(rows) & fetcher.o.p.last),
            self.done.eq(fetcher.done),
        ]
        if config.int4_weights:
            m.d.comb += rows.p.packed.eq(depths.o.payload[-1])
        with m.If(fires(rows)):
            m.d.sync += row.eq(Mux(rows.p.last, 1, row + 1))
        return m

    def _joined(self, m: Module, rows: stream.Interface, *, fetching: Value) -> stream.Interface:
        """Gives the stream for fetched rows. Those and the computed ones both go to ``rows``."""
        fetched = new_stream(rows.payload.shape(), name="fetched")
        m.d.comb += [
            rows.valid.eq(Mux(fetching, fetched.valid, self.computed.valid)),
            rows.payload.eq(Mux(fetching, fetched.payload, self.computed.payload)),
            fetched.ready.eq(rows.ready),
            self.computed.ready.eq(rows.ready & ~fetching),
        ]
        return fetched
