"""The program with which a tensor core multiplies two matrices.

A passes through the unified buffer in blocks of rows. If whole rows are too long for that, the
inner axis is cut into passes, and each pass starts from the sums that the last left in memory.
The host only lays the operands out: B as tiles, and C and D as panels of ``cols`` columns.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from systolite_hdl.lib.fifo import Fifo
from systolite_hdl.matrix.choice import matrix_latency
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.encoding import encode

from ..compiler.allocate import pack
from ..compiler.blocks import ceil_div, even_share, split
from ..compiler.image import MemoryImage
from ..compiler.schedule.pricing import BLOCK_CYCLES
from ..compiler.tokens import add_tokens
from ..ir.tensors import Tensor
from ..runtime.program import DeviceStep, Program, TensorInfo
from .operands import DTYPES, lanes


class TensorProduct:
    """``a @ b + addend``, for arrays in the configuration's formats."""

    def __init__(self, a: NDArray, b: NDArray, addend: NDArray, config: Config) -> None:
        self.config, self._shape = config, addend.shape
        format = config.variant.operands
        self._a = lanes(a, format, config.rows)
        columns = lanes(b.T, format, config.rows, negative=True)
        self._groups = ceil_div(len(columns), config.cols)
        # Axes: group, chunk, row and column. A tile's rows shift in last first.
        columns = np.pad(columns, ((0, -len(columns) % config.cols), (0, 0)))
        tiles = columns.reshape(self._groups, config.cols, -1, config.rows)
        self._tiles = tiles.transpose(0, 2, 3, 1)[:, :, ::-1]
        self._addend = addend if np.signbit(addend).any() or addend.any() else None

        rows, chunks = min(self._block_sizes(), key=lambda size: self._price(*size))
        self._blocks = split(range(len(a)), rows)
        self._passes = split(range(self._tiles.shape[1]), chunks)
        sums_bytes = len(a) * self._groups * config.sums_bytes
        sums = [Tensor(name=f"sums{n}", shape=(sums_bytes,)) for n in range(2)]
        sums = sums[: len(self._passes)]
        addresses = pack(dict.fromkeys(sums, range(1)), alignment=config.alignment)
        self._memory = memory = MemoryImage(config, addresses)
        self._sums = [memory.address(tensor) for tensor in sums]
        code = encode(add_tokens(self._instructions(), config, memory.start), config)
        start, last = memory.constant(code), sums[(len(self._passes) - 1) % 2]
        self.program = Program(
            config=config,
            inputs=(),  # The operands are constants of its image.
            expected=(),
            outputs=(TensorInfo.of(last, memory.address(last)),),
            layers=(),
            steps=(DeviceStep(start=start, end=start + len(code)),),
            batch=1,
            state_bytes=0,
            image_address=memory.start,
            image=bytes(memory.data),
        )

    def matrix_from(self, output: NDArray) -> NDArray:
        """The result, given the program's output."""
        sums = np.frombuffer(output, DTYPES[self.config.variant.sums.name])
        cols = self.config.cols
        blocks = np.split(sums, [block.start * self._groups * cols for block in self._blocks[1:]])
        whole = np.vstack(
            [np.hstack(list(each.reshape(self._groups, -1, cols))) for each in blocks]
        )
        return whole[:, : self._shape[1]]

    def _block_sizes(self) -> Iterator[tuple[int, int]]:
        """Rows and chunks that fit half of the buffer, and leave no tiny last block."""
        config, height, length = self.config, len(self._a), self._tiles.shape[1]
        vectors = config.buffer_bytes // 2 // config.vector_bytes
        for halvings in range(config.accumulator_rows.bit_length()):
            rows = even_share(height, config.accumulator_rows >> halvings)
            if most := min(vectors // rows, config.most_turns):
                yield rows, even_share(length, most)

    def _price(self, rows: int, chunks: int) -> float:
        """Roughly: the first block's load, and then the busiest of the array and the bus."""
        config, length = self.config, self._tiles.shape[1]
        passes, tiles = ceil_div(length, chunks), self._groups * length
        lap = matrix_latency(config) + Fifo.latency_at(config.accumulator_rows)
        array = tiles * max(rows, config.rows, lap * (chunks > 1))
        sums = self._groups * rows * config.sums_bytes
        read = rows * length * config.vector_bytes + tiles * config.rows * config.row_bytes
        read += (passes - (self._addend is None)) * sums
        bus = max(read, passes * sums) / config.bus_bytes
        block = max(array, bus) + 0.1 * bus + passes * BLOCK_CYCLES
        first = rows * chunks * config.vector_bytes / config.bus_bytes
        return first + ceil_div(len(self._a), rows) * block

    def _instructions(self) -> Iterator[isa.Instruction]:
        config, constant = self.config, self._memory.constant
        halves = itertools.cycle((0, config.buffer_bytes // 2))
        for (turn, chunks), rows in itertools.product(enumerate(self._passes), self._blocks):
            inner = slice(chunks.start * config.rows, chunks.stop * config.rows)
            block, half = self._a[rows.start : rows.stop, inner].tobytes(), next(halves)
            yield isa.ReadHostMemory(memory=constant(block), buffer=half, length=len(block))
            for groups in split(range(self._groups), config.most_turns):
                tiles = self._tiles[
                    groups.start : groups.stop, chunks.start : chunks.stop
                ].tobytes()
                yield isa.ReadWeights(memory=constant(tiles), length=len(tiles), depth=config.rows)
                offset = (rows.start * self._groups + groups.start * len(rows)) * config.sums_bytes
                length = len(groups) * len(rows) * config.sums_bytes
                if turn:
                    yield isa.ReadAddends(memory=self._sums[1 - turn % 2] + offset, length=length)
                elif self._addend is not None:
                    panels = self._panels(self._addend, rows, groups)
                    yield isa.ReadAddends(memory=constant(panels), length=length)
                yield isa.Mma(
                    address=half,
                    rows=len(rows),
                    row_step=len(chunks) * config.vector_bytes,
                    chunks=len(chunks),
                    groups=len(groups),
                    add=turn > 0 or self._addend is not None,
                )
                yield isa.WriteSums(memory=self._sums[turn % 2] + offset, length=length)
        yield isa.Halt()

    def _panels(self, addend: NDArray, rows: range, groups: range) -> bytes:
        cols = self.config.cols
        part = addend[rows.start : rows.stop, groups.start * cols : groups.stop * cols]
        part = np.pad(part, ((0, 0), (0, -part.shape[1] % cols)))
        return part.reshape(len(rows), -1, cols).swapaxes(0, 1).tobytes()
