"""The DMA of a core in a pod, which can also write to another core's vector memory."""

from collections.abc import Sequence
from functools import lru_cache

from systolite_hdl.spec.pod.config import SENT, PodConfig

from ..training.arithmetic import Words
from ..training.dma import Dma
from ..training.journal import Event, Journal, Start, Wait
from ..transfers import Route, Transfer


@lru_cache(4096)
def _destination(pod: PodConfig, address: int) -> tuple[Route, int]:
    """Every core sends to the same few addresses, and Amaranth is slow to take one apart."""
    fields = pod.remote_layout.from_bits(address)
    route = Route(fields["dx"], fields["dy"], fields["sibling"] % pod.cores_per_chip)
    return route, fields["address"]


class RemoteDma(Dma):
    """Adds what it does to ``events``. Without those it is mirrored: it is every other core too."""

    def __init__(
        self,
        pod: PodConfig,
        number: int,
        memory: Words,
        peers: Sequence[Dma],
        events: list[Event] | None,
    ) -> None:
        super().__init__(pod.core, memory)
        self._pod, self._number, self._peers, self._events = pod, number, peers, events
        self._remote_bit = pod.remote_layout["remote"].offset
        self.journal = None if events is None else Journal()

    def reset(self) -> None:
        super().reset()
        if self.journal:
            del self.journal.accesses[:]

    def start(self, name: str, transfer: Transfer) -> None:
        target = None
        if name == "dma_out" and transfer.memory.first >> self._remote_bit:
            transfer, target = self._send(transfer)
        else:
            super().start(name, transfer)
        if self.journal and self._events is not None:
            self._events.append(Start(self._number, self.journal.count, name, transfer, target))

    def wait(self, flag: int, count: int) -> None:
        super().wait(flag, count)
        if count and self.journal and self._events is not None:
            self._events.append(Wait(self._number, self.journal.count, flag, count))

    def _send(self, transfer: Transfer) -> tuple[Transfer, int]:
        route, first = _destination(self._pod, transfer.memory.first)
        rows = transfer.memory._replace(first=first)
        x, y, core = self._pod.place(self._number)
        target = self._pod.number(x + route.dx, y + route.dy, core ^ route.sibling)
        peer = self if self._events is None else self._peers[target]
        self.outward.check_range(transfer.vector, self.vector_memory, "the vector memory")
        self.outward.check_range(rows, peer.vector_memory, f"core {target}'s vector memory")
        self.inward.check_vector("dma_out", transfer.vector)
        rows.fill(peer.vector_memory, transfer.vector.of(self.vector_memory))
        peer.arrived[transfer.flag] += 1
        sent = transfer._replace(memory=rows, flag=transfer.flag ^ SENT, route=route)
        self.outward.add(sent)
        self.history.append(sent)
        return sent, target
