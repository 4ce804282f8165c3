"""Elaborates a design as Amaranth does, but leaves out the components that repeat another.

The TPUv1's array has 65,536 cells, and elaborating them all takes many minutes. A component is a
*twin* of an earlier one, its *model*, when both have the same class and the same contents: every
attribute and closure, to any depth. The first twin is elaborated all the same, and compared with
the model, to catch an ``elaborate`` that draws on something else, such as a global counter. A
component that holds any signal but its own ports is never a twin.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import TypeVar

from amaranth import Value
from amaranth.lib import wiring

from ..lib.held_in_reset import HeldInReset
from .fingerprint import Fingerprint, fingerprint
from .internals import (
    DomainCollector,
    DomainLowerer,
    DomainRenamer,
    Elaboratable,
    Fragment,
    Instance,
    Module,
    ResetInserter,
    TransformedElaboratable,
)
from .ports import signal_ports

T = TypeVar("T")


@dataclass(eq=False)
class Twin:
    """The origin of an empty fragment, which stands for a component that was left out."""

    model: wiring.Component


class Held:
    """The origin of a fragment that stands for a :class:`HeldInReset` not yet applied.

    It has two subfragments: the block, and an instance whose one pin is ``when``.
    """


def elaborate(top: object) -> Fragment:
    fragment = _Elaborator().fragment(top, {})
    return fragment if type(fragment) is Fragment else _around(fragment)


def origin(fragment: Fragment, kind: type[T]) -> T | None:
    """The outermost object of that kind which the fragment was elaborated from."""
    if type(fragment) is not Fragment:  # An instance or a memory, which is a cell of its parent.
        return None
    return next((each for each in fragment.origins or () if isinstance(each, kind)), None)


def walk(fragment: Fragment) -> Iterator[Fragment]:
    yield fragment
    for child, _, _ in fragment.subfragments:
        yield from walk(child)


def parts_of(held: Fragment) -> tuple[Fragment, str, Value]:
    """The block, what its ``sync`` domain has been renamed to, and ``when``."""
    (block, _, _), (marker, _, _) = held.subfragments
    assert isinstance(marker, Instance)
    when, _ = marker.ports["when"]
    assert isinstance(when, Value)
    return block, held.domain_renames.get("sync", "sync"), when


def spell_out(fragment: Fragment) -> None:
    """Makes a twin, or a held block, what Amaranth would have made of it. Domains are resolved."""
    if origin(fragment, Held):
        block, domain, when = parts_of(fragment)
        for twin in [each for each in walk(block) if origin(each, Twin)]:
            spell_out(twin)
        whole = ResetInserter({domain: when})(block)
    else:
        whole = _elaborate_twin(fragment)
        whole.add_domains(fragment.domains.values())
        whole._propagate_domains_down()
        whole = DomainLowerer()(whole)
    vars(fragment).update(vars(whole))


@dataclass(eq=False)
class _Recipe:
    """The first component that had some contents, and what it elaborated to."""

    contents: Fingerprint
    model: wiring.Component
    fragment: Fragment
    repeats: bool | None = None
    """Whether the same contents give the same gateware. None until a second has shown it."""
    gateware: bytes = b""


_Scope = dict[bytes, _Recipe] | None
"""The recipes of a region in which a domain's name has one meaning.

There are none under a transformer that rewrites the logic, as it must see all of it.
"""


class _Elaborator:
    def __init__(self) -> None:
        self._recipes: dict[int, tuple[wiring.Component, _Recipe]] = {}

    def fragment(self, obj: object, scope: _Scope) -> Fragment:
        if scope is None or not isinstance(obj, Elaboratable):
            return Fragment.get(obj, None)
        obj._MustUse__used = True
        if type(obj) is Module:
            return self._module(obj, scope)
        if type(obj) is HeldInReset:
            return self._held(obj)
        if type(obj) is TransformedElaboratable:
            return self._transformed(obj)
        if isinstance(obj, wiring.Component):
            return self._component(obj, scope)
        return self._plain(obj, scope)

    def _plain(self, obj: Elaboratable | wiring.Component, scope: _Scope) -> Fragment:
        assert isinstance(obj, Elaboratable)
        result = obj.elaborate(None)
        if result is obj:
            raise RecursionError(f"Object {obj!r} elaborates to itself")
        fragment = self.fragment(result, scope)
        if origin(fragment, Twin) or origin(fragment, Held):
            fragment = _around(fragment)
        fragment.origins = (obj, *(fragment.origins or ()))
        return fragment

    def _module(self, module: Module, scope: _Scope) -> Fragment:
        named, anonymous = module._named_submodules, module._anon_submodules
        module._named_submodules, module._anon_submodules = {}, []
        try:
            fragment = Fragment.get(module, None)
        finally:
            module._named_submodules, module._anon_submodules = named, anonymous
        scope = {} if fragment.domains else scope
        for name, (child, where) in [*named.items(), *((None, each) for each in anonymous)]:
            fragment.add_subfragment(self.fragment(child, scope), name, src_loc=where)
        return fragment

    def _transformed(self, obj: TransformedElaboratable) -> Fragment:
        only_renamed = all(type(each) is DomainRenamer for each in obj._transforms_)
        fragment = self.fragment(obj._elaboratable_, {} if only_renamed else None)
        for transform in obj._transforms_:
            fragment = transform(fragment)
        return fragment

    def _held(self, obj: HeldInReset) -> Fragment:
        block = self.fragment(obj.block, {})
        parts = list(walk(block))
        is_simple = _domains(block).used_domains <= {"sync"} and not any(p.domains for p in parts)
        if is_simple and type(block) is Fragment:
            fragment = _around(block)
            fragment.origins = (Held(),)
            fragment.add_subfragment(Instance("held", ("i", "when", obj.when)))
            return fragment
        # A renaming further out could merge another domain with `sync`, so this cannot wait.
        for part in parts:
            for each in part.origins or ():
                self._recipes.pop(id(each), None)
            if origin(part, Twin):
                vars(part).update(vars(_elaborate_twin(part)))
        return ResetInserter(obj.when)(block)

    def _component(self, component: wiring.Component, scope: dict[bytes, _Recipe]) -> Fragment:
        contents = _contents(component)
        if contents is None:
            return self._plain(component, scope)
        recipe = scope.get(contents.digest)
        if recipe is None or not recipe.repeats:
            fragment = self._plain(component, scope)
            after = _contents(component)
            is_pure = after is not None and after.digest == contents.digest
            if recipe is None:
                recipe = _Recipe(contents, component, fragment, None if is_pure else False)
                scope[contents.digest] = recipe
            elif recipe.repeats is None:
                recipe.repeats = is_pure and self._agree(recipe, component, fragment)
            if not recipe.repeats:
                self._recipes[id(component)] = (component, recipe)
                return fragment
        self._recipes[id(component)] = (component, recipe)
        fragment = Fragment()
        fragment.origins = (component, Twin(recipe.model))
        return fragment

    def _agree(self, recipe: _Recipe, second: wiring.Component, fragment: Fragment) -> bool:
        """Whether the two are the same gateware, and have nothing in common."""
        if type(fragment) is not Fragment or _domains(fragment).defined_domains:
            return False  # A domain that is not local reaches the rest of the design.
        a = fingerprint(signal_ports(recipe.model), recipe.fragment, summary=self._summary)
        b = fingerprint(ports := signal_ports(second), fragment, summary=self._summary)
        if a is None or b is None or a.digest != b.digest:
            return False
        recipe.gateware = a.digest
        return set(map(id, a.signals)).isdisjoint(map(id, b.signals[len(ports) :]))

    def _summary(self, fragment: Fragment) -> object:
        """The same for a model as for its twins."""
        for each in fragment.origins or ():
            component, recipe = self._recipes.get(id(each), (None, None))
            if component is not None and recipe is not None and recipe.repeats:
                return (recipe.gateware, signal_ports(component), fragment.domain_renames)
        return None


def _contents(component: wiring.Component) -> Fingerprint | None:
    """Of all that ``elaborate`` is given. None if that joins the component to anything else."""
    ports = signal_ports(component)
    state = object.__getstate__(component)
    slots = state[1] if isinstance(state, tuple) else None
    closures = [
        method.__closure__
        for kind in type(component).__mro__
        for method in vars(kind).values()
        if isinstance(method, FunctionType) and method.__closure__
    ]
    attributes = {k: v for k, v in vars(component).items() if not k.startswith("_MustUse__")}
    contents = fingerprint(ports, type(component), attributes, slots, closures)
    own = {id(port.signal) for port in ports}
    if contents is None or len(own) < len(ports):
        return None
    return contents if all(id(s) in own or not len(s) for s in contents.signals) else None


def _elaborate_twin(twin: Fragment) -> Fragment:
    return DomainRenamer(twin.domain_renames)(Fragment.get(origin(twin, wiring.Component), None))


def _around(inner: Fragment) -> Fragment:
    fragment = Fragment()
    fragment.add_subfragment(inner, "inner")
    return fragment


def _domains(fragment: Fragment) -> DomainCollector:
    collector = DomainCollector()
    collector.on_fragment(fragment)
    return collector
