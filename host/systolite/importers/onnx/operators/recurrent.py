"""LSTM, GRU and RNN, written out for each step.

ONNX has no quantised form of these. They stand between a DequantizeLinear and a QuantizeLinear, and
all that is inside is float, often the weights too. So the state is held in 29 bits, float weights
in 24, and the gates are far finer than a table. A step then errs by about a millionth.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from systolite.ir import graph
from systolite.ir.formula import Term
from systolite.ir.tensors import DType

from ..floats import rows
from ..floats.expressions import Constant, Expression, Leaf, Rowwise, apply, where
from ..floats.fixed import BITS, InexactError, Reals
from ..floats.host import floats, settled
from ..floats.integers import stored
from ..floats.moves import alone, cut, joined, moved_reals, reshaped, transposed
from ..node import OnnxNode, Operand, reads
from ..values import Value
from .products import dense
from .reductions import total
from .weighted import planes

_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_STEEPNESS = {"Sigmoid": 1, "Tanh": 2}
"""Both are ``k * logistic(k * x) - (k - 1)``."""
_HALF = 15
"""Bits in the low half of a number that is too wide for the array."""

State = tuple[Expression, ...]
"""The hidden state, and for an LSTM the cell."""


def _times(node: OnnxNode, x: Expression, w: Constant) -> Expression:
    """``x @ w.T``."""
    if isinstance(x, Constant):
        return Constant(x.reals @ w.reals.T)
    leaf = settled(node, x)
    if leaf.dtype == DType.FLOAT32:
        products = alone(node, leaf, reshaped, (*x.shape[:-1], 1, x.shape[-1])) * w
        sums = total(node, products, (len(x.shape),))
        return alone(node, sums, reshaped, (*x.shape[:-1], w.shape[0]))
    weights, tensor = planes(w, 0), leaf.value.tensor
    if leaf.dtype in (DType.INT8, DType.INT16):
        return dense(node, leaf.value, weights)
    top = max(abs(end - tensor.zero_point) for end in leaf.bounds or DType.INT32.limits)
    bits, term = max(top.bit_length() - _HALF, 0), Term.centred(tensor)

    def half(part: Term, unit: float) -> Value:
        y = node.tensor(tensor.shape, dtype=DType.INT16, scale=tensor.scale * unit)
        return replace(leaf.value, tensor=node.formula(part, y))

    high = dense(node, half(term >> bits, 2**bits), weights)
    spare = max(bits - _HALF, 0)
    low = half((term & (1 << bits) - 1) >> spare, 2**spare)
    return high + dense(node, low, weights[-1:])  # The low half times lower planes is under 2**-22.


def _part(node: OnnxNode, x: Expression, axis: int, part: slice) -> Expression:
    if isinstance(x, Constant):
        index = (*[slice(None)] * axis, part)
        scales = None if x.scales is None else np.broadcast_to(x.scales, x.shape)[index]
        return Constant(x.values[index], scales)
    return alone(node, x, cut, {axis: part})


def _item(node: OnnxNode, x: Expression, axis: int, n: int) -> Expression:
    one, shape = _part(node, x, axis, slice(n, n + 1)), (*x.shape[:axis], *x.shape[axis + 1 :])
    if isinstance(one, Constant):
        scales = None if one.scales is None else one.scales.reshape(shape)
        return Constant(one.values.reshape(shape), scales)
    return alone(node, one, reshaped, shape)


def _stacked(node: OnnxNode, items: Sequence[Expression], axis: int) -> Expression:
    shape = (*items[0].shape[:axis], 1, *items[0].shape[axis:])
    return moved_reals(
        node, items, lambda values: joined(node, [reshaped(node, x, shape) for x in values], axis)
    )


@dataclass(frozen=True, kw_only=True)
class _Cell:
    """One direction's step. ``given`` is what the input adds to each gate."""

    node: OnnxNode
    recurrent: Constant
    bias: Reals
    """That of the recurrent weights."""
    peepholes: Reals | None
    steepness: list[int]
    clip: float | None

    @property
    def size(self) -> int:
        return self.recurrent.shape[1]

    def gate(self, x: Expression, first: int, count: int = 1) -> Expression:
        return _part(self.node, x, 1, slice(first * self.size, (first + count) * self.size))

    def activated(self, x: Expression, *functions: int, clips: bool = True) -> Expression:
        """Each gate by the activation of that number."""
        k = np.repeat([self.steepness[n] for n in functions], self.size).astype(float)
        k = k[:1] if len(set(k)) == 1 else k
        x = x.clip(-self.clip, self.clip) if self.clip and clips else x
        shares = Rowwise(x * k, (), rows.logistic, lambda v: 1 / (apply("exp", -Leaf(v)) + 1))
        return self.held(shares * k - (k - 1))

    def held(self, x: Expression) -> Expression:
        """Bounds on the error would grow with every step, though a recurrence forgets."""
        return x if isinstance(x, Constant) else replace(settled(self.node, x), error=0)

    def lstm(self, given: Expression, state: State) -> State:
        hidden, cell = state
        sums = given + _times(self.node, hidden, self.recurrent) + self.bias
        if self.peepholes is None:
            gates = self.activated(sums, 0, 0, 0, 1)
            admit, show, keep, new = (self.gate(gates, n) for n in range(4))
        else:
            sums, (first, _, second) = self.held(sums), self.peepholes.reshape(3, -1)
            admit = self.activated(self.gate(sums, 0) + cell * first, 0)
            keep = self.activated(self.gate(sums, 2) + cell * second, 0)
            new, show = self.activated(self.gate(sums, 3), 1), self.gate(sums, 1)
        keep = 1 - admit if self.node.attribute("input_forget", 0) else keep
        cell = self.held(keep * cell + admit * new)
        if self.peepholes is not None:
            show = self.activated(show + cell * self.peepholes.reshape(3, -1)[1], 0)
        return show * self.activated(cell, 2, clips=False), cell

    def gru(self, given: Expression, state: State) -> State:
        [hidden], node, split = state, self.node, 2 * self.size
        first, last = (
            _part(node, self.recurrent, 0, s) for s in (slice(split), slice(split, None))
        )
        assert isinstance(first, Constant)
        assert isinstance(last, Constant)
        sums = self.gate(given, 0, 2) + _times(node, hidden, first) + self.bias[:split]
        gates = self.activated(sums, 0, 0)
        update, reset = self.gate(gates, 0), self.gate(gates, 1)
        if node.attribute("linear_before_reset", 0):
            past = reset * (_times(node, hidden, last) + self.bias[split:])
        else:
            past = _times(node, reset * hidden, last) + self.bias[split:]
        new = self.activated(self.gate(given, 2) + past, 1)
        reach = max(_reach(hidden), 1)  # A blend is no larger than its ends.
        return ((new + update * (hidden - new)).clip(-reach, reach),)

    def rnn(self, given: Expression, state: State) -> State:
        return (self.activated(given + _times(self.node, state[0], self.recurrent) + self.bias, 0),)


def _reach(x: Expression) -> float:
    if isinstance(x, Constant):
        return float(np.abs(x.reals).max())
    if not isinstance(x, Leaf) or x.dtype == DType.FLOAT32:
        return np.inf
    tensor = x.value.tensor
    return max(abs(end - tensor.zero_point) for end in x.bounds or x.dtype.limits) * tensor.scale


def _from_the_host(node: OnnxNode, given: Expression, cell: _Cell, state: State) -> Expression:
    """A float input's share of the gates in integers, as it saturates them beyond some size."""
    with contextlib.suppress(InexactError):
        return stored(node, given)
    sizes = np.abs(cell.recurrent.reals).sum(axis=1) * max(_reach(state[0]), 1) + np.abs(cell.bias)
    if cell.peepholes is not None or not np.isfinite(limit := sizes.max() + rows.UNDERFLOW):
        return Leaf(floats(node, given))
    unit = 2.0 ** (int(limit).bit_length() - BITS)
    value = floats(node, given.clip(-limit, limit) / unit)
    y = node.tensor(value.tensor.shape, dtype=DType.INT32, scale=unit)
    value = replace(value, tensor=node.prepare(graph.Cast(**node.fields(y, value.tensor))))
    return Leaf(value, (-(2**BITS), 2**BITS))


def _weights(node: OnnxNode, position: int, direction: int) -> Constant:
    if not isinstance(w := _item(node, node.real(position), 0, direction), Constant):
        node.refuse(f"needs its input {position} to be a constant")
    return w


def _direction(
    node: OnnxNode, x: Expression, number: int, backwards: bool, names: Sequence[str]
) -> tuple[Expression, State]:
    """Every step's hidden state, and the last state."""
    (steps, items, _), recurrent = x.shape, _weights(node, 2, number)
    has_peepholes, gates = node.has_operand(7), recurrent.shape[0]
    bias = _weights(node, 3, number).reals if node.has_operand(3) else np.zeros(2 * gates)
    cell = _Cell(
        node=node,
        recurrent=recurrent,
        bias=bias[gates:],
        peepholes=_weights(node, 7, number).reals if has_peepholes else None,
        steepness=[_STEEPNESS[name] for name in names],
        clip=node.attribute("clip"),
    )
    node.attribute("hidden_size", cell.size, among=[cell.size])
    state = tuple(
        cell.held(_item(node, node.real(position), node.attribute("layout", 0), number))
        if node.has_operand(position)
        else Constant(np.zeros((items, cell.size)))
        for position in ((5, 6) if node.op == "LSTM" else (5,))
    )
    given = _times(node, x, _weights(node, 1, number)) + bias[:gates]
    given = _from_the_host(node, given, cell, state)
    step: Callable[[Expression, State], State] = getattr(cell, node.op.lower())
    lengths = node.real(4, steps)
    if isinstance(lengths, Constant):
        lengths = Constant(lengths.reals.reshape(-1, 1))
    else:
        lengths = alone(node, lengths, reshaped, (items, 1))
    made = {}
    for time in range(steps)[:: -1 if backwards else 1]:
        new, is_live = step(_item(node, given, 0, time), state), lengths > time
        if not (isinstance(is_live, Constant) and is_live.values.all()):
            new = tuple(where(is_live, *pair) for pair in zip(new, state, strict=True))
            state = tuple(map(cell.held, new))
            made[time] = cell.held(where(is_live, state[0], 0.0))
        else:
            state = tuple(map(cell.held, new))
            made[time] = state[0]
    return _stacked(node, [made[time] for time in range(steps)], 0), state


@reads(*_DEFAULTS, makes=(graph.Dense, graph.Formula))
def _recurrence(node: OnnxNode) -> list[Operand]:
    """With float or quantised weights, and with Sigmoid and Tanh as the activations."""
    kind = node.attribute("direction", "forward", among=["forward", "reverse", "bidirectional"])
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[kind]
    count = len(_DEFAULTS[node.op])
    names = [name.decode() for name in node.attribute("activations", [])]
    names = names or _DEFAULTS[node.op] * len(backwards)
    if not _STEEPNESS.keys() >= set(names) or len(names) < count * len(backwards):
        node.refuse(f"has activations {names}", f"Use only {' and '.join(_STEEPNESS)}.")
    x, batch_first = node.real(0), node.attribute("layout", 0, among=[0, 1])
    x = alone(node, x, transposed, (1, 0, 2)) if batch_first else x
    sequences, states = zip(
        *(
            _direction(node, x, n, each, names[n * count : (n + 1) * count])
            for n, each in enumerate(backwards)
        ),
        strict=True,
    )
    y = _stacked(node, sequences, 1)
    y = alone(node, y, transposed, (2, 0, 1, 3)) if batch_first else y
    return [y, *(_stacked(node, each, batch_first) for each in zip(*states, strict=True))]
