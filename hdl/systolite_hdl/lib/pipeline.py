"""Small helpers for writing pipelines and joining streams."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike, ValueLike
from amaranth.lib import data, stream

from .types import Wire

LONGEST_NAMED_DELAY = 20

T = TypeVar("T")


def fires(port: stream.Interface) -> Value:
    """High in a cycle in which the stream makes a transfer."""
    return port.valid & port.ready


def new_stream(shape: ShapeLike, *, name: str) -> stream.Interface:
    """A stream within one block."""
    return stream.Signature(shape).create(path=(name,))


@overload
def named(m: Module, value: Value, name: str) -> Signal: ...
@overload
def named(m: Module, value: data.View, name: str) -> data.View: ...
def named(m: Module, value: Wire, name: str) -> Wire:
    """A wire, so that an expression is built once and shows in waveforms."""
    wire = Signal(value.shape(), name=name)
    m.d.comb += wire.eq(value)
    return wire


@overload
def delay(m: Module, value: Value, cycles: int, *, name: str, reset: bool = False) -> Value: ...
@overload
def delay(
    m: Module, value: data.View, cycles: int, *, name: str, reset: bool = False
) -> data.View: ...
def delay(m: Module, value: Wire, cycles: int, *, name: str, reset: bool = False) -> Wire:
    """``value`` as it was ``cycles`` ago. Data needs no reset; valid bits do."""
    for stage in range(cycles):
        held = Signal(value.shape(), name=f"{name}_{stage + 1}", reset_less=not reset)
        m.d.sync += held.eq(value)
        value = held
    return value


def delay_line(m: Module, value: Value, cycles: int, *, name: str) -> Value:
    """The same registers. A long line is one wide signal, which is far quicker to elaborate."""
    if cycles <= LONGEST_NAMED_DELAY:
        return delay(m, value, cycles, name=name)
    line = Signal(len(value) * cycles, name=f"{name}_line", reset_less=True)
    late = Signal.like(value, name=name)
    m.d.sync += line.eq(Cat(value, line))
    m.d.comb += late.eq(line[-len(value) :])
    return late


def registered(m: Module, source: stream.Interface, *, name: str) -> stream.Interface:
    """The same stream, through a register that takes an item only when it is empty."""
    held = source.signature.create(path=(name,))
    item = Signal.like(source.payload, name=name, reset_less=True)
    m.d.comb += [source.ready.eq(~held.valid), held.payload.eq(item)]
    with m.If(source.ready):
        m.d.sync += [held.valid.eq(source.valid), item.eq(source.payload)]
    with m.Elif(held.ready):
        m.d.sync += held.valid.eq(0)
    return held


def piped(m: Module, source: stream.Interface, *, name: str) -> stream.Interface:
    """The same stream a cycle later, at its full rate. ``ready`` passes straight through."""
    held = source.signature.create(path=(name,))
    item = Signal.like(source.payload, name=name, reset_less=True)
    m.d.comb += [source.ready.eq(~held.valid | held.ready), held.payload.eq(item)]
    with m.If(source.ready):
        m.d.sync += [held.valid.eq(source.valid), item.eq(source.payload)]
    return held


def skid(m: Module, source: stream.Interface, *, name: str) -> stream.Interface:
    """The same stream with no delay, but ``source.ready`` is a register.

    The item that is on its way when the far end stalls waits here.
    """
    through = source.signature.create(path=(name,))
    parked = Signal(name=f"{name}_parked")
    item = Signal(len(Value.cast(source.payload)), name=name, reset_less=True)
    m.d.comb += [
        source.ready.eq(~parked),
        through.valid.eq(source.valid | parked),
        through.payload.eq(Mux(parked, item, source.payload)),
    ]
    m.d.sync += parked.eq(through.valid & ~through.ready)
    with m.If(~parked):
        m.d.sync += item.eq(source.payload)
    return through


def buffered(m: Module, source: stream.Interface, *, name: str) -> stream.Interface:
    """The same stream a cycle later, at its full rate, with no logic through it either way."""
    return piped(m, skid(m, source, name=f"{name}_skid"), name=name)


def offered_once(m: Module, source: stream.Interface, accepted: Value) -> Value:
    """High from an item's offer until ``accepted``, for work that leaves the item in its stream."""
    begun = Signal()
    m.d.sync += begun.eq((begun | (source.valid & accepted)) & ~fires(source))
    return source.valid & ~begun


def choose(index: Value, options: Sequence[ValueLike]) -> Value:
    """``options[index]`` as a tree of two-way multiplexers, which maps well to LUTs."""
    if len(options) == 1:
        return Value.cast(options[0])
    half = 1 << (len(options) - 1).bit_length() - 1
    bit = index[half.bit_length() - 1]
    return Mux(bit, choose(index, options[half:]), choose(index, options[:half]))


def pairwise(values: Sequence[T], join: Callable[[T, T], T]) -> T:
    """Joins values as a balanced tree. Synthesis would keep a chain, which is far slower."""
    half = len(values) // 2
    if not half:
        return values[0]
    return join(pairwise(values[:half], join), pairwise(values[half:], join))


class Pipeline:
    """Named values that move down a pipeline together, one stage each time it advances.

    Reading a name gives its value as it stands in the current stage, and adds whatever
    registers it takes to carry it there::

        p = Pipeline(m, advance, a=a, b=b, c=c)
        p.stage(product=p.a * p.b)
        p.stage(total=p.product + p.c)   # c is delayed by one register

    Only the value named ``valid`` is reset.
    """

    def __init__(self, m: Module, advance: Value | int, /, **inputs: Wire) -> None:
        # A module of its own keeps the registers out of whatever `If` the reader is in.
        m.submodules.pipeline = self._m = Module()
        self._advance = advance
        self._values: dict[str, tuple[Wire, int]] = {
            name: (value, 0) for name, value in inputs.items()
        }
        self.depth = 0

    def stage(self, **values: Wire) -> None:
        """Ends a stage, registering the values that it computed."""
        self.depth += 1
        for name, value in values.items():
            self._register(name, value, self.depth)

    def join(self, **values: Wire) -> None:
        """Takes in values that are already in step with the current stage."""
        self._values |= {name: (value, self.depth) for name, value in values.items()}

    def __getattr__(self, name: str) -> Any:  # A value or a view, whichever was given that name.
        value, stage = self._values[name]
        for later in range(stage + 1, self.depth + 1):
            value = self._register(name, value, later)
        return value

    def _register(self, name: str, value: Wire, stage: int) -> Wire:
        held = Signal(value.shape(), name=f"{name}_{stage}", reset_less=name != "valid")
        with self._m.If(self._advance):
            self._m.d.sync += held.eq(value)
        self._values[name] = (held, stage)
        return held
