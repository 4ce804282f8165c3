"""Functions of one value, each spelt out in a few that the host also has."""

import functools
import math
from collections.abc import Callable

from systolite.ir import graph
from systolite.ir.formula import Term

from ..floats.expressions import Expression, apply, where
from ..node import OnnxNode, Operand, reads
from .conversions import integers, numbers
from .reductions import exponential

exp, log, sqrt, tanh = (functools.partial(apply, name) for name in ("exp", "log", "sqrt", "tanh"))


def _logistic(x: Expression) -> Expression:
    return 1 / (exp(-x) + 1)


def _softplus(x: Expression) -> Expression:
    return x.maximum(0) + log(exp(-abs(x)) + 1)


def _sign(x: Expression) -> Expression:
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def _elu(x: Expression, alpha: float, width: float = 1) -> Expression:
    return x.maximum(0) + (exp(x.minimum(0) / width) - 1) * alpha


def _gelu(x: Expression, approximate: str) -> Expression:
    if approximate == "tanh":
        return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def _shrink(x: Expression, lambd: float, bias: float) -> Expression:
    return where(x < -lambd, x + bias, where(x > lambd, x - bias, 0.0))


_FUNCTIONS: dict[str, tuple[Callable[..., Expression], dict[str, float | str]]] = {
    "Abs": (Expression.__abs__, {}),
    "Acos": (lambda x: apply("arctan2", sqrt((1 - x) * (x + 1)), x), {}),
    "Acosh": (lambda x: log(x + sqrt(x - 1) * sqrt(x + 1)), {}),
    "Asin": (lambda x: apply("arctan2", x, sqrt((1 - x) * (x + 1))), {}),
    "Asinh": (lambda x: _sign(x) * log(abs(x) + sqrt(x * x + 1)), {}),
    "Atan": (lambda x: apply("arctan2", x, 1.0), {}),
    "Atanh": (lambda x: log((x + 1) / (1 - x)) * 0.5, {}),
    "Ceil": (functools.partial(apply, "ceil"), {}),
    "Celu": (lambda x, alpha: _elu(x, alpha, alpha), {"alpha": 1}),
    "Cos": (functools.partial(apply, "cos"), {}),
    "Cosh": (lambda x: (exp(x) + exp(-x)) * 0.5, {}),
    "Elu": (_elu, {"alpha": 1}),
    "Erf": (functools.partial(apply, "erf"), {}),
    "Exp": (exp, {}),
    "Floor": (functools.partial(apply, "floor"), {}),
    "Gelu": (_gelu, {"approximate": "none"}),
    "HardSigmoid": (lambda x, a, b: (x * a + b).clip(0, 1), {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": (lambda x: x * (x * (1 / 6) + 0.5).clip(0, 1), {}),
    "LeakyRelu": (lambda x, alpha: x.maximum(0) + x.minimum(0) * alpha, {"alpha": 0.01}),
    "Log": (log, {}),
    "Mish": (lambda x: x * tanh(_softplus(x)), {}),
    "Neg": (Expression.__neg__, {}),
    "Reciprocal": (lambda x: 1 / x, {}),
    "Relu": (lambda x: x.maximum(0), {}),
    "Round": (functools.partial(apply, "rint"), {}),
    "Selu": (lambda x, a, g: _elu(x, a) * g, {"alpha": 1.6732632423543772, "gamma": 1.0507009873}),
    "Shrink": (_shrink, {"lambd": 0.5, "bias": 0.0}),
    "Sigmoid": (_logistic, {}),
    "Sign": (_sign, {}),
    "Sin": (functools.partial(apply, "sin"), {}),
    "Sinh": (lambda x: (exp(x) - exp(-x)) * 0.5, {}),
    "Softplus": (_softplus, {}),
    "Softsign": (lambda x: x / (abs(x) + 1), {}),
    "Sqrt": (sqrt, {}),
    "Swish": (lambda x, alpha: x * _logistic(x * alpha), {"alpha": 1}),
    "Tan": (lambda x: apply("sin", x) / apply("cos", x), {}),
    "Tanh": (tanh, {}),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0.0), {"alpha": 1}),
}
"""Each with its attributes, and their defaults."""
_ON_INTEGERS: dict[str, Callable[[Term], Term]] = {
    "Abs": Term.__abs__,
    "Neg": Term.__neg__,
    "Relu": lambda x: x.maximum(0),
    "Sign": lambda x: x.clip(-1, 1),
}


@reads(*_FUNCTIONS, makes=(graph.Lookup, graph.Formula))
def _function(node: OnnxNode) -> Operand:
    """A table for 8 bits, and broken lines for 16. Relu is fused into the layer before."""
    if node.is_plain(0) and node.op in _ON_INTEGERS:
        x = node.plain(0)
        return integers(node, _ON_INTEGERS[node.op](numbers(x)), x, x.tensor.model_dtype)
    if node.op == "Exp":
        return exponential(node, node.real(0))
    function, defaults = _FUNCTIONS[node.op]
    return function(node.real(0), *(node.attribute(*pair) for pair in defaults.items()))


@reads("PRelu", makes=(graph.Formula,))
def _parametric_relu(node: OnnxNode) -> Expression:
    x = node.real(0)
    return x.maximum(0) + x.minimum(0) * node.real(1)
