"""Rules for the primitives that take each element by itself. They make no kernel unless full."""

from collections.abc import Callable
from functools import partial

import numpy as np
from jax.lax import Tolerance

from systolite.training.kernels import Expression

from .. import angles, floats, integers, powers
from ..alu import invert, op, power, select, word
from ..builder import Builder, Rule
from ..dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, UINT32, converted, extended, kind, narrowed
from ..graph import Equation
from ..refusals import unsupported
from ..values import Value

Function = Callable[..., Expression]
MOST_ULPS = 4
"""No float function is further from the true value, in units in the last place."""


def _op(name: str) -> Function:
    return partial(op, name)


def _unsigned(name: str) -> Function:
    return lambda a, b: integers.flipped(op(name, integers.flipped(a), integers.flipped(b)))


def _below(a: Expression, b: Expression) -> Expression:
    return op("lt", integers.flipped(a), integers.flipped(b))


ROUNDING: dict[str, dict[str, Function]] = {
    "add": {"f": _op("fadd"), "iu": _op("add"), "b": _op("or")},
    "sub": {"f": _op("fsub"), "iu": _op("sub")},
    "mul": {"f": _op("fmul"), "iu": _op("mul"), "b": _op("and")},
    "div": {"f": floats.divide, "i": integers.divide, "u": integers.unsigned_divide},
    "rem": {"f": floats.remainder, "i": integers.remainder, "u": integers.unsigned_remainder},
    "neg": {"f": floats.negative, "iu": lambda x: op("sub", 0, x)},
    "abs": {"f": floats.size, "i": integers.size},
    "not": {"iub": invert},
    "square": {"f": lambda x: op("fmul", x, x), "iu": lambda x: op("mul", x, x)},
    "shift_left": {"iu": _op("shl")},
    "sqrt": {"f": floats.sqrt},
    "rsqrt": {"f": _op("rsqrt")},
    "one_minus_square": {
        "f": floats.one_minus_square,
        "iu": lambda x: op("sub", 1, op("mul", x, x)),
    },
    "fmuladd": {
        "f": lambda x, y, z: op("fadd", op("fmul", x, y), z),
        "iu": lambda x, y, z: op("add", op("mul", x, y), z),
    },
    "cbrt": {"f": powers.cbrt},
    "exp": {"f": _op("exp")},
    "exp2": {"f": powers.exp2},
    "expm1": {"f": powers.expm1},
    "log": {"f": powers.log},
    "log2": {"f": powers.log2},
    "log1p": {"f": powers.log1p},
    "tanh": {"f": powers.tanh},
    "logistic": {"f": powers.logistic},
    "pow": {"f": powers.real_power},
    "sin": {"f": lambda x: angles.sine(angles.in_radians(x))},
    "cos": {"f": lambda x: angles.cosine(angles.in_radians(x))},
    "tan": {"f": lambda x: angles.tangent(angles.in_radians(x))},
    "sinpi": {"f": angles.sinpi},
    "cospi": {"f": angles.cospi},
}
"""By primitive, then by the operands' kinds. A result is rounded or wrapped to a narrow type."""
ROUNDING["add_any"] = ROUNDING["add"]

EXACT: dict[str, dict[str, Function]] = {
    "max": {"f": _op("fmax"), "i": _op("max"), "u": _unsigned("max"), "b": _op("or")},
    "min": {"f": _op("fmin"), "i": _op("min"), "u": _unsigned("min"), "b": _op("and")},
    "sign": {
        "f": floats.sign,
        "i": lambda x: integers.clamp(x, -1, 1),
        "u": lambda x: select(op("eq", x, 0), 0, 1),
    },
    "floor": {"f": floats.floor},
    "ceil": {"f": floats.ceil},
    "is_finite": {"f": floats.is_finite},
    "and": {"iub": _op("and")},
    "or": {"iub": _op("or")},
    "xor": {"iub": _op("xor")},
    "eq": {"f": _op("feq"), "iub": _op("eq")},
    "lt": {"f": _op("flt"), "i": _op("lt"), "ub": _below},
    "le": {
        "f": _op("fle"),
        "i": lambda a, b: invert(op("lt", b, a)),
        "ub": lambda a, b: invert(_below(b, a)),
    },
}
"""The same, for results that already fit their type."""
EXACT["ne"] = {kinds: lambda a, b, f=f: invert(f(a, b)) for kinds, f in EXACT["eq"].items()}
EXACT["gt"] = {kinds: lambda a, b, f=f: f(b, a) for kinds, f in EXACT["lt"].items()}
EXACT["ge"] = {kinds: lambda a, b, f=f: f(b, a) for kinds, f in EXACT["le"].items()}


def function_of(primitive: str, dtype: np.dtype) -> Function:
    """What a primitive of the tables does to words that hold ``dtype``."""
    by_kinds = EXACT.get(primitive) or ROUNDING[primitive]
    (found,) = (function for kinds, function in by_kinds.items() if kind(dtype) in kinds)
    return found if primitive in EXACT else lambda *words: narrowed(found(*words), dtype)


def _result(b: Builder, equation: Equation, function: Function, *operands: Value) -> Value:
    spread = (each.broadcast(equation.shape) for each in operands)
    return Value(equation.shape, equation.dtype, b.combine(function, *spread))


def convert(b: Builder, x: Value, dtype: np.dtype) -> Value:
    if x.dtype == dtype:
        return x
    return Value(x.shape, dtype, b.combine(lambda each: converted(each, x.dtype, dtype), x))


def _tabled(b: Builder, equation: Equation, *operands: Value) -> Value:
    asked = equation.params.get("accuracy")
    if isinstance(asked, Tolerance) and asked.ulps < MOST_ULPS and asked.rtol < MOST_ULPS * 2**-23:
        raise unsupported(equation, "to that tolerance", f"Allow ulps={MOST_ULPS}.")
    # An exponent may be an integer, and a product may be asked for in a wider type.
    dtype = operands[0].dtype if equation.dtype == BOOL else equation.dtype
    function = function_of(equation.primitive, dtype)
    return _result(b, equation, function, *(convert(b, each, dtype) for each in operands))


def _integer_pow(b: Builder, equation: Equation, x: Value) -> Value:
    exponent = int(equation.params["y"])

    def raised(base: Expression) -> Expression:
        if kind(x.dtype) == "f":
            return powers.integer_power(base, exponent)
        return power(base, exponent, "mul") if exponent else word(1)

    return _result(b, equation, lambda base: narrowed(raised(base), x.dtype), x)


def _polynomial(b: Builder, equation: Equation, x: Value, *coefficients: Value) -> Value:
    """By Horner's rule. The constant term comes first."""
    *lower, total = coefficients
    for each in reversed(lower):
        total = _result(b, equation, function_of("fmuladd", x.dtype), total, x, each)
    return total


def _round(b: Builder, equation: Equation, x: Value) -> Value:
    to_even = equation.params["rounding_method"].name == "TO_NEAREST_EVEN"
    return _result(b, equation, floats.nearest if to_even else floats.nearest_away, x)


def _clamp(b: Builder, equation: Equation, low: Value, x: Value, high: Value) -> Value:
    raised = _result(b, equation, function_of("max", x.dtype), x, low)
    return _result(b, equation, function_of("min", x.dtype), raised, high)


def _shift_right(name: str, b: Builder, equation: Equation, x: Value, by: Value) -> Value:
    def shifted(each: Expression, count: Expression) -> Expression:
        return narrowed(op(name, extended(each, x.dtype, signed=name == "sra"), count), x.dtype)

    return _result(b, equation, shifted, x, by)


def _clz(b: Builder, equation: Equation, x: Value) -> Value:
    def counted(each: Expression) -> Expression:
        zeros = op("clz", extended(each, x.dtype, signed=False))
        return op("sub", zeros, 32 - 8 * x.dtype.itemsize)

    return _result(b, equation, counted, x)


def _select_n(b: Builder, equation: Equation, which: Value, result: Value, *cases: Value) -> Value:
    for number, case in enumerate(cases, 1):
        chosen = which if which.dtype == BOOL else which.holding(op("eq", which.expression, number))
        result = _result(b, equation, select, chosen, case, result)
    return result


def _bitcast(b: Builder, equation: Equation, x: Value) -> Value:
    if x.dtype == equation.dtype:
        return x
    both_integers = {kind(x.dtype), kind(equation.dtype)} == {"i", "u"}
    if x.shape != equation.shape or not (x.dtype.itemsize == UINT32.itemsize or both_integers):
        raise unsupported(equation, f"from {x.dtype} to {equation.dtype}")
    return _result(b, equation, lambda each: narrowed(each, equation.dtype), x)


def _reduce_precision(b: Builder, equation: Equation, x: Value) -> Value:
    """``jax.checkpoint`` inserts these."""
    types = {(8, 23): FLOAT32, (8, 7): BFLOAT16, (5, 10): FLOAT16}
    bits = equation.params["exponent_bits"], equation.params["mantissa_bits"]
    if bits not in types:
        raise unsupported(equation, f"to {bits[0]} exponent and {bits[1]} mantissa bits")
    rounded = convert(b, convert(b, x, types[bits]), x.dtype)
    if bits[0] == 8 or x.dtype == types[bits]:
        return rounded

    def flushed(each: Expression, exact: Expression) -> Expression:
        """Fewer exponent bits leave no subnormal numbers."""
        tiny = op("flt", floats.size(exact), 2.0**-14 - 2.0**-26)
        return select(tiny, floats.signed_like(each, 0.0), each)

    return _result(b, equation, flushed, rounded, x)


RULES: dict[str, Rule] = {
    **dict.fromkeys((*ROUNDING, *EXACT), _tabled),
    "integer_pow": _integer_pow,
    "polynomial": _polynomial,
    "round": _round,
    "clamp": _clamp,
    "shift_right_logical": partial(_shift_right, "shr"),
    "shift_right_arithmetic": partial(_shift_right, "sra"),
    "clz": _clz,
    "select_n": _select_n,
    "convert_element_type": lambda b, equation, x: convert(b, x, equation.dtype),
    "bitcast_convert_type": _bitcast,
    "reduce_precision": _reduce_precision,
    **dict.fromkeys(("stop_gradient", "copy", "name", "stage"), lambda b, equation, x: x),
}
