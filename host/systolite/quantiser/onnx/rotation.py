"""Rotates a transformer's residual stream, so that no channel stands out. The function stays.

A norm gives the same in any orthogonal basis, and a random one shares an outlier among all the
channels (QuaRot: Ashkboos et al., 2024). The rotation goes into the weights of the layers that
write the stream and of those that read its norms, and so takes no cycles. The writers also take
off the mean, which makes each layer norm an RMS norm.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto

from ...importers.onnx.normalise import constants
from ...importers.onnx.normalise.net import Net, attributes, operand
from .layers import Readers, dense_readers, readers_of, row_norms

Axes = dict[int, int]
"""For some of a node's inputs, by position, the channels' axis. It is counted from the end."""

_NORMS_FOR_A_PRODUCT = 2
"""More than so many must gain, for each place where the rotation needs a layer of its own."""


def rotate_residuals(net: Net) -> None:
    def kind(norm: NodeProto) -> tuple[str, int]:
        return norm.op_type, net.types[norm.input[0]].shape[-1]

    for each in dict.fromkeys(map(kind, row_norms(net))):
        norms, readers = [norm for norm in row_norms(net) if kind(norm) == each], readers_of(net)
        carriers, entries = _stream(net, norms, readers)
        folded = {norm.output[0] for norm in norms if dense_readers(net, norm, readers)}
        if len(folded) > _NORMS_FOR_A_PRODUCT * (entries + len(norms) - len(folded)):
            _rotate(net, norms, carriers, folded)


def _stream(net: Net, norms: Sequence[NodeProto], readers: Readers) -> tuple[dict[str, Axes], int]:
    """The nodes that make rotated tensors from rotated inputs, and how many tensors enter those."""
    wanted, carriers = defaultdict[str, set[int]](set), dict[str, Axes]()
    takers = {norm.output[0]: {0: -1} for norm in norms}
    for node in reversed(net.nodes):
        y = node.output[0]
        is_alone = y not in net.outputs.values() and all(
            position in takers.get(reader.output[0], ())
            for reader in readers[y]
            for position, name in enumerate(reader.input)
            if name == y
        )
        if is_alone and y not in takers and len(axes := wanted.get(y, ())) == 1:
            if found := _carried(net, node, min(axes)):
                carriers[y] = takers[y] = found
        for position, axis in takers.get(y, {}).items():
            wanted[node.input[position]].add(axis)
    return carriers, len(wanted.keys() - carriers.keys() - net.constants.keys())


def _carried(net: Net, node: NodeProto, axis: int) -> Axes:
    """What must be rotated for the node's output to be, along that axis. Nothing, if it cannot."""
    op, settings, shape = node.op_type, attributes(node), net.types[node.output[0]].shape
    given = [net.shape(name) or () for name in node.input]
    has_channels = [len(each) >= -axis and each[axis] == shape[axis] for each in given]
    has_weights = {*node.input[1:]} <= net.constants.keys()
    if op in ("Add", "Concat") and all(has_channels):
        return dict.fromkeys(range(len(given)), axis)
    if op == "Mul" and has_weights and math.prod(given[1]) == 1:
        return {0: axis}
    if op == "MatMul" and has_weights and axis == -1 and len(given[1]) == 2:
        return {1: -1}
    if op == "Conv" and has_weights and axis == 1 - len(shape) and settings.get("group", 1) == 1:
        return {1: -len(shape)} | ({2: -1} if operand(node, 2) else {})
    if op == "Gather" and axis + len(given[0]) > settings.get("axis", 0) % len(given[0]):
        return {0: axis}
    if op in ("Slice", "Expand") and has_weights and has_channels[0]:
        return {0: axis} if np.all(net.constants.get(operand(node, 4), 1) > 0) else {}
    if op == "Transpose":
        return {0: settings.get("perm", range(len(shape))[::-1])[axis] - len(shape)}
    if op in constants.RESHAPES:
        for n in range(-len(given[0]), 0):
            if (given[0][n], math.prod(given[0][n:])) == (shape[axis], math.prod(shape[axis:])):
                return {0: n}
    return {}


def _rotate(
    net: Net, norms: Sequence[NodeProto], carriers: Mapping[str, Axes], folded: set[str]
) -> None:
    width = net.types[norms[0].input[0]].shape[-1]
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(width, width)))[0].astype(np.float32)
    into = basis - basis.mean(axis=0) if norms[0].op_type == "LayerNormalization" else basis
    by_output, made = {norm.output[0]: norm for norm in norms}, dict[str, str]()

    @functools.cache
    def rotated(name: str, axis: int) -> str:
        if name in made:
            return made[name]
        if (values := net.constants.get(name)) is not None:
            return net.constant((values.swapaxes(axis, -1) @ into).swapaxes(axis, -1))
        order = list(range(len(net.types[name].shape)))
        order[axis], order[-1] = order[-1], order[axis]
        y = net.make("MatMul", net.make("Transpose", name, perm=order), net.constant(into))
        return net.make("Transpose", y, perm=order)

    def out_of(norm: NodeProto, product: NodeProto | None) -> str:
        """The norm's output, times the product's weights if there is one."""
        factors, *offsets = (net.constants[name] for name in norm.input[1:])
        ones, epsilon = net.constant(np.ones_like(factors)), attributes(norm).get("epsilon")
        with net.rewriting(norm):
            x = net.make("RMSNormalization", rotated(norm.input[0], -1), ones, epsilon=epsilon)
        weights = net.constants[product.input[1]] if product else np.eye(width, dtype=np.float32)
        y = net.make("MatMul", x, net.constant((basis.T * factors) @ weights))
        return net.make("Add", y, net.constant(offsets[0] @ weights)) if offsets else y

    def rule(net: Net, node: NodeProto) -> str | None:
        y = node.output[0]
        if y in by_output and y not in folded:
            return out_of(node, None)
        if axes := carriers.get(y):
            inputs = (rotated(x, axes[n]) if n in axes else x for n, x in enumerate(node.input))
            made[y] = net.remake(node, *inputs)[0]
            return None  # It stays until its readers have been rotated too.
        return out_of(by_output[node.input[0]], node) if operand(node, 0) in folded else None

    net.rewrite(rule, constants.idle_nodes)
