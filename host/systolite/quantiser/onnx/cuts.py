"""Moves slices back through the nodes before them, so that only what is used is computed.

A classifier reads one token, so its last block need not work on the others. One layer that makes
queries, keys and values becomes three, and each then gets a scale of its own.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np
from onnx import NodeProto

from ...importers.onnx.normalise import constants
from ...importers.onnx.normalise.net import Net, attributes, operand
from .floats import constant_operand
from .layers import ROW_NORMS, is_a_row_norm
from .sites import ARITHMETIC, CURVES

Box = tuple[range, ...]
Reads = list[tuple[str, Box]]
"""The part that a node needs of each of its inputs."""

_POINTWISE = (*ARITHMETIC, *CURVES, "Relu", "Where")
_ON_ROWS = (*ROW_NORMS, "Softmax")
_REARRANGE = (*constants.RESHAPES, "Transpose", "Slice")


def compute_only_what_is_used(net: Net) -> None:
    net.rewrite(_as_slices)
    plans, parts = _plans(net), dict[tuple[str, Box], str]()

    def part(name: str, box: Box) -> str:
        return parts.get((name, box)) or _sliced(net, net.current(name), box)

    def cut(net: Net, node: NodeProto) -> str | None:
        y = node.output[0]
        for box, reads in plans.get(y, {}).items():
            inputs = [part(*each) for each in reads]
            if node.op_type in constants.RESHAPES:
                parts[y, box] = net.make("Reshape", inputs[0], net.integers([*map(len, box)]))
            else:
                parts[y, box] = (
                    inputs[0] if node.op_type == "Slice" else net.remake(node, *inputs)[0]
                )
        return parts.get((y, _whole(net, y))) if y in plans else None

    net.rewrite(cut, constants.constants, constants.idle_nodes)
    net.rewrite(_before_a_norm)


def _before_a_norm(net: Net, node: NodeProto) -> str | None:
    """Whole rows are taken or reshaped first, so that dense layers read the norm itself."""
    x, y = operand(node, 0), node.output[0]
    if node.op_type not in ("Slice", *constants.RESHAPES) or not (norm := net.maker(x, *ROW_NORMS)):
        return None
    before, after = net.types[x].shape, net.types[y].shape
    is_cheap = net.sole(x, *ROW_NORMS) or 8 * math.prod(after) <= math.prod(before)
    has_rows = before[-1:] == after[-1:] and (node.op_type != "Slice" or _taken(net, node))
    if not (is_cheap and has_rows and is_a_row_norm(net, norm)):
        return None
    rows = net.remake(node, norm.input[0], *node.input[1:])[0]
    return net.remake(norm, rows, *norm.input[1:], axis=-1)[0]


def _as_slices(net: Net, node: NodeProto) -> str | list[str] | None:
    """A ``Split``, and a ``Gather`` of one place."""
    if node.op_type not in ("Split", "Gather") or not all(map(net.shape, node.output)):
        return None
    x, axis = node.input[0], attributes(node).get("axis", 0)

    def along(start: int, length: int) -> str:
        box = list(_whole(net, x))
        box[axis] = box[axis][start:][:length]
        return _sliced(net, x, tuple(box))

    if node.op_type == "Split":
        lengths = [net.types[name].shape[axis] for name in node.output]
        return [along(sum(lengths[:n]), length) for n, length in enumerate(lengths)]
    place, count = net.constants.get(node.input[1]), net.types[x].shape[axis]
    if place is None or place.size > 1 or not -count <= place.item() < count:
        return None
    return net.make(
        "Reshape", along(place.item(), 1), net.integers(net.types[node.output[0]].shape)
    )


def _plans(net: Net) -> dict[str, dict[Box, Reads]]:
    """For each tensor that is better made in parts: those, and what each is made from."""
    asked, plans = defaultdict[str, dict[Box, None]](dict), {}
    for name in net.outputs.values():
        asked[name][_whole(net, name)] = None
    for node in reversed(net.nodes):
        boxes = asked[y := node.output[0]]
        found = {box: _reads(net, node, box) for box in boxes} if _gains(net, node, boxes) else {}
        if found and all(found.values()):
            plans[y], needs = found, [each for reads in found.values() for each in reads]
        else:
            needs = [(name, _whole(net, name)) for name in node.input if name]
        for name, box in needs:
            asked[name][box] = None
    return plans


def _gains(net: Net, node: NodeProto, boxes: Collection[Box]) -> bool:
    if node.op_type == "Slice":
        return True
    size = math.prod(net.types[node.output[0]].shape)
    used = sum(math.prod(map(len, box)) for box in boxes)
    is_shared_out = len(boxes) > 1 and used <= size and _is_from_a_layer(net, node)
    return len(node.output) == 1 and (0 < 2 * used <= size or is_shared_out)


def _is_from_a_layer(net: Net, node: NodeProto | None) -> bool:
    """Whether it is a dense layer, or that layer's bias, or only moves what those made."""
    while node and node.op_type != "MatMul":
        if (pair := constant_operand(net, node)) or node.op_type in _REARRANGE:
            node = net.maker(pair[0] if pair else node.input[0], "MatMul", "Add", *_REARRANGE)
        else:
            return False
    return node is not None and node.input[1] in net.constants


def _reads(net: Net, node: NodeProto, box: Box) -> Reads:
    """Nothing, if the node cannot make that part alone."""
    op, x, settings = node.op_type, node.input[0], attributes(node)
    whole = _whole(net, x)
    if op in _POINTWISE:
        return [(name, _broadcast(box, _whole(net, name))) for name in node.input]
    if op in _ON_ROWS and box[(axis := settings.get("axis", -1)) :] == whole[axis:]:
        return [(name, _broadcast(box, _whole(net, name))) for name in node.input]
    if op == "MatMul" and min(len(whole), len(other := _whole(net, node.input[1]))) > 1:
        *stack, rows, columns = box
        return [
            (x, (*_broadcast(stack, whole[:-2]), rows, whole[-1])),
            (node.input[1], (*_broadcast(stack, other[:-2]), other[-2], columns)),
        ]
    if op == "Transpose":
        order = settings.get("perm", range(len(box))[::-1])
        return [(x, tuple(box[axis] for axis in np.argsort(order)))]
    if op in constants.RESHAPES and box and whole:
        used = np.zeros(net.types[node.output[0]].shape, bool)
        used[np.ix_(*box)] = True
        places = np.nonzero(used.reshape(net.types[x].shape))
        around = tuple(range(each.min(), each.max() + 1) for each in places)
        return [(x, around)] * (math.prod(map(len, around)) == len(places[0]))
    if op == "Slice" and (taken := _taken(net, node)):
        return [(x, tuple(a[b.start : b.stop] for a, b in zip(taken, box, strict=True)))]
    return []


def _taken(net: Net, node: NodeProto) -> Box | None:
    """The part that a ``Slice`` takes, if it is fixed and has no gaps."""
    starts, ends, axes, steps = (net.constants.get(operand(node, n)) for n in range(1, 5))
    if starts is None or ends is None or not {*node.input[1:]} <= {"", *net.constants}:
        return None
    box = list(_whole(net, node.input[0]))
    for n, axis in enumerate(range(len(starts)) if axes is None else axes):
        box[axis] = box[axis][int(starts[n]) : int(ends[n])]
    return tuple(box) if all(box) and (steps is None or (steps == 1).all()) else None


def _sliced(net: Net, name: str, box: Box) -> str:
    if box == _whole(net, name):
        return name
    starts, ends = ([getattr(each, end) for each in box] for end in ("start", "stop"))
    return net.make("Slice", name, net.integers(starts), net.integers(ends))


def _whole(net: Net, name: str) -> Box:
    return tuple(map(range, net.types[name].shape))


def _broadcast(box: Sequence[range], whole: Box) -> Box:
    """The part of an input that broadcasts to a part of the output."""
    last = box[len(box) - len(whole) :]
    return tuple(part if len(axis) > 1 else axis for part, axis in zip(last, whole, strict=True))
