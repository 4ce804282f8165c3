"""Collects instructions, and moves blocks of tensors to and from the buffer as they are needed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from systolite.ir.tensors import DType, Tensor
from systolite.ir.views import View
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.operands import Unit

from ..blocks import Box, box_of, ceil_div, split
from ..image import MemoryImage
from ..interleaved import Interleaved
from ..operations import Arithmetic, Join
from ..plan import Segment, Staging
from ..planes import Planes

_MANY_BURSTS = 8


@dataclass(frozen=True)
class Placed:
    """A box of an image, with the address of its first value."""

    address: int
    box: Box
    steps: tuple[int, ...]
    """Bytes to the next row, column and channel."""
    group: int = 0
    """The channels in each plane, if it lies in planes."""
    plane_step: int = 0

    @classmethod
    def whole(cls, image: View, tensor_address: int) -> "Placed":
        planes = (image.group, image.plane_step) if isinstance(image, Planes) else ()
        address = tensor_address + image.byte_offset
        return cls(address, box_of(image.shape), image.byte_steps, *planes)

    @classmethod
    def packed(cls, image: View, box: Box, address: int) -> "Placed":
        """A box by itself, with no gaps."""
        rows, cols, channels = map(len, box)
        if isinstance(image, Planes):
            steps = cols * image.group, image.group, 1
            return cls(address, box, steps, image.group, rows * steps[0])
        size = image.value_bytes
        return cls(address, box, (cols * channels * size, channels * size, size))

    def turned(self) -> "Placed":
        """The same values, with rows for columns."""
        (rows, cols, channels), (down, across, deeper) = self.box, self.steps
        return replace(self, box=(cols, rows, channels), steps=(across, down, deeper))

    @property
    def planes(self) -> int:
        return ceil_div(len(self.box[2]), self.group) if self.group else 1

    @property
    def pixel_bytes(self) -> int:
        return self.group or len(self.box[2]) * self.steps[2]

    @property
    def row_bytes(self) -> int:
        """From a row's first byte to its last, with any gaps between its pixels."""
        return (len(self.box[1]) - 1) * self.steps[1] + self.pixel_bytes

    @property
    def nbytes(self) -> int:
        return (self.planes - 1) * self.plane_step + self.last_row + self.row_bytes

    @property
    def last_row(self) -> int:
        return (len(self.box[0]) - 1) * self.steps[0]

    def offsets(self, *place: int) -> list[int]:
        """How many bytes along each axis a place in the image is from the box's corner."""
        y, x, c = ((n - r.start) * s for n, r, s in zip(place, self.box, self.steps, strict=True))
        return [y, x, c // self.group * self.plane_step if self.group else c]

    def corner(self, box: Box) -> int:
        return self.address + sum(self.offsets(*(axis.start for axis in box)))


class Emitter:
    """Instructions are emitted as if each ran alone; a later pass adds the tokens.

    Blocks use the two staging areas in turn, so that one block's transfers overlap another's
    arithmetic.
    """

    def __init__(self, config: Config, memory: MemoryImage, segment: Segment) -> None:
        assert segment.addresses is not None
        self.config, self.memory, self.segment = config, memory, segment
        self.instructions: list[isa.Instruction] = []
        self.vector_table = b""
        """What the vector unit's table holds by now."""
        self._table = b""
        self._weight_reads, self._few_weights = 0, False
        self._layer: int | None = None
        self._addresses = segment.addresses
        self._areas, self._turn, self._free = (0, 0), 0, 0
        self._is_busy = segment.staging_bytes > 0
        self._loaded: dict[Tensor, int] = {}  # Leading bytes of a resident tensor that are there.

    def emit(self, instruction: isa.Instruction) -> None:
        self.instructions.append(instruction)
        if instruction.runs_on is Unit.WEIGHTS:
            self._weight_reads += 1
            rows = (
                instruction.length // self.config.cols if isinstance(instruction, isa.Fetch) else 0
            )
            self._few_weights = 0 < rows <= self.config.weight_fifo_rows // 4

    def tag(self, layer: int) -> None:
        """Says whose the instructions from here on are."""
        if layer != self._layer:
            self._layer = layer
            self.emit(isa.Tag(value=layer))

    def stage_in(self, staging: Staging) -> None:
        self.segment, self._areas = self.segment.staging_in(staging), staging.addresses
        self._free = self._areas[self._turn]

    def begin_block(self) -> int:
        """Turns to the other staging area, and gives its address."""
        self._turn ^= 1
        self._free = self._areas[self._turn]
        return self._free

    def is_arriving(self, image: View) -> bool:
        """Whether it is part of a resident that has yet to be loaded."""
        have = self._loaded.get(image.tensor, 0)
        need = image.strides.span.stop * image.value_bytes
        return not self.segment.is_staged(image) and need > have

    def read(
        self, image: View, box: Box, *, unless_at: Placed | None = None, at: int | None = None
    ) -> Placed:
        """Brings at least ``box`` into the buffer. ``unless_at`` is a copy that is still staged.

        A caller with staging of its own says where that is ``at``.
        """
        if self.segment.is_staged(image):
            staged = self._stage(image, box, at)
            if staged != unless_at:
                self._copy(isa.ReadHostMemory, image, staged)
            return staged
        # An input arrives a few rows at a time, so that work starts before all of it is there.
        tensor, address = image.tensor, self._addresses[image.tensor]
        have = self._loaded.get(tensor, 0)
        need = image.sliced(0, box[0]).strides.span.stop * image.value_bytes
        if not image.strides.is_dense:  # Other views will want the gaps.
            need = min(ceil_div(need, image.byte_steps[0]) * image.byte_steps[0], tensor.nbytes)
        if need > have:
            is_long = tensor.nbytes - have > _MANY_BURSTS * self.config.burst_bytes
            if have and is_long and self._few_weights and not self.config.compact:
                # Loads go first on the bus, and would keep the array from its weights.
                self.emit(isa.Sync(unit=Unit.LOAD, on=Unit.WEIGHTS, count=self._weight_reads))
            memory = self.memory.address(tensor) + have
            load = isa.ReadHostMemory(memory=memory, buffer=address + have, length=need - have)
            self._transfer(load, image)
            self._loaded[tensor] = need
        return Placed.whole(image, address)

    @contextmanager
    def write(self, image: View, box: Box, *, at: int | None = None) -> Iterator[Placed]:
        """Gives room for ``box``, which the caller then emits instructions to fill."""
        if self.segment.is_staged(image):
            staged = self._stage(image, box, at)
            yield staged
            self._copy(isa.WriteHostMemory, image, staged)
        else:
            yield Placed.whole(image, self.resident(image.tensor))

    def resident(self, tensor: Tensor) -> int:
        """Where a tensor lies in the buffer. The caller emits instructions that fill it."""
        self._loaded[tensor] = tensor.nbytes
        return self._addresses[tensor]

    def store(self, tensor: Tensor) -> None:
        """Copies a finished resident to memory, if it has a place there too."""
        if tensor in self._addresses and tensor in self.memory.addresses:
            memory, buffer = self.memory.address(tensor), self._addresses[tensor]
            self.emit(isa.WriteHostMemory(memory=memory, buffer=buffer, length=tensor.nbytes))

    def constant(self, data: bytes) -> int:
        """The address of weights or parameters.

        Staged blocks fetch theirs again and again on a busy bus, so there a burst is worth padding.
        """
        return self.memory.constant(data, in_one_burst=self._is_busy)

    def parameters(self, data: bytes) -> isa.ReadParameters:
        self.emit(fetch := isa.ReadParameters(memory=self.constant(data), length=len(data)))
        return fetch

    def load_table(self, op: Arithmetic) -> None:
        if op.table is not None and op.table.tobytes() != self._table:
            self._table = op.table.tobytes()
            self.parameters(self._table)
            self.emit(isa.LoadTable())

    def records(
        self, bias: ArrayLike, multiplier: ArrayLike, exponent: ArrayLike, join: Join | None = None
    ) -> isa.ReadParameters:
        """Fetches a record for each column group. The last axis is channels; any other, vectors.

        With ``join``, they are for an ``activate16``.
        """
        cols = self.config.cols
        group = cols // 2 if join and join.columns else cols
        last_rows = np.asarray(exponent, np.int64)
        if join is not None:
            last_rows = last_rows & 0xFF | np.asarray(bias, np.int64) >> 32 << 8
        fields = np.stack(np.broadcast_arrays(bias, multiplier, last_rows), axis=-1)
        fields = fields.reshape(-1, *fields.shape[-2:])
        fields = np.pad(fields, ((0, 0), (0, -fields.shape[1] % group), (0, 0)))
        rows = isa.CHANNEL_ROWS if join is None else isa.CHANNEL_ROWS_16
        planes = fields.astype("<u4", order="C").view(np.uint8)[..., :rows]
        grouped = np.zeros((planes.shape[1] // group, len(planes), rows, cols), np.uint8)
        grouped[..., :group] = planes.reshape(len(planes), -1, group, rows).transpose(1, 0, 3, 2)
        return self.parameters(grouped.tobytes())

    def activate(
        self,
        op: Arithmetic,
        block: Box,
        target: Placed,
        *,
        downward: bool,
        join: Join | None = None,
    ) -> None:
        """Requantises a block's sums. An int32 target takes them unclamped."""
        outer, inner = (1, 0) if downward else (0, 1)
        wide = op.target.tensor.dtype is DType.INT32
        low, high = DType.INT8.limits if wide else op.limits
        operands = {
            "address": target.corner(block),
            "channels": len(block[2]),
            "outer": len(block[outer]),
            "outer_step": target.steps[outer] * block[outer].step * (len(block[outer]) > 1),
            "inner": len(block[inner]),
            "inner_step": target.steps[inner] * block[inner].step * (len(block[inner]) > 1),
            "zero_point": op.zero_point,
            "low": low,
            "high": high,
            "round_once": op.scale.round_once,
            "each_vector": np.ndim(op.bias) == 2,
        }
        if target.group:
            operands |= {"channels": target.group, "table": op.table is not None}
            for plane in range(ceil_div(len(block[2]), target.group)):
                address = operands["address"] + plane * target.plane_step
                self.emit(isa.Activate(**operands | {"address": address}))
        elif join is None:
            self.emit(isa.Activate(**operands, wide=wide, table=op.table is not None))
        else:
            size = op.target.value_bytes.bit_length() - 1
            joins = {"join_vectors": join.vectors, "join_columns": join.columns}
            self.emit(isa.Activate16(**operands, size=size, **joins))

    def _stage(self, image: View, box: Box, at: int | None) -> Placed:
        if at is not None:
            return Placed.packed(image, box, at)
        staged = Placed.packed(image, box, self._free)
        self._free += staged.nbytes
        assert self._free <= self._areas[self._turn] + self.segment.staging_bytes
        return staged

    def _copy(
        self, form: type[isa.ReadHostMemory | isa.WriteHostMemory], image: View, staged: Placed
    ) -> None:
        """Moves a box in as few transfers as it takes; each has one loop around a run of bytes."""
        home = Placed.whole(image, self.memory.address(image.tensor))
        length = staged.pixel_bytes
        loops = [(staged.planes, home.plane_step, staged.plane_step)]
        loops += [(len(staged.box[n]), home.steps[n], staged.steps[n]) for n in range(2)]
        loops = [loop for loop in loops if loop[0] > 1]
        while loops and loops[-1][1] == length:
            length *= loops.pop()[0]
        if len(loops) == 2 and loops[0][1] == math.prod(loops[1][:2]):
            loops = [(loops[0][0] * loops[1][0], *loops[1][1:])]
        *outer, (rows, memory_step, buffer_step) = loops or [(1, 0, 0)]
        starts = [(home.corner(staged.box), staged.address)]
        for count, here, there in outer:
            starts = [(m + n * here, b + n * there) for m, b in starts for n in range(count)]
        for memory, buffer in starts:
            for part in split(range(rows), self.config.most_turns):
                transfer = form(
                    memory=memory + part.start * memory_step,
                    buffer=buffer + part.start * buffer_step,
                    length=length,
                    rows=len(part),
                    memory_step=memory_step,
                    buffer_step=buffer_step,
                )
                self._transfer(transfer, image)

    def _transfer(self, job: isa.ReadHostMemory | isa.WriteHostMemory, image: View) -> None:
        if isinstance(image, Interleaved):
            self.instructions += image.loads(job, self.memory.address(image.tensor), self.config)
        else:
            self.emit(job)
