"""A compiled function, which becomes a program once its arrays have addresses."""

from collections.abc import Sequence
from dataclasses import dataclass

from systolite_hdl.spec.pod.config import PodConfig
from systolite_hdl.spec.training.config import TrainingConfig
from systolite_hdl.spec.training.encoding import encode
from systolite_hdl.spec.training.isa import Bundle, Op, Register


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    name: str
    macs: int
    """Over all the turns of the loops around it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Executable:
    """A program that finds each external, and then its scratch space, through an address."""

    config: TrainingConfig
    pod: PodConfig | None
    addresses: int
    body: bytes
    scratch_words: int
    kernels: tuple[KernelInfo, ...]
    """By the value of their ``tag``."""
    order: tuple[int, ...]
    """Those values, as a run comes to them."""

    def link(self, addresses: Sequence[int], core: int = 0) -> bytes:
        """The whole program, for these word addresses and one core of the pod."""
        own = (core, *self.pod.place(core)) if self.pod else ()
        return encode(preamble([*addresses, *own]), self.config) + self.body


def preamble(addresses: Sequence[int]) -> list[Bundle]:
    """Puts them at the start of the scalar memory."""
    held = Register("s", 1)
    pairs = [(Op("mov", held, b=at), Op("sstore", a=held, b=n)) for n, at in enumerate(addresses)]
    return [(op,) for pair in pairs for op in pair]
