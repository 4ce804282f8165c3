"""Rewrites attention into the form that 8 bits serve best. Its function stays the same."""

import numpy as np
from onnx import NodeProto

from ...importers.onnx.normalise.net import Net, attributes


def divide_last(net: Net, node: NodeProto) -> str | None:
    """``softmax(x) @ v`` as ``(e @ v) / sum(e)``, where ``e = exp(x - max(x))``.

    Shares of 1/200 would get one code or none. Each row of ``e`` reaches 1, so it has them all.
    """
    if node.op_type != "MatMul" or not (softmax := net.sole(node.input[0], "Softmax")):
        return None
    [x], values = softmax.input, node.input[1]
    ranks = [len(net.types[name].shape) for name in (x, values)]
    if min(ranks) < 2 or attributes(softmax).get("axis", -1) not in (-1, ranks[0] - 1):
        return None
    with net.rewriting(softmax):
        last = net.integers(-1)
        powers = net.make("Exp", net.make("Sub", x, net.make("ReduceMax", x, last)))
        # No sum is less than 1. Saying so spares the compiler a division by 0.
        sums = net.make("Max", net.make("ReduceSum", powers, last), net.constant(np.float32(1)))
        return net.make("Div", net.remake(node, powers, values)[0], sums)
