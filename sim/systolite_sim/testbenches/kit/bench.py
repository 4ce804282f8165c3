"""The clock, reset and ports of a block under test, and the decorator that makes a test."""

import functools
import inspect
import itertools
import sys
import warnings
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from types import ModuleType
from typing import NoReturn, Protocol, TypeVar, runtime_checkable

import cocotb
import numpy as np
from amaranth import Shape, UnusedElaboratable
from amaranth.lib import wiring
from cocotb.clock import Clock
from cocotb.handle import HierarchyObject, LogicObject, ValueObjectBase
from cocotb.simtime import get_sim_time
from cocotb.triggers import RisingEdge, Timer, Trigger

from systolite_hdl.emit.ports import port_name
from systolite_hdl.spec.config import Config

from .scoreboard import Codec, Mismatch, Payload, Sample
from .stimulus import PATTERNS, Random

PERIOD_NS = 10
CROSSED = tuple(itertools.product(PATTERNS, PATTERNS))
"""Every pattern of idle inputs with every pattern of back-pressure."""
CROSSED_BRIEFLY = tuple(itertools.product(("never", "bursty"), ("never", "random")))
"""A smaller crossing, for blocks that simulate slowly."""

T = TypeVar("T")


def design_of(testbench: ModuleType, variant: str) -> wiring.Component:
    """A block that takes only a ``bus`` gets that of the variant's ``config``."""
    arguments = dict(testbench.VARIANTS[variant])
    if "bus" in inspect.signature(testbench.DESIGN).parameters:
        arguments["bus"] = arguments.pop("config").bus
    return testbench.DESIGN(**arguments)


@runtime_checkable
class _Timed(Protocol):
    latency: int


class Agent:
    """Something that acts in every cycle: a driver, a monitor or a model of a neighbour."""

    def __init__(self, bench: "Bench") -> None:
        self.bench = bench
        bench.agents.append(self)

    def drive(self) -> None:
        """Sets inputs, as a cycle begins."""

    def sample(self) -> None:
        """Looks at outputs, as it ends."""

    def unfinished(self) -> str | None:
        """What this agent still waits for, if anything."""


class Bench:
    """Steps a block one cycle at a time::

        bench.set(a_in=3)       # an input for the coming cycle
        await bench.tick()      # that cycle passes
        bench.expect(a_out=7)   # an output as it was during that cycle

    ``design`` is the block's component. ``idle`` and ``backpressure`` name this test's stall
    patterns.
    """

    def __init__(
        self,
        dut: HierarchyObject,
        module: ModuleType,
        name: str,
        limit: int,
        idle: str,
        backpressure: str,
    ) -> None:
        self.dut, self.idle, self.backpressure = dut, idle, backpressure
        self._arguments: Mapping[str, object] = module.VARIANTS[cocotb.plusargs["variant"]]
        warnings.simplefilter("ignore", UnusedElaboratable)
        self.design = design_of(module, str(cocotb.plusargs["variant"]))
        self.seed = int(cocotb.plusargs["stimulus"])
        test = zlib.crc32(f"{name} {idle} {backpressure}".encode())
        self.random = Random(np.random.default_rng([self.seed, test]))
        self.cycle, self._limit = 0, limit
        self.agents: list[Agent] = []
        self._due: dict[int, dict[str, Payload]] = defaultdict(dict)
        self._planned: dict[int, dict[str, Payload]] = defaultdict(dict)

        self.codecs: dict[str, Codec] = {}
        self._inputs: list[str] = []
        for path, member, _ in self.design.signature.flatten(self.design):
            if Shape.cast(member.shape).width:
                self.codecs[port_name(path)] = Codec(member.shape)
                self._inputs += [port_name(path)] * (member.flow == wiring.In)
        self._handles = {port: self._signal(port) for port in self.codecs}
        self._edge: Trigger = Timer(PERIOD_NS, "ns")
        if isinstance(clock := getattr(dut, "clk", None), LogicObject):
            Clock(clock, PERIOD_NS, "ns").start(start_high=False)
            self._edge = RisingEdge(clock)

    def _signal(self, port: str) -> ValueObjectBase[object, int]:
        handle = self.dut[port]
        assert isinstance(handle, ValueObjectBase)
        return handle

    @property
    def config(self) -> Config:
        return self.argument("config", Config)

    @property
    def latency(self) -> int:
        """The cycles that the block says that it takes."""
        assert isinstance(self.design, _Timed)
        return self.design.latency

    def argument(self, name: str, kind: type[T] = int, default: T | None = None) -> T:
        """One of those that this variant of the block was built with."""
        value = self._arguments.get(name, default)
        assert isinstance(value, kind), f"the variant's {name} is {value!r}, not a {kind.__name__}"
        return value

    def set(self, **inputs: Payload) -> None:
        for port, value in inputs.items():
            self._handles[port].value = self.codecs[port].pack(value)

    def scramble(self, port: str) -> None:
        """Puts junk on an input that the block should now ignore."""
        self.set(**{port: self.random.bits(self.codecs[port].width)})

    def set_at(self, cycle: int, **inputs: Payload) -> None:
        self._planned[cycle].update(inputs)

    def sample(self, port: str) -> Sample:
        return Sample.parse(str(self._handles[port].value))

    def get(self, port: str) -> int:
        return self.codecs[port].number(self._known(port))

    def fields(self, port: str) -> dict[str, int]:
        """As :meth:`get`, for each field of a struct."""
        return self.codecs[port].fields(self._known(port))

    def _known(self, port: str) -> Sample:
        sample = self.sample(port)
        if sample.unknown:
            self.fail(f"{port} is {self._handles[port].value}, expected no X or Z")
        return sample

    def expect(self, **outputs: Payload) -> None:
        for port, expected in outputs.items():
            for difference in self.codecs[port].differences(port, self.sample(port), expected):
                self.check(*difference)

    def expect_at(self, cycle: int, **outputs: Payload) -> None:
        self._due[cycle].update(outputs)

    def check(self, signal: str, actual: object, expected: object) -> None:
        if actual != expected:
            self.fail(f"{signal} is {actual}, expected {expected}")

    def fail(self, what: str) -> NoReturn:
        when = f"cycle {self.cycle} ({get_sim_time('ns'):.0f} ns)"
        raise Mismatch(f"{when}: {what} (seed {self.seed})")

    async def reset(self, **inputs: Payload) -> None:
        """Dismisses every agent, and resets the block with zero on all inputs but these."""
        self.agents.clear()
        self.set(**dict.fromkeys(self._inputs, 0) | inputs)
        if hasattr(self.dut, "rst"):
            self._signal("rst").value = 1
            await self._edge
            await self._edge
            self._signal("rst").value = 0

    async def tick(self, cycles: int = 1) -> None:
        for _ in range(cycles):
            if self.cycle == self._limit:
                self.fail("; ".join(["timed out", *self._unfinished()]))
            self.cycle += 1
            for agent in self.agents:
                agent.drive()
            self.set(**self._planned.pop(self.cycle, {}))
            await self._edge
            for agent in self.agents:
                agent.sample()
            self.expect(**self._due.pop(self.cycle, {}))

    async def until(self, condition: Callable[[], object]) -> None:
        await self.tick()
        while not condition():
            await self.tick()

    async def during(self, coroutine: Coroutine[Trigger, None, T]) -> T:
        """Keeps the agents going while another library's coroutine runs."""
        task = cocotb.start_soon(coroutine)
        await self.until(task.done)
        return task.result()

    async def finish(self) -> None:
        """Runs until all that is expected has come, and on a little to see that no more does."""
        await self.until(lambda: not self._due and not self._unfinished())
        await self.tick(12)

    def _unfinished(self) -> list[str]:
        return [what for agent in self.agents if (what := agent.unfinished())]


def testbench(
    *, cycles: int, stalls: Sequence[tuple[str, str]] = CROSSED[:1]
) -> Callable[[Callable[[Bench], Awaitable[None]]], object]:
    """Makes a cocotb test for each pair of ``stalls``, which fails if it outlasts ``cycles``."""

    def decorate(body: Callable[[Bench], Awaitable[None]]) -> object:
        @functools.wraps(body)
        async def test(dut: HierarchyObject, idle: str, backpressure: str) -> None:
            module = sys.modules[body.__module__]
            bench = Bench(dut, module, body.__name__, cycles, idle, backpressure)
            await bench.reset()
            await body(bench)

        crossed = cocotb.parametrize((("idle", "backpressure"), stalls))(test)
        return cocotb.test(timeout_time=2 * cycles * PERIOD_NS, timeout_unit="ns")(crossed)

    return decorate
