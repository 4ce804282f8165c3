"""An image that lies in memory channel by channel, and is interleaved on its way to the buffer."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from systolite_hdl.spec import isa
from systolite_hdl.spec.config import Config

from ..ir.views import View
from . import nests


@dataclass(frozen=True)
class Interleaved(View):
    """Its strides are those in the buffer, where a pixel has a ``run`` of each channel in turn::

        memory   r r r r ... g g g g ... b b b b ...      buffer   r r g g b b  r r g g b b ...

    No other view may read the tensor.
    """

    channels: int
    run: int
    """Values. The transposer writes a pixel a cycle, so the longer the better."""

    def walk(
        self, address: int, first: int, buffer: int, length: int, config: Config
    ) -> nests.Walk:
        """Loads so many bytes of one image, from the ``first`` as the buffer counts them."""
        image_bytes, run = self.strides.size * self.value_bytes, self.run * self.value_bytes
        start, pixel = first - first % image_bytes, self.channels * run
        loops = (
            nests.Loop(length // pixel, run, pixel),
            nests.Loop(self.channels, image_bytes // self.channels, run),
        )
        memory = address + start + (first - start) // self.channels
        return nests.load(nests.Nest.of(memory, buffer, run, loops), config)

    def loads(self, plain: isa.Transfer, address: int, config: Config) -> Iterator[isa.Instruction]:
        """What does the work of a load of whole pixels. The tensor is at ``address`` in memory."""
        image_bytes = self.strides.size * self.value_bytes
        for row in range(plain.rows):
            first = plain.memory + row * plain.memory_step - address
            stop, shift = first + plain.length, plain.buffer + row * plain.buffer_step - first
            cuts = range(first - first % image_bytes + image_bytes, stop, image_bytes)
            for start, end in itertools.pairwise((first, *cuts, stop)):
                walk = self.walk(address, start, start + shift, end - start, config)
                yield from walk.instructions()
