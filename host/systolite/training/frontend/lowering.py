"""Takes each equation to its rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePath

import numpy as np
from jax.extend import core

from .. import kernels, words
from .alu import ZERO
from .builder import Builder, Rule
from .graph import CALLS, Equation, Graph, Variable, flatten, shared, with_dots_ordered
from .origins import calling_line
from .refusals import unsupported
from .rules import (
    collectives,
    elementwise,
    indexing,
    loops,
    products,
    reductions,
    shapes,
    stores,
    windows,
)
from .values import Value

_RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **shapes.RULES,
    **reductions.RULES,
    **products.RULES,
    **windows.RULES,
    **indexing.RULES,
    **collectives.RULES,
}
PRIMITIVES = frozenset((*_RULES, *CALLS, "scan"))
"""The names of those that can be lowered."""


@dataclass(frozen=True)
class Lowered:
    function: kernels.Function
    """Its externals are dense, and are the inputs, then the constants, then the outputs."""
    constants: list[np.ndarray]


def lower(closed_jaxpr: core.ClosedJaxpr, lanes: int, cores: int = 1) -> Lowered:
    """Kernels that never write an input or a constant, and write the whole of every output."""
    graph = flatten(closed_jaxpr, calling_line())
    lowering = _Lowering(Builder(lanes, cores))
    given = zip(
        graph.inputs, closed_jaxpr.jaxpr.debug_info.safe_arg_names(len(graph.inputs)), strict=True
    )
    inputs = [_external(each, f"the argument {name}".strip()) for each, name in given]
    results = lowering.run(graph, inputs)
    outputs = [_external(each, f"output {n}") for n, each in enumerate(graph.outputs)]

    names = {each: _name(equation) for equation in graph.equations for each in equation.outputs}
    found = zip(outputs, results, (names.get(each, "copy") for each in graph.outputs), strict=True)
    stores.write_together(lowering.builder, [stores.Store(*each) for each in found])
    steps = stores.without_last_copies(stores.without_dead_kernels(lowering.builder.steps))

    constants = lowering.constants.values()
    externals = (*inputs, *(value for _, value in constants), *outputs)
    function = kernels.Function(steps=steps, externals=tuple(x.view.buffer for x in externals))
    return Lowered(function, [array for array, _ in constants])


def _external(variable: Variable, thing: str) -> Value:
    dtype = words.checked(variable.dtype, thing)
    return Value(variable.shape, dtype, kernels.external(variable.shape))


def _name(equation: Equation) -> str:
    return f"{equation.primitive} {PurePath(equation.line).name}"


class _Lowering:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.constants: dict[int, tuple[np.ndarray, Value]] = {}
        """By the identity of the object that the jaxpr holds."""
        self._rules = _RULES | {"scan": partial(loops.scan, self.run)}

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        graph = with_dots_ordered(graph)
        reused = shared(graph, elementwise.RULES)
        multiplied = {x for e in graph.equations if e.primitive == "dot_general" for x in e.inputs}
        values = dict(zip(graph.inputs, inputs, strict=True))

        def read(variable: Variable) -> Value:
            value = values.get(variable) or self._constant(variable)
            return value if value.size else value.holding(ZERO)

        for equation in graph.equations:
            if equation.primitive not in self._rules:
                raise unsupported(equation)
            for each in (*equation.inputs, *equation.outputs):
                words.checked(each.dtype, f"{equation.line}: an array of `{equation.primitive}`")
            results = self._apply(equation, [read(each) for each in equation.inputs])
            for each, value in zip(equation.outputs, results, strict=True):
                assert (value.shape, value.dtype) == (each.shape, each.dtype), equation.primitive
                # A dot will store its operand in any case, so its other consumers may as well gain.
                keep = self.builder.stored if each in multiplied else self.builder.reusable
                values[each] = keep(value) if each in reused and value.size else value
        return [read(each) for each in graph.outputs]

    def _apply(self, equation: Equation, operands: list[Value]) -> Sequence[Value]:
        if not equation.has_effects and not any(math.prod(x.shape) for x in equation.outputs):
            return [Value(each.shape, each.dtype, ZERO) for each in equation.outputs]
        self.builder.name = _name(equation)
        results = self._rules[equation.primitive](self.builder, equation, *operands)
        return [results] if isinstance(results, Value) else results

    def _constant(self, variable: Variable) -> Value:
        dtype = words.checked(variable.dtype, "a constant")
        array = np.asarray(variable.known).astype(dtype)
        if not variable.shape:
            return Value((), dtype, kernels.Constant(int(words.to_words(array))))
        made = array, _external(variable, "a constant")
        return self.constants.setdefault(id(variable.known), made)[1]
