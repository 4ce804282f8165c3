"""Builds float ONNX models with random weights, node by node, and small transformers from those."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

LOWEST = np.finfo(np.float32).min


class FloatOnnx:
    """A name stands for a tensor. Any other operand becomes a constant."""

    def __init__(self):
        self.rng, self.graph = np.random.default_rng(0), onnx.GraphProto(name="net")

    def input(self, name, *shape, dtype=np.float32):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, op, *operands, name=None, outputs=1, **attributes):
        name = name or f"{op}_{len(self.graph.node)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        made = [f"{name}:{n}" for n in range(outputs)]
        self.graph.node.append(helper.make_node(op, inputs, made, name, **attributes))
        return made[0] if outputs == 1 else made

    def random(self, *shape, size=1.0):
        return self.rng.normal(0, size, shape)

    def dense(self, x, inputs, outputs, *, into=1.0, out=1.0):
        """``into`` scales the weights of each input, and ``out`` each output."""
        weights = self.random(inputs, outputs, size=inputs**-0.5) * np.reshape(into, (-1, 1)) * out
        return self.op("Add", self.op("MatMul", x, weights), self.random(outputs, size=0.1) * out)

    def norm(self, x, width):
        factors, offsets = 1 + self.random(width, size=0.2), self.random(width, size=0.1)
        return self.op("LayerNormalization", x, factors, offsets)

    def attention(self, x, width, heads, mask=None):
        """One layer makes the queries, keys and values. ``mask`` is applied to the scores."""
        size = width // heads
        joined = self.op("Reshape", self.dense(x, width, 3 * width), [1, -1, 3, heads, size])
        turned = self.op("Transpose", joined, perm=[2, 0, 3, 1, 4])
        q, k, v = (self.op("Gather", turned, n) for n in range(3))
        scores = self.op("MatMul", q, self.op("Transpose", k, perm=[0, 1, 3, 2]))
        scores = self.op("Div", scores, size**0.5)
        y = self.op("MatMul", self.op("Softmax", mask(scores) if mask else scores), v)
        y = self.op("Reshape", self.op("Transpose", y, perm=[0, 2, 1, 3]), [1, -1, width])
        return self.dense(y, width, width)

    def feed_forward(self, x, width, hidden, gains=1.0):
        y = self.op("Gelu", self.dense(x, width, hidden, out=gains))
        return self.dense(y, hidden, width)

    def save(self, path, *outputs):
        sets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.graph, opset_imports=sets, ir_version=10)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        onnx.save(model, path)
        return path

    def _constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name


def in_onnxruntime(model, samples):
    """The first output, with a flat row for each sample. ``samples`` has a stack for each input."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    names = [each.name for each in session.get_inputs()]
    feeds = (dict(zip(names, (x[None] for x in each), strict=True)) for each in zip(*samples))  # noqa: B905
    return np.stack([session.run(None, feed)[0].ravel() for feed in feeds])


def _added(net, keep, depth):
    hidden = net.op("Sub", 1.0, net.op("Cast", keep, to=onnx.TensorProto.FLOAT))
    mask = net.op("Mul", hidden, np.float32(depth))
    return lambda scores: net.op("Add", scores, mask)


def _chosen_and_added(net, keep, depth):
    mask = net.op("Where", net.op("Cast", keep, to=onnx.TensorProto.BOOL), 0.0, np.float32(depth))
    return lambda scores: net.op("Add", scores, mask)


def _filled(net, keep, depth):
    return lambda scores: net.op("Where", net.op("Equal", keep, 0), np.float32(depth), scores)


MASKS = {
    "the lowest float, added": (_added, LOWEST),
    "-10,000, added": (_added, -1e4),
    "-inf, chosen and added": (_chosen_and_added, -np.inf),
    "-inf, filled in": (_filled, -np.inf),
}


def text_encoder(path, mask, *, blocks=2, width=32, tokens=12):
    """Like BERT, from ids to a mean of the tokens that are kept. Also gives 40 samples."""
    net, (masking, depth) = FloatOnnx(), MASKS[mask]
    ids, keep = (net.input(name, "batch", "tokens", dtype=np.int64) for name in ("ids", "mask"))
    x = net.op("Add", net.op("Gather", net.random(50, width), ids), net.random(tokens, width))
    x, hide = net.norm(x, width), masking(net, net.op("Unsqueeze", keep, [1, 2]), depth)
    for _ in range(blocks):
        x = net.norm(net.op("Add", x, net.attention(x, width, 2, hide)), width)
        x = net.norm(net.op("Add", x, net.feed_forward(x, width, 2 * width)), width)
    kept = net.op("Unsqueeze", net.op("Cast", keep, to=onnx.TensorProto.FLOAT), [2])
    total, count = (net.op("ReduceSum", y, [1], keepdims=0) for y in (net.op("Mul", x, kept), kept))
    net.save(path, net.op("Div", total, net.op("Clip", count, 1e-9)))
    masks = np.arange(tokens) < net.rng.integers(2, tokens + 1, (40, 1))
    return [net.rng.integers(0, 50, (40, tokens)), masks.astype(np.int64)]


def picture_encoder(path, *, blocks=2, width=32, outlier=0.0, classifies=True):
    """Like a ViT, whose first channel has ``outlier`` added. Also gives 40 samples."""
    net = FloatOnnx()
    weights, bias = net.random(width, 3, 4, 4, size=48**-0.5), net.random(width, size=0.1)
    x = net.op("Conv", net.input("picture", 1, 3, 12, 12), weights, bias, strides=[4, 4])
    x = net.op("Transpose", net.op("Reshape", x, [1, width, -1]), perm=[0, 2, 1])
    x = net.op("Concat", net.random(1, 1, width), x, axis=1)
    x = net.op("Add", x, net.random(10, width, size=0.3) + np.eye(width)[0] * outlier)
    for _ in range(blocks):
        x = net.op("Add", x, net.attention(net.norm(x, width), width, 2))
        x = net.op("Add", x, net.feed_forward(net.norm(x, width), width, 2 * width))
    x = net.norm(x, width)
    net.save(path, net.dense(net.op("Gather", x, 0, axis=1), width, 10) if classifies else x)
    return [np.float32(net.random(40, 3, 12, 12))]
