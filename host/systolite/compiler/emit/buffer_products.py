"""Turns a product of two buffered matrices into ``read_matrix``, ``matmul`` and ``activate``."""

from collections import deque
from collections.abc import Iterator

from systolite.ir.views import View
from systolite_hdl.spec import isa

from ..blocks import Box, blocks, box_of, ceil_div, split
from ..operations import BufferProduct
from ..plan import ProductTiling
from .emitter import Emitter, Placed

FIRST_PIECES = 4
"""The most in which the first group of weights is read, while their matrix is still arriving."""


def emit_buffer_product(op: BufferProduct, tiling: ProductTiling, emitter: Emitter) -> None:
    emitter.load_table(op)
    _Blocks(op, emitter).emit(tiling)


class _Blocks:
    """A block is a box of the output, and a part the stretch of its sums that is made at a time."""

    def __init__(self, op: BufferProduct, emitter: Emitter) -> None:
        self._op, self._emitter, self._config = op, emitter, emitter.config
        self._staged = deque[list[Placed | None]]([None, None] for _ in range(2))
        """Where each operand was last put in each staging area. The one in use comes first."""

    def emit(self, tiling: ProductTiling) -> None:
        op, emitter = self._op, self._emitter
        parts = split(range(op.sources[0].shape[2]), tiling.depth)
        for block in blocks(box_of(op.target.shape), tiling.rows, 1, tiling.channels):
            rows, _, channels = block
            for part in parts:
                emitter.begin_block()
                self._staged.rotate()
                left = self._read(0, (rows, range(1), part))
                for piece in self._pieces(part, channels):
                    self._read_matrix(*piece)
                self._multiply(left, block, part, resume=part != parts[0], hold=part != parts[-1])
            with emitter.write(op.target, block) as target:
                emitter.records(*op.per_channel(channels), op.join)
                emitter.activate(op, block, target, downward=False, join=op.join)

    def _read(self, operand: int, box: Box) -> Placed:
        """A staged box is not loaded again if the block before last left it in the same place."""
        image, last = self._op.sources[operand], self._staged[0]
        last[operand] = placed = self._emitter.read(image, box, unless_at=last[operand])
        return placed

    def _pieces(self, part: range, channels: range) -> Iterator[tuple[range, range]]:
        """All of a block's weights, or a few tiles first so that the array need not wait."""
        weights, chunk = self._op.sources[1], self._config.rows
        if self._emitter.is_arriving(weights):
            group = self._config.cols // weights.value_bytes
            count = 1 if self._op.transposed else FIRST_PIECES
            for some in split(part, ceil_div(len(part), count * chunk) * chunk):
                yield some, channels[:group]
            channels = channels[group:]
        if channels:
            yield part, channels

    def _read_matrix(self, part: range, channels: range) -> None:
        op, (left, right) = self._op, self._op.sources
        box = (channels, range(1), part) if op.transposed else (part, range(1), channels)
        weights = self._read(1, box)
        self._emitter.emit(
            isa.ReadMatrix(
                address=weights.corner(box),
                rows=len(part),
                cols=len(channels),
                step=weights.steps[0] * (len(box[0]) > 1),
                transposed=op.transposed,
                zero_point=op.zero_points[1],
                input_zero_point=op.zero_points[0],
                int16=_is_int16(right),
                int16_input=_is_int16(left),
            )
        )

    def _multiply(self, left: Placed, block: Box, part: range, *, resume: bool, hold: bool) -> None:
        config, (rows, _, channels) = self._config, block
        y, _, x = left.offsets(rows.start, 0, part.start)
        form = isa.Matmul16 if _is_int16(self._op.sources[0]) else isa.Matmul
        self._emitter.emit(
            form(
                address=left.address,
                width=left.row_bytes,
                height=left.nbytes,
                x=x,
                y=y,
                depth=config.rows,
                groups=ceil_div(len(channels) * self._op.sources[1].value_bytes, config.cols),
                chunks=ceil_div(len(part), config.rows),
                rows=len(rows),
                row_step=left.steps[0] * (len(rows) > 1),
                resume=resume,
                hold=hold,
            )
        )


def _is_int16(view: View) -> bool:
    return view.value_bytes == 2
