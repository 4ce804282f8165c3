"""The program's memory: room for tensors, then the image of state, constants and code."""

from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.config import Config

from ..ir.graph import Tensor
from ..runtime.program import MOST_MEMORY


class MemoryMap:
    """Hands out addresses. Tensors come first, then state, and then constants."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._tensors: dict[Tensor, int] = {}
        self._constants: dict[bytes, int] = {}
        self.image_address = 0
        self.image = bytearray()
        self.state_bytes = 0

    @property
    def size(self) -> int:
        return self.image_address + len(self.image)

    def reserve(self, tensor: Tensor) -> None:
        assert not self.image
        if tensor not in self._tensors and tensor.data is None and tensor.initial is None:
            self._tensors[tensor] = self.image_address
            self.image_address += self._padded(tensor.nbytes)

    def add_state(self, tensor: Tensor) -> None:
        """State starts the image, so that writing that part again resets it."""
        assert not self._constants
        if tensor not in self._tensors and tensor.initial is not None:
            self._tensors[tensor] = self.size
            self.image += tensor.initial.tobytes().ljust(self._padded(tensor.nbytes), b"\0")
            self.state_bytes = len(self.image)

    def address(self, tensor: Tensor) -> int:
        if tensor not in self._tensors and tensor.data is not None:
            self._tensors[tensor] = self.constant(tensor.data.tobytes())
        return self._tensors[tensor]

    def constant(self, data: bytes) -> int:
        """The address of a copy of ``data``. Equal constants share one."""
        if data not in self._constants:
            self._constants[data] = self.size
            self.image += data.ljust(self._padded(len(data)), b"\0")
        return self._constants[data]

    def _padded(self, length: int) -> int:
        if self.size + length > MOST_MEMORY:
            raise SystoliteError(f"the program needs over {MOST_MEMORY >> 20} MiB of memory.")
        padded = length + -length % self._config.alignment
        if (self.size + padded) >> self._config.memory_bits:
            raise SystoliteError(
                f"the program needs over {1 << self._config.memory_bits:,} bytes of memory, which "
                f"is all that memory_bits = {self._config.memory_bits} can address."
            )
        return padded
