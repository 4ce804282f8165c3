"""An ONNX graph that knows each value's type and shape, and the rewriting of it by rules."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import NodeProto, helper

from ..file import NONSENSE, first_line

OPSET = 24
"""The operator set that nodes are brought up to. Later ones only add types and operators."""
_SMALL = 1024
"""The most values in a constant that can decide a shape, or is looked for among the others."""
_KEEP_THEIR_SHAPE = ("GroupNormalization", "MeanVarianceNormalization")
"""onnx infers nothing for these."""

Rule = Callable[["Net", NodeProto], str | Sequence[str] | None]
"""Gives the values that equal a node's outputs, which it may make, or None to keep the node."""


class Type(NamedTuple):
    dtype: np.dtype
    shape: tuple[int, ...]


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def operand(node: NodeProto, position: int) -> str:
    """The name of an input, which is empty if it is left out."""
    return node.input[position] if position < len(node.input) else ""


def operator(node: NodeProto) -> str:
    """Its name, with its domain unless that is ONNX's own."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


class Net:
    """Nodes in order, no two alike. A name never changes its meaning: a new value gets a new one.

    A rule looks back from a node, at the makers of its inputs. The nodes that it makes pass
    through the rules too, and those that nothing reads any more are dropped after the sweep.
    """

    def __init__(self, opset: int, taken: set[str]) -> None:
        self.opset = max(opset, OPSET)
        self.nodes: list[NodeProto] = []
        self.outputs: dict[str, str] = {}
        """For each of the model's outputs, the value that it is."""
        self.constants: dict[str, NDArray] = {}
        self.types: dict[str, Type] = {}
        """A value is missing if its shape depends on data, or on an operator that is unknown."""
        self.faults: dict[str, str] = {}
        """Why a node, known by its first output, cannot be computed."""
        self.in_file: dict[str, str] = {}
        """For each value that the model's file has too, what that calls it."""
        self.as_written: list[NodeProto] = []
        """The file's own nodes, with functions, loops and branches written out."""
        self.rules: Sequence[Rule] = ()
        self._names = (name for n in itertools.count() if (name := f"value_{n}") not in taken)
        self._label = ""
        self._same: dict[str, str] = {}
        self._makers: dict[str, NodeProto] = {}
        self._uses: Counter[str] = Counter()
        self._made: dict[tuple[object, ...], Sequence[str]] = {}
        self._small: dict[tuple[object, ...], str] = {}

    def fresh(self) -> str:
        return next(self._names)

    def current(self, name: str) -> str:
        """The value that has taken this one's place, or else itself."""
        while name in self._same:
            name = self._same[name]
        return name

    def maker(self, name: str, *ops: str) -> NodeProto | None:
        """The node whose first output this is, if it is one of ``ops``."""
        node = self._makers.get(name)
        return node if node and operator(node) in ops else None

    def sole(self, name: str, *ops: str) -> NodeProto | None:
        """The same, if only one node reads that output."""
        return self.maker(name, *ops) if self._uses[name] <= 1 else None

    def shape(self, name: str) -> tuple[int, ...] | None:
        return self.types[name].shape if name in self.types else None

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        key = (array.dtype, array.shape, array.tobytes() if array.size <= _SMALL else self.fresh())
        if key not in self._small:
            self._small[key] = name = self.fresh()
            self.constants[name], self.types[name] = array, Type(array.dtype, array.shape)
        return self._small[key]

    def integers(self, values: ArrayLike) -> str:
        """A constant list of axes, lengths or places."""
        return self.constant(np.array(values, np.int64, ndmin=1))

    def make(self, op: str, *inputs: str, **settings: object) -> str:
        """Adds a node, named after the one that is being rewritten, and gives its output."""
        node = helper.make_node(op, inputs, [self.fresh()], self._label, **settings)  # pyright: ignore[reportArgumentType]
        return self.add(node)[0]

    def remake(self, node: NodeProto, *inputs: str, **changes: object) -> list[str]:
        """Adds a node like that one, with other inputs. An attribute that is None is dropped."""
        outputs = [name and self.fresh() for name in node.output]
        twin = helper.make_node(node.op_type, inputs, outputs, node.name, **changes)  # pyright: ignore[reportArgumentType]
        twin.attribute.extend(each for each in node.attribute if each.name not in changes)
        return self.add(twin)

    def add(self, node: NodeProto) -> list[str]:
        """Adds a node, or what the rules make of it, and gives the values of its outputs."""
        node.input[:] = map(self.current, node.input)
        while node.input and not node.input[-1]:
            node.input.pop()
        settings = sorted(each.SerializeToString() for each in node.attribute)
        key = (operator(node), tuple(node.input), tuple(map(bool, node.output)), *settings)
        if (values := self._made.get(key)) is None and (values := self._by_rules(node)) is None:
            self.nodes.append(node)
            self._makers[node.output[0]] = node
            values = node.output
        self._made[key] = values = [self.current(name) for name in values]
        for old, new in zip(node.output, values, strict=False):
            self.replace(old, new)
        return values

    def rewrite(self, *rules: Rule) -> None:
        """One sweep over the nodes. For each, the first rule that applies is the only one."""
        self.prune()
        nodes, self.nodes, self.rules = self.nodes, [], rules
        self._uses = Counter([*self.outputs.values(), *(x for n in nodes for x in set(n.input))])
        self._makers, self._made = {}, {}
        for node in nodes:
            self.add(node)
        self.prune()

    def prune(self) -> None:
        self.outputs = {key: self.current(name) for key, name in self.outputs.items()}
        needed, kept = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                kept.append(node)
        self.nodes = kept[::-1]

    def replace(self, old: str, new: str) -> None:
        """From now on, whatever reads ``old`` reads ``new``, which has the same value."""
        if not old or old == new:
            return
        self._same[old] = new
        self._uses[new] += self._uses[old]
        if old in self.in_file:
            self.in_file.setdefault(new, self.in_file[old])
        if old in self.types:
            self.types.setdefault(new, self.types[old])

    @contextmanager
    def rewriting(self, node: NodeProto) -> Iterator[None]:
        """New nodes take this one's name. If it makes no sense, that is noted and it stays."""
        label, self._label = self._label, node.name
        try:
            yield
        except NONSENSE as error:
            self.faults.setdefault(node.output[0], first_line(error))
        finally:
            self._label = label

    def _by_rules(self, node: NodeProto) -> Sequence[str] | None:
        with self.rewriting(node):
            if node.output[0] not in self.types:
                self._infer(node)
            for rule in self.rules:
                if (values := rule(self, node)) is not None:
                    return [values] if isinstance(values, str) else values
        return None

    def _infer(self, node: NodeProto) -> None:
        names = [name for name in node.input if name]
        if not onnx.defs.has(operator(node), self.opset) or not self.types.keys() >= set(names):
            return
        if node.op_type in _KEEP_THEIR_SHAPE:
            self.types[node.output[0]] = self.types[node.input[0]]
            return
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
            for name, (dtype, shape) in ((name, self.types[name]) for name in names)
        }
        values = {
            name: onnx.numpy_helper.from_array(self.constants[name])
            for name in names
            if name in self.constants and self.constants[name].size <= _SMALL
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        sets = [helper.make_opsetid("", self.opset)]
        try:
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, values, None, sets)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            self.faults[node.output[0]] = first_line(error)
            return
        for name, kind in found.items():
            self.declare(name, kind)

    def declare(self, name: str, kind: onnx.TypeProto) -> None:
        """Notes a value's type, if it is a tensor whose every length is known."""
        tensor = kind.tensor_type
        axes = [axis.dim_value if axis.HasField("dim_value") else -1 for axis in tensor.shape.dim]
        if name and tensor.elem_type and tensor.HasField("shape") and min(axes, default=0) >= 0:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            self.types.setdefault(name, Type(dtype, tuple(axes)))
