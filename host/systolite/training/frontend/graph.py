"""A jaxpr as one flat list of the equations that its outputs need."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

from ..kernels import Shape
from .origins import is_library, line_of

CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "checkpoint": "jaxpr",
    "call": "call_jaxpr",
    "closed_call": "call_jaxpr",
    "eval_jaxpr": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
"""The primitives that are inlined, and the parameter that holds the body of each."""


@dataclass(frozen=True, eq=False)
class Variable:
    shape: Shape
    dtype: np.dtype
    """For a random key or a token it is JAX's own object, which lowering refuses."""
    known: object = None
    """The contents of a constant or a literal."""


@dataclass(frozen=True, eq=False)
class Equation:
    primitive: str
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    params: Mapping[str, Any]
    """As JAX gives them. Each primitive has its own, and they change between releases."""
    line: str
    has_effects: bool = False

    @property
    def shape(self) -> Shape:
        return self.outputs[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.outputs[0].dtype


@dataclass(frozen=True)
class Graph:
    inputs: tuple[Variable, ...]
    equations: tuple[Equation, ...]
    outputs: tuple[Variable, ...]


def flatten(closed: core.ClosedJaxpr, caller: str) -> Graph:
    """``caller`` is the line for equations that know none of the user's."""
    inputs = tuple(_variable(each) for each in closed.jaxpr.invars)
    inliner = _Inliner()
    outputs = inliner.call(closed, inputs, caller, use_caller=False)
    return _pruned(Graph(inputs, tuple(inliner.equations), outputs))


def _variable(atom: core.Var | core.Literal, known: object = None) -> Variable:
    # A token has neither shape nor type. It is refused later, with the equation that made it.
    shape = tuple(int(size) for size in getattr(atom.aval, "shape", ()))
    dtype: Any = getattr(atom.aval, "dtype", atom.aval)
    return Variable(shape, dtype, known)


@dataclass
class _Inliner:
    equations: list[Equation] = field(default_factory=list)

    def call(
        self,
        callee: core.Jaxpr | core.ClosedJaxpr,
        arguments: Sequence[Variable],
        caller: str,
        *,
        use_caller: bool,
    ) -> tuple[Variable, ...]:
        jaxpr = callee.jaxpr if isinstance(callee, core.ClosedJaxpr) else callee
        scope = dict(zip(jaxpr.invars, arguments, strict=True))
        for name, known in zip(jaxpr.constvars, getattr(callee, "consts", ()), strict=True):
            scope[name] = _variable(name, known)

        def read(atom: core.Var | core.Literal) -> Variable:
            return _variable(atom, atom.val) if isinstance(atom, core.Literal) else scope[atom]

        for each in jaxpr.eqns:
            primitive, params = each.primitive.name, each.params
            inputs = tuple(read(atom) for atom in each.invars)
            line = caller if use_caller else line_of(each, caller)
            if primitive in CALLS:
                body = params[CALLS[primitive]]
                library = use_caller or is_library(getattr(body, "jaxpr", body))
                outputs = self.call(body, inputs, line, use_caller=library)
            elif primitive == "call_hi_primitive":
                outputs = self.call(_expanded(each), inputs, line, use_caller=True)
            else:
                outputs = tuple(_variable(name) for name in each.outvars)
                equation = Equation(primitive, inputs, outputs, params, line, bool(each.effects))
                self.equations.append(_with_body(equation) if primitive == "scan" else equation)
            scope.update(zip(each.outvars, outputs, strict=True))
        return tuple(read(atom) for atom in jaxpr.outvars)


def _expanded(equation: core.JaxprEqn) -> core.ClosedJaxpr:
    """The body of a high-level primitive, which JAX itself writes out only when it compiles."""
    expand = partial(equation.primitive.to_lojax, **equation.params)
    return jax.make_jaxpr(expand)(*(atom.aval for atom in equation.invars))


def _with_body(scan: Equation) -> Equation:
    """With the flattened body, and how many of the inputs are constants and carries."""
    params, counts = scan.params, {}
    if "ft_in" in params:  # JAX 0.12 gives a tree of the inputs, where 0.10 counts them.
        constants, carries, _ = params["ft_in"].unpack()
        counts = {"num_consts": len(constants), "num_carry": len(carries)}
    return replace(scan, params={**params, **counts, "body": flatten(params["jaxpr"], scan.line)})


def _pruned(graph: Graph) -> Graph:
    live = set(graph.outputs)
    kept = []
    for equation in reversed(graph.equations):
        if equation.has_effects or live.intersection(equation.outputs):
            live.update(equation.inputs)
            kept.append(_pruned_scan(equation, live) if equation.primitive == "scan" else equation)
    return replace(graph, equations=tuple(reversed(kept)))


def _pruned_scan(scan: Equation, live: set[Variable]) -> Equation:
    """Without the stacked outputs that nothing reads."""
    body, carries = scan.params["body"], scan.params["num_carry"]
    kept = [place for place, each in enumerate(scan.outputs) if place < carries or each in live]
    body = _pruned(replace(body, outputs=tuple(body.outputs[place] for place in kept)))
    outputs = tuple(scan.outputs[place] for place in kept)
    return replace(scan, outputs=outputs, params={**scan.params, "body": body})


def shared(graph: Graph, elementwise: Collection[str]) -> set[Variable]:
    """The variables that several kernels would compute, if they were left lazy.

    Several consumers are not enough. If elementwise chains lead from them all to one place,
    they end up in one expression, where equal parts are computed once.
    """
    ends: dict[Variable, set[object]] = {each: {"the outputs"} for each in graph.outputs}
    for equation in reversed(graph.equations):
        for each in equation.inputs:
            end: object = equation
            if equation.primitive in elementwise and each.shape == equation.shape:
                onward = ends.get(equation.outputs[0], set())
                end = next(iter(onward)) if len(onward) == 1 else equation
            ends.setdefault(each, set()).add(end)
    return {each for each, found in ends.items() if len(found) > 1}


def with_dots_ordered(graph: Graph) -> Graph:
    """Tells each dot that is only read through a transpose to lay its result out in that order.

    JAX ends the gradient of every weight matrix so.
    """
    readers: dict[Variable, list[Equation]] = {}
    for equation in graph.equations:
        for each in equation.inputs:
            readers.setdefault(each, []).append(equation)

    def ordered(dot: Equation) -> Equation:
        match readers.get(dot.outputs[0]):
            case [Equation(primitive="transpose") as transpose]:
                return replace(dot, params={**dot.params, "order": transpose.params["permutation"]})
        return dot

    equations = (ordered(e) if e.primitive == "dot_general" else e for e in graph.equations)
    return replace(graph, equations=tuple(equations))
