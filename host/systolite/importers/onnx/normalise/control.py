"""Writes out branches on a constant, loops with a fixed count, and the lists that they fill."""

import itertools
from collections.abc import Generator, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, NodeProto, helper, numpy_helper

from .net import Net, attributes, operand, operator

MOST_NODES = 100_000
"""Loops are written out only while the model has fewer."""

Writing = Generator[NodeProto, None, list[str] | None]
"""Yields nodes, each of which must be in the net before the next is asked for. It returns the
values that they make, or None if it turns out that the inputs decide what is done."""


def bodies(node: NodeProto) -> list[GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def all_nodes(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """With those inside their bodies, to any depth."""
    for node in nodes:
        yield node
        for body in bodies(node):
            yield from all_nodes(body.node)


def written_out(net: Net, node: NodeProto, opset: int) -> Iterator[NodeProto]:
    """The node, or if constants decide its flow, the nodes of that operator set that it runs."""
    writer = {"If": _branch, "Loop": _loop, "Scan": _scan}.get(operator(node))
    values = (yield from writer(net, node, opset)) if writer else None
    if values is None:
        yield node
    for value, name in zip(values or (), node.output, strict=False):
        if name:
            yield helper.make_node("Identity", [value], [name])


def _new(net: Net, op: str, inputs: Sequence[str], **settings: object) -> NodeProto:
    return helper.make_node(op, inputs, [net.fresh()], **settings)  # pyright: ignore[reportArgumentType]


def _literal(net: Net, value: ArrayLike) -> NodeProto:
    return _new(net, "Constant", [], value=numpy_helper.from_array(np.asarray(value)))


def _known(net: Net, name: str) -> int | None:
    value = net.constants.get(net.current(name))
    return None if value is None else int(value.item())


def _renamed(node: NodeProto, names: Mapping[str, str]) -> NodeProto:
    twin = NodeProto()
    twin.CopyFrom(node)
    twin.name = node.name or node.output[0]
    twin.output[:] = [names.get(name, name) for name in node.output]
    for inner in all_nodes([twin]):
        inner.input[:] = [names.get(name, name) for name in inner.input]
        for result in (result for body in bodies(inner) for result in body.output):
            result.name = names.get(result.name, result.name)
    return twin


def _once(
    net: Net, body: GraphProto, arguments: Sequence[str], opset: int
) -> Generator[NodeProto, None, list[str]]:
    names = dict(zip((given.name for given in body.input), arguments, strict=True))
    for tensor in body.initializer:
        yield (node := _new(net, "Constant", [], value=tensor))
        names[tensor.name] = node.output[0]
    names |= {name: net.fresh() for node in body.node for name in node.output if name}
    for node in body.node:
        yield from written_out(net, _renamed(node, names), opset)
    return [names.get(result.name, result.name) for result in body.output]


def _stacked(
    net: Net, values: Sequence[str], axis: int, opset: int
) -> Generator[NodeProto, None, str]:
    yield (axes := _literal(net, np.array([axis], np.int64)))
    parts = [
        _new(net, "Unsqueeze", [value], axes=[axis])
        if opset < 13
        else _new(net, "Unsqueeze", [value, axes.output[0]])
        for value in values
    ]
    yield from parts
    yield (joined := _new(net, "Concat", [part.output[0] for part in parts], axis=axis))
    return joined.output[0]


def _branch(net: Net, node: NodeProto, opset: int) -> Writing:
    if (condition := _known(net, node.input[0])) is None:
        return None
    body = attributes(node)["then_branch" if condition else "else_branch"]
    return (yield from _once(net, body, [], opset))


def _loop(net: Net, node: NodeProto, opset: int) -> Writing:
    body, limit, condition = attributes(node)["body"], operand(node, 0), operand(node, 1)
    state, gathered = list(node.input[2:]), []
    count = _known(net, limit) if limit else MOST_NODES
    if count is None or (not condition and count * len(body.node) > MOST_NODES):
        return None
    for turn in range(count):
        if not (goes_on := _known(net, condition) if condition else True):
            if goes_on is None:
                return None
            break
        if len(net.as_written) > MOST_NODES:
            return None
        yield from (first := [_literal(net, np.int64(turn)), _literal(net, True)])
        made = yield from _once(net, body, [*(each.output[0] for each in first), *state], opset)
        condition, state = condition and made[0], made[1 : 1 + len(state)]
        gathered.append(made[1 + len(state) :])
    for values in zip(*gathered, strict=True):
        state.append((yield from _stacked(net, values, 0, opset)))
    return state if len(state) == len(node.output) else None


def _scan(net: Net, node: NodeProto, opset: int) -> Writing:
    settings = attributes(node)
    body, kept = settings["body"], len(node.input) - settings["num_scan_inputs"]
    state, scanned, gathered = list(node.input[:kept]), node.input[kept:], []

    def ways(side: str) -> Iterator[tuple[int, int]]:
        """Each one's axis, and whether it goes backwards."""
        axes, directions = (
            settings.get(f"scan_{side}_{key}", ()) for key in ("axes", "directions")
        )
        return zip(axes or itertools.repeat(0), directions or itertools.repeat(0), strict=False)

    if opset < 9 or not (shape := net.shape(net.current(scanned[0]))):
        return None
    if (count := shape[next(ways("input"))[0]]) * len(body.node) > MOST_NODES - len(net.as_written):
        return None
    for turn in range(count):
        items = []
        for name, (axis, backwards) in zip(scanned, ways("input"), strict=False):
            yield (index := _literal(net, np.int64(count - 1 - turn if backwards else turn)))
            yield (item := _new(net, "Gather", [name, index.output[0]], axis=axis))
            items.append(item.output[0])
        made = yield from _once(net, body, [*state, *items], opset)
        state = made[:kept]
        gathered.append(made[kept:])
    for values, (axis, backwards) in zip(zip(*gathered, strict=True), ways("output"), strict=False):
        state.append((yield from _stacked(net, values[:: -1 if backwards else 1], axis, opset)))
    return state


def sequences(net: Net, node: NodeProto) -> str | None:
    """Makes every list a SequenceConstruct, and reads its items straight from there."""
    op, settings = operator(node), attributes(node)
    if op == "SequenceEmpty":
        return net.make("SequenceConstruct")
    if op == "SplitToSequence":
        return _split(net, node)
    if not (maker := net.maker(operand(node, 0), "SequenceConstruct")):
        return None
    items = list(maker.input)
    if op == "SequenceLength":
        return net.constant(np.int64(len(items)))
    if op == "SequenceAt" and (place := _known(net, node.input[1])) is not None:
        return items[place]
    if op == "SequenceInsert":
        if (place := _known(net, node.input[2]) if operand(node, 2) else len(items)) is not None:
            return net.make("SequenceConstruct", *items[:place], node.input[1], *items[place:])
    if op == "ConcatFromSequence":
        if settings.get("new_axis"):
            axes = net.integers([settings["axis"]])
            items = [net.make("Unsqueeze", item, axes) for item in items]
        return net.make("Concat", *items, axis=settings["axis"])
    return None


def _split(net: Net, node: NodeProto) -> str | None:
    x, settings = node.input[0], attributes(node)
    lengths = net.constants.get(node.input[1]) if operand(node, 1) else np.array(1)
    if not (shape := net.shape(x)) or lengths is None:
        return None
    axis = settings.get("axis", 0)
    starts = np.cumsum([0, *lengths[:-1]]) if lengths.ndim else range(0, shape[axis], int(lengths))
    axes, parts = net.integers([axis]), []
    for ends in itertools.pairwise([*starts, shape[axis]]):
        part = net.make("Slice", x, *(net.integers([end]) for end in ends), axes)
        is_kept = operand(node, 1) or settings.get("keepdims", 1)
        parts.append(part if is_kept else net.make("Squeeze", part, axes))
    return net.make("SequenceConstruct", *parts)
