"""Collects instructions, and moves pieces of tensors to and from the buffer as they are needed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from systolite.ir.graph import Tensor
from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..allocate import Allocation
from ..memory import MemoryMap
from ..operations import Image

Box = tuple[range, range, range]
"""Rows, columns and channels of an image."""


@dataclass(frozen=True)
class View:
    """A box of an image, laid out densely from ``address``."""

    address: int
    box: Box
    value_bytes: int

    @property
    def steps(self) -> tuple[int, int, int]:
        """Bytes to the next row, column and channel."""
        pixel = len(self.box[2]) * self.value_bytes
        return len(self.box[1]) * pixel, pixel, self.value_bytes

    @property
    def nbytes(self) -> int:
        return len(self.box[0]) * self.steps[0]

    def offsets(self, *place: int) -> list[int]:
        """How many bytes along each axis a place in the image is from the view's corner."""
        return [(n - r.start) * s for n, r, s in zip(place, self.box, self.steps, strict=True)]

    def corner(self, box: Box) -> int:
        return self.address + sum(self.offsets(*(axis.start for axis in box)))


def split(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


def whole(image: Image, address: int) -> View:
    rows, cols, channels = map(range, image.shape)
    return View(address + image.offset, (rows, cols, channels), image.value_bytes)


class Emitter:
    """Instructions are emitted as if each ran alone; a later pass adds the tokens.

    The staging area has two halves that blocks use in turn, so that one block's transfers
    overlap another's arithmetic.
    """

    def __init__(self, config: Config, memory: MemoryMap, allocation: Allocation) -> None:
        self.config, self.memory = config, memory
        self.instructions: list[isa.Instruction] = []
        self._addresses = allocation.addresses
        self.staging_bytes = len(allocation.staging) // 2
        self._halves = [allocation.staging.start + n * self.staging_bytes for n in range(2)]
        self._free = self._halves[0]
        self._loaded: dict[Tensor, int] = {}  # Leading bytes of a resident tensor that are there.

    def emit(self, instruction: isa.Instruction) -> None:
        self.instructions.append(instruction)

    def is_staged(self, image: Image) -> bool:
        return image.tensor not in self._addresses

    def begin_block(self) -> int:
        """Turns to the other half of the staging area, and gives its address."""
        self._halves.reverse()
        self._free = self._halves[0]
        return self._free

    def read(self, image: Image, box: Box) -> View:
        """A view that holds at least ``box``."""
        if self.is_staged(image):
            view = self._stage(image, box)
            self._copy(isa.ReadHostMemory, image, view)
            return view
        # An input arrives a few rows at a time, so that work starts before all of it is there.
        address = self._addresses[image.tensor]
        view = whole(image, address)
        have = self._loaded.get(image.tensor, 0)
        need = image.offset + box[0].stop * view.steps[0]
        if need > have:
            memory = self.memory.address(image.tensor) + have
            self.emit(isa.ReadHostMemory(memory=memory, buffer=address + have, length=need - have))
            self._loaded[image.tensor] = need
        return view

    @contextmanager
    def write(self, image: Image, box: Box) -> Iterator[View]:
        """A view with room for ``box``, which the caller then emits instructions to fill."""
        if self.is_staged(image):
            view = self._stage(image, box)
            yield view
            self._copy(isa.WriteHostMemory, image, view)
        else:
            yield whole(image, self.resident(image.tensor))

    def resident(self, tensor: Tensor) -> int:
        """Where a tensor lies in the buffer. The caller emits instructions that fill it."""
        self._loaded[tensor] = tensor.nbytes
        return self._addresses[tensor]

    def store(self, tensor: Tensor) -> None:
        """Makes sure that a finished tensor is in memory."""
        if tensor in self._addresses:
            memory, buffer = self.memory.address(tensor), self._addresses[tensor]
            self.emit(isa.WriteHostMemory(memory=memory, buffer=buffer, length=tensor.nbytes))

    def parameters(self, data: bytes) -> None:
        self.emit(isa.ReadParameters(memory=self.memory.constant(data), length=len(data)))

    def records(self, bias: ArrayLike, multiplier: ArrayLike, exponent: ArrayLike) -> None:
        """Fetches a record for each column group. The last axis is channels; any other, vectors."""
        cols = self.config.cols
        fields = np.stack(np.broadcast_arrays(bias, multiplier, exponent), axis=-1)
        fields = fields.reshape(-1, *fields.shape[-2:])
        fields = np.pad(fields, ((0, 0), (0, -fields.shape[1] % cols), (0, 0)))
        planes = fields.astype("<u4", order="C").view(np.uint8)[..., : isa.CHANNEL_ROWS]
        grouped = planes.reshape(len(planes), -1, cols, isa.CHANNEL_ROWS)
        self.parameters(grouped.transpose(1, 0, 3, 2).tobytes())

    def _stage(self, image: Image, box: Box) -> View:
        view = View(self._free, box, image.value_bytes)
        self._free += view.nbytes
        assert self._free <= self._halves[0] + self.staging_bytes
        return view

    def _copy(self, form: type[isa.Transfer], image: Image, view: View) -> None:
        """Moves a box in as few transfers as it takes; each has one loop around a run of bytes."""
        home = whole(image, self.memory.address(image.tensor))
        length = view.steps[1]
        loops = [(len(view.box[n]), home.steps[n], view.steps[n]) for n in range(2)]
        loops = [loop for loop in loops if loop[0] > 1]
        while loops and loops[-1][1] == length:
            length *= loops.pop()[0]
        if len(loops) == 2 and loops[0][1] == math.prod(loops[1][:2]):
            loops = [(loops[0][0] * loops[1][0], *loops[1][1:])]
        (count, memory_jump, buffer_jump), (rows, memory_step, buffer_step) = (
            [(1, 0, 0)] * 2 + loops
        )[-2:]
        for n in range(count):
            for part in split(range(rows), self.config.most_turns):
                transfer = form(
                    memory=home.corner(view.box) + n * memory_jump + part.start * memory_step,
                    buffer=view.address + n * buffer_jump + part.start * buffer_step,
                    length=length,
                    rows=len(part),
                    memory_step=memory_step,
                    buffer_step=buffer_step,
                )
                self.emit(transfer)
