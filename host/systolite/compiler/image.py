"""A program's memory: room for tensors, and then the image of state, constants and code."""

import copy
import hashlib
from collections.abc import Iterable, Mapping

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..ir.tensors import Tensor
from ..runtime.program import MOST_MEMORY


def end_of(addresses: Mapping[Tensor, int]) -> int:
    """The first byte above all of these tensors."""
    return max((address + tensor.nbytes for tensor, address in addresses.items()), default=0)


class OutOfMemory(SystoliteError):
    """A program that its core cannot address."""


class MemoryImage:
    """Collects the image. State starts it, so that writing that part again resets it."""

    def __init__(
        self, config: Config, addresses: Mapping[Tensor, int], state: Iterable[Tensor] = ()
    ) -> None:
        self._config = config
        self._constants: dict[bytes, int] = {}
        self.is_shared = False
        """Whether several graphs have their constants in it."""
        self.addresses = dict(addresses)
        self.data = bytearray()
        self.start = self._aligned(end_of(addresses))
        for tensor in state:
            assert tensor.initial is not None
            self.addresses[tensor] = self._append(tensor.initial.tobytes())
        self.state_bytes = len(self.data)

    def shared_with(self, addresses: Mapping[Tensor, int]) -> "MemoryImage":
        """The same image, for a graph whose own tensors have those addresses below it."""
        other = copy.copy(self)
        state = {tensor: at for tensor, at in self.addresses.items() if tensor.is_state}
        other.addresses = {**state, **addresses}
        return other

    @property
    def size(self) -> int:
        return self.start + len(self.data)

    def address(self, tensor: Tensor) -> int:
        """A constant joins the image when it is first asked for."""
        if tensor not in self.addresses and tensor.data is not None:
            self.addresses[tensor] = self.constant(tensor.data.tobytes())
        return self.addresses[tensor]

    def constant(self, data: bytes, *, in_one_burst: bool = False) -> int:
        """The address of a copy of ``data``. Equal constants share one.

        With ``in_one_burst``, a short one is moved up to where it crosses no burst's boundary.
        """
        if (key := hashlib.sha256(data).digest()) not in self._constants:
            left = -self.size % self._config.burst_bytes
            if in_one_burst and left < len(data) <= self._config.burst_bytes:
                self._append(bytes(left))
            self._constants[key] = self._append(data)
        return self._constants[key]

    def _append(self, data: bytes) -> int:
        address = self.size
        self.data += data.ljust(self._aligned(address + len(data)) - address, b"\0")
        return address

    def _aligned(self, end: int) -> int:
        if end > MOST_MEMORY:
            raise SystoliteError(f"the program needs over {MOST_MEMORY >> 20} MiB of memory.")
        end += -end % self._config.alignment
        if end >> self._config.memory_bits:
            raise OutOfMemory(
                f"the program needs over {1 << self._config.memory_bits:,} bytes of memory, which "
                f"is all that memory_bits = {self._config.memory_bits} can address."
            )
        return end
