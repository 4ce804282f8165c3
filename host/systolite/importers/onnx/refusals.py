"""Gathers all that stops a model from running, so that one message can list it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

import onnx

from systolite.names import printable
from systolite_hdl.errors import SystoliteError

from .file import NONSENSE, first_line
from .node import CHANGE, QUANTISE, OnnxNode, Scope
from .normalise import Net
from .normalise.net import operand, operator

_QUANTISE_FIRST = (
    "Quantise it first: systolite quantize MODEL --samples inputs.npy -o model_int8.onnx"
)
_AS_QDQ = "Export it with QuantizeLinear and DequantizeLinear, which is the QDQ form."
_MOST_LISTED = 20
_FIXED_FLOW = "its condition and its count must not depend on the inputs' values"
_TO_FLOATS = "its sums must become floats, with no more than a bias added first"
_NOTES = {
    "If": _FIXED_FLOW,
    "Loop": _FIXED_FLOW,
    "Scan": "it has too many steps, or is older than operator set 9",
    "Dropout": "it is in training mode",
    "MatMulInteger": _TO_FLOATS,
    "ConvInteger": _TO_FLOATS,
}
"""For operators that are supported in most uses, why one would be left."""
_DYNAMIC = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_QUANTISED_MARKS = ("Linear", "Integer", "Quant", "QGemm", "QAttention", "NBits", "Bnb4")


def _is_quantised(op: str) -> bool:
    return any(mark in op for mark in _QUANTISED_MARKS)


def is_float(net: Net) -> bool:
    """Whether nothing in the model is quantised, weights included."""
    return not any(_is_quantised(node.op_type) for node in net.as_written)


def _foldable(net: Net) -> set[str]:
    """The values that would be constants, were it not for a fault or a shape that is unknown."""
    found = {"", *net.constants}
    for node in net.nodes:
        is_known = onnx.defs.has(operator(node)) and "Random" not in node.op_type
        is_flow = node.op_type in _NOTES
        if node.op_type in ("Shape", "Size") or (
            is_known and not is_flow and found >= {*node.input}
        ):
            found.update(node.output)
    return found


def has_fixed_scales(net: Net) -> bool:
    """Whether any tensor that the model computes is quantised by a scale that it states."""
    return any(
        node.op_type.startswith(("QLinear", "QGemm"))
        or (node.op_type == "QuantizeLinear" and net.current(operand(node, 0)) not in net.constants)
        for node in net.as_written
    )


class Refusals:
    def __init__(self, name: str, net: Net, supported: Collection[str]) -> None:
        self._name, self._net = name, net
        self._advice = QUANTISE if has_fixed_scales(net) else _QUANTISE_FIRST
        left = [node for node in net.nodes if operator(node) not in supported]
        foldable = _foldable(net)
        self._unsupported = {operator(node) for node in left if node.output[0] not in foldable}
        self._unfolded = [node for node in left if node.output[0] in foldable]
        self._found: dict[tuple[str, str], list[str]] = {}
        """For an operator and a message, the nodes that it is about."""

    def require_quantised(self) -> None:
        """Refuses a model whose activations have no scales that are fixed."""
        net, way_out = self._net, self._advice
        ops = {node.op_type for node in net.nodes}
        if ops & _DYNAMIC:
            cause = "has dynamic quantisation, which finds its scales as it runs"
        elif any(
            node.op_type in ("QuantizeLinear", "DequantizeLinear")
            and operand(node, 0) not in net.constants
            for node in net.nodes
        ):
            return
        elif any(map(_is_quantised, self._unsupported)):
            raise SystoliteError(f"{self._name} {self._operators()}\n{_AS_QDQ}\nOr: {way_out}")
        elif is_float(net):
            cause = "has float activations, and the core runs integers"
        elif ops <= {"DequantizeLinear"}:
            cause, way_out = "computes nothing from its inputs", CHANGE
        else:
            cause = "has quantised weights, but float activations"
        self._unsupported -= {op for op in self._unsupported if _is_quantised(op)}
        also = f"\nIt also {self._operators()}" if self._unsupported else ""
        raise SystoliteError(f"{self._name} {cause}.{also}\n{way_out}")

    @contextmanager
    def noting(self, node: OnnxNode) -> Iterator[None]:
        """Keeps the node's refusal for later. A reader's own says more than onnx's."""
        fault = self._net.faults.get(node.proto.output[0])
        try:
            try:
                yield
            except NONSENSE as error:
                fault = fault or first_line(error)
            if fault:
                shapes = [self._net.shape(name) for name in node.proto.input if name]
                node.refuse(
                    f"cannot be computed from inputs of shapes {shapes}: {fault}",
                    "If the model has open axes, give them other lengths. Or else export it again.",
                )
        except SystoliteError as error:
            text = str(error).removeprefix(f"{self._name}: ").replace(QUANTISE, self._advice)
            subject = node.subject.removeprefix(f"{self._name}: ")
            subject = subject if text.startswith(subject) else ""
            self._found.setdefault((node.op, text.removeprefix(subject)), []).append(subject)

    def raise_any(self, scope: Scope) -> None:
        for proto in self._unfolded:
            with self.noting(OnnxNode(scope, proto)):
                pass
        if not self._found and not self._unsupported:
            self._unsupported = set(map(operator, self._unfolded))
        items = []
        for (_, text), subjects in self._found.items():
            more = f", like {len(subjects) - 1} more," * (len(subjects) > 1 and bool(subjects[0]))
            items.append(subjects[0] + more + text)
        if self._unsupported:
            way_out = "Export the model without them. docs/operators.md lists those that are."
            items.insert(0, f"it {self._operators()}\n{way_out}")
        if len(items) == 1:
            raise SystoliteError(f"{self._name}: {items[0]}")
        if items:
            lines = ["- " + item.replace("\n", "\n  ") for item in items[:_MOST_LISTED]]
            lines += [f"And {len(items) - _MOST_LISTED} more."] * (len(items) > _MOST_LISTED)
            raise SystoliteError("\n".join([f"{self._name} cannot run as it is:", *lines]))

    def _operators(self) -> str:
        listed = (
            repr(printable(op[:100])) + (f" ({_NOTES[op]})" if op in _NOTES else "")
            for op in sorted(self._unsupported)
        )
        return f"uses operators that are not supported: {', '.join(listed)}."
