"""Makes the quantised net, in which each operator has 8 bits or 16."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from ai_edge_litert.schema_py_generated import ActivationFunctionType, Conv2DOptionsT, Padding

from . import kinds
from .layers import Weighted
from .net import Net, Op, Value
from .plain import add, multiply, number, reshape
from .ranges import Ranges
from .statistics import Codes
from .weights import Rounded


def has_a_choice(op: Op, ranges: Ranges) -> bool:
    """An operator that only moves a computed tensor takes it in the bits that it has."""
    if op.kind in kinds.MOVES:
        return any(x.data is not None for x in op.floats)
    if op.kind in kinds.WEIGHTED:
        return bool(Weighted.of(op))
    return not ranges.stays_in_float(op) and op.kind not in kinds.ONLY_IN_8_BITS


def in_integers(net: Net, ranges: Ranges, rounded: Mapping[Op, Rounded], wide: Set[Op]) -> Net:
    maker = _Maker(net, ranges, rounded, wide)
    inputs = [maker.input(x) for x in net.inputs]
    for op in net.ops:
        maker.add(op)
    return Net(inputs, [maker.output(y) for y in net.outputs], maker.ops)


def _as_convolution(dense: Op) -> list[Op]:
    """LiteRT scales an int16 dense layer's sums in float64, which takes the core many passes to
    match. A 1×1 convolution's are scaled in integers."""
    (x, weights, bias), y = dense.inputs, dense.y
    channels, depth = weights.shape
    pixels, sums = (
        dataclasses.replace(each, name=f"{y.name}/{role}", shape=(1, x.size // depth, 1, length))
        for each, role, length in ((x, "pixels", depth), (y, "sums", channels))
    )
    pixels.data, kernel = None, dataclasses.replace(weights, shape=(channels, 1, 1, depth))
    options = Conv2DOptionsT(Padding.VALID, 1, 1, dense.activation)
    convolution = Op("CONV_2D", [pixels, kernel, bias], [sums], options)
    return [reshape(x, pixels), convolution, reshape(sums, y)]


class _Maker:
    def __init__(
        self, net: Net, ranges: Ranges, rounded: Mapping[Op, Rounded], wide: Set[Op]
    ) -> None:
        self._ranges, self._rounded, self._wide = ranges, rounded, wide
        self._readers = net.readers()
        self.ops: list[Op] = []
        self._forms = defaultdict[Value, dict[Codes | None, Value]](dict)
        """Each float tensor in the codes that it was made in, and then in any that it was put in.
        ``None`` stands for float32."""

    def input(self, x: Value) -> Value:
        return self._made(x, self._ranges.codes(x, self._is_read_wide(x))) if x.is_float else x

    def output(self, y: Value) -> Value:
        return next(iter(self._forms[y].values()), y)

    def add(self, op: Op) -> None:
        wide = op in self._wide
        if op.kind in kinds.MOVES and op.floats:
            self._move(op)
        elif layer := Weighted.of(op):
            self._weighted(layer, wide)
        elif op.kind in ("ARG_MAX", "ARG_MIN") and op.floats:  # LiteRT's lack int16.
            codes = self._codes_of(op.inputs[0])
            self._emit(op, [codes if codes and codes.dtype == "int8" else None], None)
        elif op.kind in kinds.WEIGHTED or self._stays_in_float(op):
            self._emit(op, [None] * len(op.floats), None)
        elif op.kind in kinds.COMPARISONS:
            self._compare(op, wide)
        elif op.kind == "HARD_SWISH" and wide:
            self._hard_swish(op)
        else:
            operands = [self._ranges.operand(op, x, wide) for x in op.floats]
            self._emit(op, operands, self._ranges.codes(op.y, wide))

    def _stays_in_float(self, op: Op) -> bool:
        if op.kind in kinds.JOINS and self._ranges.is_last(op.y):
            if any(self._is_joined_in_float(x) for x in op.floats):
                return True
        is_a_table = op.kind in kinds.TABLES_IN_16_BITS and op in self._wide
        return is_a_table or self._ranges.stays_in_float(op)

    def _is_joined_in_float(self, x: Value) -> bool:
        return x.data is None and self._codes_of(x) is None and self._ranges.is_last(x)

    def _move(self, op: Op) -> None:
        [x] = op.floats
        codes = self._codes_of(x)
        if not codes and not self._is_joined_in_float(x):
            codes = self._ranges.codes(x, op in self._wide or self._is_read_wide(x))
        self._emit(op, [codes], codes)

    def _weighted(self, layer: Weighted, wide: bool) -> None:
        op, inputs = layer.op, list(layer.op.inputs)
        inputs[layer.place] = x = self._in_codes(layer.x, self._ranges.codes(layer.x, wide))
        inputs[1], inputs[-1] = self._rounded[op].operands(x)
        y = self._made(op.y, self._ranges.codes(op.y, wide))
        made = Op(op.kind, inputs, [y], op.options)
        has_rows = op.kind == "FULLY_CONNECTED" and x.size > layer.depth
        self.ops += _as_convolution(made) if wide and has_rows else [made]

    def _compare(self, op: Op, wide: bool) -> None:
        """LiteRT rounds real values to 256ths first, so it is told that each step is a half."""
        halves = []
        for x in op.inputs:
            codes = self._in_codes(x, self._ranges.operand(op, x, wide))
            halves.append(dataclasses.replace(codes, name=f"{x.name}/halves", scales=[0.5]))
            if x.data is None:
                self.ops.append(reshape(codes, halves[-1]))
        self.ops.append(Op(op.kind, halves, op.outputs))

    def _hard_swish(self, op: Op) -> None:
        """It has no kernel for int16."""
        [x], y = op.inputs, op.y
        gate, share, three, sixth = y.like("gate"), y.like("share"), number(y, 3), number(y, 1 / 6)
        of_x, of_y = (self._ranges.codes(each, True) for each in (x, y))
        to_6, to_1, to_sixth = (Codes.spanning(0, high, wide=True) for high in (6, 1, 1 / 6))
        self._emit(add(x, three, gate, ActivationFunctionType.RELU6), [of_x, to_6], to_6)
        self._emit(multiply(gate, sixth, share), [to_6, to_sixth], to_1)
        self._emit(multiply(x, share, y), [of_x, to_1], of_y)

    def _emit(self, op: Op, operands: Sequence[Codes | None], result: Codes | None) -> None:
        """Adds the operator, with those codes for its float inputs and for its outputs."""
        codes = iter(operands)
        inputs = [self._in_codes(x, next(codes)) if x.is_float else x for x in op.inputs]
        outputs = [self._made(y, result) if y.is_float else y for y in op.outputs]
        self.ops.append(dataclasses.replace(op, inputs=inputs, outputs=outputs))

    def _codes_of(self, x: Value) -> Codes | None:
        return next(iter(self._forms[x]), None) if x.data is None else None

    def _is_read_wide(self, x: Value) -> bool:
        return any(
            op in self._wide
            or (not has_a_choice(op, self._ranges) and any(map(self._is_read_wide, op.outputs)))
            for op in self._readers[x]
        )

    def _made(self, value: Value, codes: Codes | None) -> Value:
        forms = self._forms[value]
        name = f"{value.name}/{codes.dtype if codes else 'float32'}" if forms else value.name
        forms[codes] = made = dataclasses.replace(value, name=name)
        if codes:
            made.dtype, made.scales, made.zero_point = codes.dtype, [codes.scale], codes.zero_point
            made.data = value.data if value.data is None else codes.of(value.data)
        return made

    def _in_codes(self, x: Value, codes: Codes | None) -> Value:
        forms = self._forms[x]
        if codes not in forms:
            made = self._made(x, codes)
            if x.data is None and not x.is_variable:
                source = next(iter(forms.values()))
                self.ops.append(Op("QUANTIZE" if codes else "DEQUANTIZE", [source], [made]))
        return forms[codes]
