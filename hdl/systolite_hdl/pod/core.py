"""A training core whose DMA can reach the other cores of a pod."""

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect

from ..frame.frame import AddUnit
from ..lib.fifo import Fifo
from ..lib.types import Port
from ..spec.pod.config import SENT, PodConfig
from ..spec.training.timing import DMA_QUEUE
from ..training.core import TrainingCore
from ..training.slots import Slot
from ..training.sync_flags import SyncFlags
from .interface import LANDED, NetworkInterface, route_layout


class RemoteSyncFlags(SyncFlags):
    """Also gives each ``dma_out``'s route, in order, and raises a flag for what has ``landed``."""

    routes: stream.Interface
    landed: data.View

    def __init__(self, pod: PodConfig) -> None:
        self._pod = pod
        super().__init__(
            pod.core, routes=Out(stream.Signature(route_layout(pod))), landed=In(LANDED)
        )

    def _aim(self, m: Module, direction: str, slot: Slot) -> tuple[Value, Value]:
        memory, flag = super()._aim(m, direction, slot)
        if direction == "dma_in":
            return memory, flag
        # It cannot overflow, as a route leaves before its transfer is done.
        m.submodules.route_queue = routes = Fifo(route_layout(self._pod), depth=DMA_QUEUE)
        connect(m, routes.o, wiring.flipped(self.routes))
        far = self._pod.remote_layout(memory)
        m.d.comb += [
            routes.i.valid.eq(slot.is_a(direction)),
            routes.i.payload.eq(Cat(memory[len(far.address) :], flag)),
        ]
        return Mux(far.remote, far.address, memory), flag ^ Mux(far.remote, SENT, 0)

    def _other_raises(self) -> list[tuple[Value, Value]]:
        return [(self.landed.valid, self.landed.flag)]


class PodCore(TrainingCore):
    """The training core with a network interface. ``o`` goes to its router; ``i`` comes back."""

    i: stream.Interface
    o: stream.Interface

    def __init__(self, pod: PodConfig, *, core: int) -> None:
        self._pod, self._core = pod, core
        packets = stream.Signature(pod.network.packet)
        super().__init__(pod.core, i=In(packets), o=Out(packets))

    def _sync_flags(self) -> SyncFlags:
        return RemoteSyncFlags(self._pod)

    def _network(
        self, m: Module, unit: AddUnit, flags: SyncFlags, outward: Port, inward: Port
    ) -> tuple[Port, Port]:
        assert isinstance(flags, RemoteSyncFlags)
        interface = unit("network_interface", NetworkInterface(self._pod, core=self._core))
        connect(m, flags.routes, interface.routes)
        connect(m, interface.memory, outward)
        connect(m, interface.vector_memory, inward)
        connect(m, interface.o, wiring.flipped(self.o))
        connect(m, wiring.flipped(self.i), interface.i)
        m.d.comb += flags.landed.eq(interface.landed)
        return interface.beats, interface.loaded
