"""Finds the components that can be converted by themselves.

Such a component is a *block*. Nothing crosses its edge but the ports of its signature, each in its
declared direction, and the clocks and resets that it is given.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from amaranth import Signal, Value
from amaranth.hdl import IOValue
from amaranth.lib import wiring

from .elaboration import Held, Twin, origin, parts_of, spell_out, walk
from .internals import (
    ClockDomain,
    DomainCollector,
    Fragment,
    Instance,
    IOBufferInstance,
    LHSMaskCollector,
    MemoryInstance,
)
from .ports import Port, signal_ports


@dataclass
class Block:
    component: wiring.Component
    ports: list[Port]
    clocks: list[Port]
    model: Fragment | None
    """For a twin, the block that it repeats."""


def find_blocks(root: Fragment, ports: list[Port]) -> dict[Fragment, Block]:
    """Every twin and held block that is left in the tree afterwards is among them."""
    while True:
        survey = _Survey(root, ports)
        if not survey.misfits:
            return survey.blocks
        for fragment in reversed(survey.misfits):
            spell_out(fragment)


def clock_ports(domains: Iterable[ClockDomain]) -> list[Port]:
    """``clk`` and ``rst`` for ``sync``, then ``NAME_clk`` and ``NAME_rst`` for each other."""
    return [
        Port(name if domain.name == "sync" else f"{domain.name}_{name}", signal, True)
        for domain in sorted(domains, key=lambda each: (each.name != "sync", each.name))
        for name, signal in (("clk", domain.clk), ("rst", domain.rst))
        if signal is not None
    ]


def driven_by(fragment: Fragment) -> set[int]:
    """The ``id`` of each signal that the fragment itself drives any bit of."""
    targets = LHSMaskCollector()
    for statements in fragment.statements.values():
        targets.visit_stmt(statements)
    outputs = []
    if isinstance(fragment, Instance):
        outputs = [value for value, kind in fragment.ports.values() if kind == "o"]
    elif isinstance(fragment, MemoryInstance):
        outputs = [port._data for port in fragment._read_ports]
    elif isinstance(fragment, IOBufferInstance):
        outputs = [fragment.i]
    for value in outputs:
        if isinstance(value, Value):
            targets.visit_value(value, ~0)
    return {id(signal) for signal in targets.lhs if len(signal)}


@dataclass
class _Use:
    """What a fragment and all below it do with signals, which go by their ``id``."""

    touched: Counter[int] = field(default_factory=Counter)
    """How many of the fragments read or drive each one, or are clocked or reset by it."""
    driven: Counter[int] = field(default_factory=Counter)
    in_logic: set[int] = field(default_factory=set)
    """Those that appear in an expression."""
    has_pads: bool = False


class _Signals(DomainCollector):
    """The signals in one fragment's own expressions, and the domains of its own registers."""

    def __init__(self, fragment: Fragment) -> None:
        super().__init__()
        self.found: set[int] = set()
        super().on_fragment(fragment)

    def on_fragment(self, fragment: Fragment) -> None:
        pass

    def on_Signal(self, value: Signal) -> None:
        if len(value):
            self.found.add(id(value))


class _Survey:
    def __init__(self, root: Fragment, ports: list[Port]) -> None:
        self.blocks: dict[Fragment, Block] = {}
        self.misfits: list[Fragment] = []
        """Twins and held blocks that cannot stay as they are."""
        self._uses: dict[Fragment, _Use] = {}
        self._ports: dict[Fragment, list[Port]] = {}
        self._fragments: dict[int, Fragment] = {}
        self._all = self._count(root)
        self._all.touched.update(id(port.signal) for port in ports)
        self._all.driven.update(id(port.signal) for port in ports if port.is_input)
        self._judge(root)

    def _count(self, fragment: Fragment) -> _Use:
        in_logic, driven = _Signals(fragment).found, driven_by(fragment)
        touched = in_logic | {id(port.signal) for port in clock_ports(_clocking(fragment))}
        if (component := origin(fragment, wiring.Component)) is not None:
            self._ports[fragment] = ports = signal_ports(component)
            self._fragments.update({id(each): fragment for each in fragment.origins or ()})
            touched |= {id(port.signal) for port in ports}
            driven |= {id(port.signal) for port in ports if not port.is_input}
        if (model := self._model(fragment)) is not None:
            touched |= {id(port.signal) for port in self._clocks(model, fragment)}
        use = _Use(Counter(touched), Counter(driven), in_logic, _has_pads(fragment))
        for child, _, _ in fragment.subfragments:
            below = self._count(child)
            use.touched.update(below.touched)
            use.driven.update(below.driven)
            use.in_logic |= below.in_logic
            use.has_pads |= below.has_pads
        self._uses[fragment] = use
        return use

    def _model(self, fragment: Fragment) -> Fragment | None:
        twin = origin(fragment, Twin)
        return self._fragments.get(id(twin.model)) if twin else None

    def _clocks(self, fragment: Fragment, parent: Fragment) -> list[Port]:
        touched = self._uses[fragment].touched
        domains = parent.domains.values()
        return clock_ports(d for d in domains if id(d.clk) in touched or id(d.rst) in touched)

    def _judge(self, parent: Fragment) -> None:
        for fragment, _, _ in parent.subfragments:
            if block := self._block(fragment, parent):
                self.blocks[fragment] = block
            elif origin(fragment, Twin):
                self.misfits.append(fragment)
            before = len(self.misfits)
            self._judge(fragment)
            if origin(fragment, Held) and not self._can_join_reset(fragment):
                self.misfits.insert(before, fragment)

    def _block(self, fragment: Fragment, parent: Fragment) -> Block | None:
        component, use = origin(fragment, wiring.Component), self._uses[fragment]
        if component is None or use.has_pads:
            return None
        block = Block(
            component, self._ports[fragment], self._clocks(fragment, parent), self._model(fragment)
        )
        ports = block.ports + block.clocks
        edge = {id(port.signal): port for port in ports}
        if len(edge) < len(ports) or len({port.name for port in ports}) < len(ports):
            return None
        for signal, port in edge.items():
            if use.driven[signal] != (0 if port.is_input else self._all.driven[signal]):
                return None
        if any(n < self._all.touched[s] and s not in edge for s, n in use.touched.items()):
            return None
        if (twin := origin(fragment, Twin)) and not self._repeats(fragment, twin.model):
            return None
        return block

    def _repeats(self, twin: Fragment, component: wiring.Component) -> bool:
        model = self._model(twin)
        return (
            model in self.blocks
            and self.blocks[model].component is component
            and dict(model.domains) == dict(twin.domains)
            and model.domain_renames == twin.domain_renames
        )

    def _can_join_reset(self, held: Fragment) -> bool:
        """Whether a second reset at the block's ``rst`` pin does just what a ResetInserter does."""
        block, name, when = parts_of(held)
        if block not in self.blocks or len(when) != 1:
            return False
        domain = held.domains.get(name)
        if domain is None:
            return True
        return (
            domain.rst is not None
            and not domain.async_reset
            and id(domain.rst) not in self._uses[block].in_logic
            and all(each is domain for part in walk(block) for each in _clocking(part))
        )


def _clocking(fragment: Fragment) -> list[ClockDomain]:
    names = set(fragment.statements)
    if isinstance(fragment, MemoryInstance):
        names = {port._domain for port in (*fragment._read_ports, *fragment._write_ports)}
    return [fragment.domains[name] for name in names - {"comb"}]


def _has_pads(fragment: Fragment) -> bool:
    if isinstance(fragment, Instance):
        return any(isinstance(value, IOValue) for value, _ in fragment.ports.values())
    return isinstance(fragment, IOBufferInstance)
