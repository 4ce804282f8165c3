"""The LSTM, unrolled into dense layers and formulas.

One dense layer multiplies the whole sequence. Each step then has one for the hidden state, a
formula for all the gates, one for the cell and one for the next hidden state::

    cell   = forget * cell + input * candidate
    hidden = output * tanh(cell)

The two runtimes round differently at nearly every point, and only LiteRT has the variants.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tflite.ActivationFunctionType import ActivationFunctionType

from systolite.importers import recipes
from systolite.importers.formulas.s_curves import gates16, tanh16
from systolite.ir import graph
from systolite.ir.formula import Rounding, Term
from systolite.ir.tensors import DType, Tensor

from ..formulas import litert_curves
from ..formulas.lstm_norm import layer_normalised
from ..micro_limits import is_lstm_variant
from ..node import QUANTISE_AGAIN, TfliteNode, reads
from ..tensors import Operand
from .state import state_of
from .weights import of_64_bits

_INPUT, _FORGET, _CANDIDATE, _OUTPUT = range(4)
"""The gates, in the order of their operands."""
_INPUT_WEIGHTS, _STATE_WEIGHTS, _BIASES, _NORMS = 1, 5, 12, 20
"""Places among the operands. Each starts a run with one for each gate."""
_PEEPHOLES = {_INPUT: 9, _FORGET: 10, _OUTPUT: 11}
_PROJECTION, _HIDDEN, _CELL = 16, 18, 19
_GATE_INPUT_BITS, _GATE_BITS = 12, 15
"""After the point, before a gate's curve and after it."""
_MOST_STEPS = 1024
_WORDS = DType.INT16.limits
_PLAIN = "Use a plain LSTM."


@reads(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    inputs=24,
    options="UnidirectionalSequenceLSTMOptions",
    ignores=("AsymmetricQuantizeInputs", "ProjClip"),
    makes=(graph.Dense, graph.Formula),
)
def _lstm(node: TfliteNode) -> Iterator[graph.Layer]:
    """In int8 also with coupled gates, peepholes, a projection and layer normalisation."""
    x = node.input()
    node.require_type(x, *recipes.QUANTISED)
    if node.options["FusedActivationFunction"] != ActivationFunctionType.TANH:
        node.refuse("has an activation other than TANH", _PLAIN)
    has_litert_form = x.dtype == DType.INT8 and node.operator.intermediates.size == 5
    if is_lstm_variant(node.operator) and not has_litert_form:
        cause = "has coupled gates, a peephole, a projection or normalisation"
        node.refuse(f"{cause}, which need int8 and the five intermediate tensors", _PLAIN)
    lstm = (_LitertLstm if node.scope.litert and has_litert_form else _Lstm)(node, x)
    history, cell = [lstm.hidden], lstm.cell
    for step in range(lstm.steps):
        hidden, cell = lstm.step(step, history[-1], cell)
        history.append(hidden)
    yield recipes.view(node.fields(lstm.cell, cell), lambda last: last)
    yield recipes.view(node.fields(lstm.hidden, history[-1]), lambda last: last)
    sequence = recipes.concatenate(node.layer_fields(*history[1:]), lstm.time, [1] * lstm.steps)
    # LiteRT counts the peepholes by the projection's outputs, and not by the cells.
    is_miscounted = node.has_operand(_PEEPHOLES[_OUTPUT]) and lstm.hidden.size != lstm.cell.size
    yield replace(sequence, disputed=is_miscounted)


class _Lstm:
    """As tflite-micro has it."""

    def __init__(self, node: TfliteNode, x: Tensor) -> None:
        self.node, self.time = node, 0 if node.options["TimeMajor"] else 1
        self.hidden = state_of(node, node.operand(_HIDDEN, "hidden state"), x.dtype)
        self.cell = state_of(node, node.operand(_CELL, "cell state"), DType.INT16)
        if len(x.shape) != 3:
            node.refuse(f"has an input of shape {x.shape}, where three axes are needed")
        self.steps, self.items = x.shape[self.time], x.shape[1 - self.time]
        if self.steps > _MOST_STEPS:
            way_out = "Give it fewer at a time. Its state carries over to the next sample."
            node.refuse(f"has {self.steps:,} steps, and the limit is {_MOST_STEPS:,}", way_out)
        self.units, width = (state.size // self.items for state in (self.cell, self.hidden))
        node.require_output_shape((*x.shape[:2], width))
        if (self.cell.size, self.hidden.size) != (self.items * self.units, self.items * width) or (
            width != self.units and not node.has_operand(_PROJECTION)
        ):
            node.refuse(f"has states of shapes {self.hidden.shape} and {self.cell.shape}")
        if not 2**-20 <= self.cell.scale <= 1:
            node.refuse(f"has cell scale {self.cell.scale:g}", QUANTISE_AGAIN)
        self.cell_bits = -round(math.log2(self.cell.scale))
        largest = node.options["CellClip"] / self.cell.scale
        most = int(min(largest, _WORDS[1])) if largest > 0 else None
        self.cell_limits = _WORDS if most is None else (-most, most)

        self.gates = list(range(_INPUT if node.has_operand(_INPUT_WEIGHTS) else _FORGET, 4))
        bias = np.concatenate([self._bias(gate, x) for gate in self.gates])
        self._from_input = node.prepare(self._products(x, _INPUT_WEIGHTS, x.shape[:2], bias))
        self._recurrent = self._products(self.hidden, _STATE_WEIGHTS, [self.items], bias * 0)

    def step(self, step: int, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Emits one step's layers, and gives the next hidden state and cell."""
        from_state = replace(self._recurrent.output)
        self.node.prepare(replace(self._recurrent, inputs=(hidden,), output=from_state))
        if self._from_input.dtype == DType.INT32:  # Here a host can do it along with the gates.
            self._from_input = self._stored(Term.of(self._from_input).clip(*_WORDS))
        return self._update(step, from_state, cell)

    def _update(self, step: int, from_state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        from_input, recurrent = self._terms(step, from_state, self.gates)
        sums = (recurrent.clip(*_WORDS) + from_input).clip(*_WORDS)
        gates = self._stored(gates16(sums, self._are_tanh(self.gates)))
        admit, forget, candidate, emit = (self._gate(gates, n) for n in range(4))
        kept = self._product(forget, self._gate(cell), 2**-_GATE_BITS)
        admitted = self._product(admit, candidate, 4**-_GATE_BITS / cell.scale)
        if self.cell_bits >= _GATE_BITS:
            admitted = admitted.clip(*_WORDS)
        cell = self._stored((admitted + kept).clip(*self.cell_limits), self.cell)
        left = _GATE_INPUT_BITS - self.cell_bits
        squashed = tanh16(self._gate(cell), 3 << max(left, 0), max(-left, 0))
        return self._output(squashed, emit, 4**-_GATE_BITS / self.hidden.scale, self.hidden), cell

    def _bias(self, gate: int, x: Tensor) -> NDArray[np.signedinteger]:
        return self.node.bias(self.units, _BIASES + gate, wide=x.dtype == DType.INT16)

    def _factors(self, gate: int, source: Tensor, scales: NDArray[np.float64]) -> NDArray:
        """From a gate's products to its sums."""
        return source.scale * scales * 2**_GATE_INPUT_BITS

    def _weights(
        self, position: int, *shape: int, dtype: str = DType.INT8
    ) -> tuple[NDArray, NDArray]:
        operand = self.node.operand(position, "weight tensor")
        weights, scales = operand.as_weights(axes=len(shape), channel_axis=0, dtype=dtype)
        if weights.shape != shape:
            operand.refuse(f"has shape {weights.shape}, where {shape} is needed")
        return weights, np.broadcast_to(scales, shape[0])

    def _products(self, x: Tensor, first: int, rows: Sequence[int], bias: NDArray) -> graph.Dense:
        """Of all the gates. Those of int8 stay in 32 bits, which any core can make."""
        depth = x.size // math.prod(rows)
        parts = {gate: self._weights(first + gate, self.units, depth) for gate in self.gates}
        factors = np.hstack([self._factors(gate, x, each[1]) for gate, each in parts.items()])
        is_long = x.dtype == DType.INT16
        scale = of_64_bits(self.node, factors) if is_long else self.node.scale(factors)
        dtype = DType.INT16 if is_long else DType.INT32
        sums = self.node.tensor((*rows, len(self.gates), self.units), dtype=dtype)
        weights = np.concatenate([weights for weights, _ in parts.values()]).T
        return graph.Dense(weights=weights, bias=bias, scale=scale, **self.node.fields(sums, x))

    def _terms(self, step: int, from_state: Tensor, gates: Sequence[int]) -> tuple[Term, Term]:
        """Some gates' products of the input and of the hidden state, by item, gate and unit."""
        some = slice(self.gates.index(gates[0]), self.gates.index(gates[-1]) + 1)
        return (
            Term.of(self._from_input, lambda sums: sums.swapaxes(0, self.time)[step, :, some]),
            Term.of(from_state, lambda sums: sums[:, some]),
        )

    @staticmethod
    def _are_tanh(gates: Sequence[int]) -> NDArray[np.bool_]:
        return np.equal(gates, _CANDIDATE)[:, None]

    def _gate(self, gates: Tensor, place: int = 0) -> Term:
        """One of those that a tensor holds, or all of a state."""
        return Term.of(gates, lambda a: a.reshape(self.items, -1, self.units)[:, place : place + 1])

    def _stored(self, values: Term, like: Tensor | None = None) -> Tensor:
        node = self.node
        y = node.tensor(like.shape, like) if like else node.tensor(values.shape, dtype=DType.INT16)
        return node.prepare(graph.Formula.of(values, **node.fields(y)))

    def _product(self, a: Term, b: Term, factor: ArrayLike) -> Term:
        scale = self.node.scale(factor)
        if np.all(scale.multiplier == 2**30) and np.max(scale.exponent) <= 0:  # One pass does it.
            return a.scaled(b, -scale.exponent, Rounding.TIES_AWAY, first=1)
        return (a * b).rescaled(scale.multiplier, scale.exponent)

    def _output(self, squashed: Term, gate: Term, factor: float, like: Tensor) -> Tensor:
        steps = self._product(squashed, gate, factor)
        return self._stored((steps + like.zero_point).clip(*like.dtype.limits), like)


class _LitertLstm(_Lstm):
    """Its scales are worked out in float32."""

    def __init__(self, node: TfliteNode, x: Tensor) -> None:
        self._is_normalised = node.has_operand(_NORMS + _FORGET)
        self._has_peepholes = node.has_operand(_PEEPHOLES[_OUTPUT])
        super().__init__(node, x)
        if not 9 <= self.cell_bits <= _GATE_BITS:
            node.refuse(
                f"has cell scale {self.cell.scale:g}, outside 2^-15 to 2^-9", QUANTISE_AGAIN
            )
        if self.cell_limits == (0, 0):
            self.cell_limits = _WORDS
        scale, zero_point = self._intermediate(4).quantisation()
        self._unprojected = node.tensor(self.cell.shape, scale=scale, zero_point=zero_point)
        self._projection = self._projecting() if node.has_operand(_PROJECTION) else None

    def _intermediate(self, number: int) -> Operand:
        tensor = self.node.scope.file.tensors[self.node.operator.intermediates[number]]
        return Operand(tensor, f"{self.node.subject}: its intermediate")

    def _bias(self, gate: int, x: Tensor) -> NDArray[np.signedinteger]:
        """With normalisation, it is added after that."""
        return super()._bias(gate, x) * (not self._is_normalised)

    def _factors(self, gate: int, source: Tensor, scales: NDArray[np.float64]) -> NDArray:
        unit = self._intermediate(gate).quantisation()[0] if self._is_normalised else 2**-12
        return scales.astype(np.float32) * np.float32(source.scale) / np.float32(unit)

    def _projecting(self) -> graph.Dense:
        node, hidden = self.node, self.hidden
        width = hidden.size // self.items
        weights, scales = self._weights(_PROJECTION, width, self.units)
        factors = scales.astype(np.float32) * self._unprojected.scale / np.float32(hidden.scale)
        most = int(min(max(np.float32(node.options["ProjClip"]) / node.output.scale, 0), 127))
        return graph.Dense(
            weights=weights.T,
            bias=node.bias(width, _PROJECTION + 1),
            scale=node.scale(factors),
            clamp=(-most, most) if most else None,
            **node.fields(hidden, self._unprojected),
        )

    def _update(self, step: int, from_state: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        # The output gate's peephole looks at the next cell, so that gate must then wait for it.
        first = self.gates[:-1] if self._has_peepholes else self.gates
        opened = self._stored(self._opened(step, from_state, cell, first))
        gates = {gate: self._gate(opened, place) for place, gate in enumerate(first)}
        admit = gates[_INPUT] if _INPUT in gates else litert_curves.ALMOST_ONE - gates[_FORGET]
        kept = gates[_FORGET].scaled(self._gate(cell), _GATE_BITS, Rounding.TIES_AWAY)
        bits = 2 * _GATE_BITS - self.cell_bits
        admitted = admit.scaled(gates[_CANDIDATE], bits, Rounding.TIES_AWAY)
        cell = self._stored((admitted + kept).clip(*self.cell_limits), self.cell)
        emit = gates.get(_OUTPUT) or self._opened(step, from_state, cell, [_OUTPUT])
        squashed = litert_curves.s_curve(self._gate(cell), _GATE_BITS - self.cell_bits, True)
        like = self._unprojected
        factor = float(np.float32(4**-_GATE_BITS / like.scale))
        hidden = self._output(squashed, emit, factor, like)
        made = self.node.tensor(self.hidden.shape, self.hidden)
        if self._projection is None:  # The same bytes, with the state's scale.
            return self.node.prepare(graph.Reshape(**self.node.fields(made, hidden))), cell
        return self.node.prepare(replace(self._projection, inputs=(hidden,), output=made)), cell

    def _opened(self, step: int, from_state: Tensor, cell: Tensor, gates: Sequence[int]) -> Term:
        from_input, recurrent = self._terms(step, from_state, gates)
        sums = (recurrent + from_input).clip(*_WORDS)
        if self._has_peepholes:
            weights = np.zeros((len(gates), self.units), np.int16)
            factors = np.ones(weights.shape)
            for row, gate in enumerate(gates):
                if gate in _PEEPHOLES:
                    weights[row], scales = self._weights(
                        _PEEPHOLES[gate], self.units, dtype="int16"
                    )
                    factors[row] = self._factors(gate, self.cell, scales)
            scale = self._by_gate(factors[:, 0])
            seen = (self._gate(cell) * weights).rescaled(scale.multiplier, scale.exponent)
            sums = (seen + sums).clip(*_WORDS)
        if self._is_normalised:
            parts = [self._weights(_NORMS + gate, self.units, dtype="int16") for gate in gates]
            scales = np.array([scales[0] for _, scales in parts], np.float32)
            sums = layer_normalised(
                sums,
                weights=np.stack([weights for weights, _ in parts]),
                bias=np.stack([self.node.bias(self.units, _BIASES + gate) for gate in gates]),
                scale=self._by_gate(scales * 2**_GATE_INPUT_BITS),
                least_variance=(scales * np.float32(10000)).clip(1, 2**30).astype(int)[:, None],
            )
        return litert_curves.s_curve(sums, _GATE_BITS - _GATE_INPUT_BITS, self._are_tanh(gates))

    def _by_gate(self, factors: NDArray) -> graph.Scale:
        scale = self.node.scale(factors)
        multiplier, exponent = (np.reshape(n, (-1, 1)) for n in (scale.multiplier, scale.exponent))
        return graph.Scale(multiplier=multiplier, exponent=exponent)
