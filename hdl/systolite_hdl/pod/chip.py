"""One chip of a pod. Every chip is the same, wherever it lies and however large its torus is."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import Out, connect

from ..spec.pod.config import PodConfig
from ..spec.pod.network import DIRECTIONS
from .core import PodCore
from .router import Router

_CORE_PORTS = ("s_axi", "m_axi", "irq", "trace")
_LINK_PORTS = (*(f"{name}_{way}" for name in DIRECTIONS for way in ("in", "out")), "dead")


class Chip(wiring.Component):
    """One or two cores, each with its own registers and its own memory, around a router::

                             north
        core0 ◄─►  ┌───────────┴──┐
                   │    router    ├─ east       and west, and south
        core1 ◄─►  └──────────────┘

    A chip's ``east_out`` goes to its eastern neighbour's ``west_in``, and so on round the torus.
    """

    def __init__(self, pod: PodConfig) -> None:
        self._cores = [PodCore(pod, core=n) for n in range(pod.cores_per_chip)]
        self._router = Router(pod.network)
        own = wiring.Signature(
            {name: self._cores[0].signature.members[name] for name in _CORE_PORTS}
        )
        links = {name: self._router.signature.members[name] for name in _LINK_PORTS}
        super().__init__({f"core{n}": Out(own) for n in range(pod.cores_per_chip)} | links)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.router = router = self._router
        for n, core in enumerate(self._cores):
            m.submodules[f"training_core{n}"] = core
            connect(m, core.o, router.i[n])
            connect(m, router.o[n], core.i)
            outer = getattr(self, f"core{n}")
            for name in ("s_axi", "m_axi", "trace"):
                connect(m, wiring.flipped(getattr(outer, name)), getattr(core, name))
            m.d.comb += outer.irq.eq(core.irq)
        for name in _LINK_PORTS:
            outer, inner = getattr(self, name), getattr(router, name)
            m.d.comb += inner.eq(outer) if name.endswith("_in") else outer.eq(inner)
        return m
