"""Builds small float ``.tflite`` models with seeded random weights, and runs them in LiteRT."""

import numpy as np
import tflite

from tflite_writer import Operator, Tensor, constant, write_tflite


class FloatNetwork:
    """Each method adds operators and returns their output."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.inputs, self.operators = [], []

    def to_bytes(self, *outputs):
        return write_tflite(self.operators, inputs=self.inputs, outputs=outputs)

    def input(self, name, *shape, dtype="float32"):
        self.inputs.append(Tensor(name=name, shape=shape, dtype=dtype))
        return self.inputs[-1]

    def op(self, kind, *operands, shape=None, dtype="float32", name=None, **options):
        """Operands that are no tensors become constants. Without ``shape`` they broadcast."""
        number, inputs = len(self.operators), []
        for place, x in enumerate(operands):
            if not isinstance(x, Tensor):
                x = np.asarray(x)
                x = constant(f"c{number}_{place}", x.astype("f" if x.dtype.kind == "f" else "i"))
            inputs.append(x)
        shape = shape or np.broadcast_shapes(*(x.shape for x in inputs))
        y = Tensor(name=name or f"{kind.lower()}_{number}", shape=tuple(shape), dtype=dtype)
        self.operators.append(Operator(kind, inputs, [y], options))
        return y

    def dense(self, x, channels, *, gains=1.0, reads=1.0, relu=False, name=None):
        """``gains`` scale each output channel, and ``reads`` the weights of each input channel."""
        depth, gains = x.shape[-1], np.broadcast_to(gains, channels)
        weights = self.rng.normal(0, depth**-0.5, (channels, depth)) * gains[:, None] * reads
        bias = self.rng.normal(0, 0.1, channels) * gains
        options = {"KeepNumDims": True, "FusedActivationFunction": int(relu)}
        shape = (*x.shape[:-1], channels)
        return self.op("FULLY_CONNECTED", x, weights, bias, shape=shape, name=name, **options)

    def conv(self, x, channels=None, *, gains=1.0, reads=1.0, relu=False):
        """3×3, and depthwise if no ``channels`` are given."""
        options = {"Padding": tflite.Padding.SAME, "StrideH": 1, "StrideW": 1}
        options["FusedActivationFunction"] = int(relu)
        kind, depth = "CONV_2D" if channels else "DEPTHWISE_CONV_2D", x.shape[-1]
        weights = self.rng.normal(0, 1 / 3, (channels or 1, 3, 3, depth)) * reads
        if channels:
            weights *= np.reshape(gains, (-1, 1, 1, 1)) / depth**0.5
        else:
            options |= {"DepthMultiplier": 1}
        bias = self.rng.normal(0, 0.1, channels or depth) * gains
        return self.op(kind, x, weights, bias, shape=(*x.shape[:3], len(bias)), **options)

    def reshape(self, x, *shape):
        return self.op("RESHAPE", x, shape, shape=shape)

    def transpose(self, x, *order):
        return self.op("TRANSPOSE", x, order, shape=[x.shape[axis] for axis in order])

    def join(self, axis, *parts):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.op("CONCATENATION", *parts, shape=shape, Axis=axis)

    def reduce(self, kind, x, axis):
        shape = list(x.shape)
        shape[axis] = 1
        return self.op(kind, x, [axis], shape=shape, KeepDims=True)

    def norm(self, x):
        """A layer norm, as the converters write it."""
        mean = self.reduce("MEAN", x, -1)
        variance = self.reduce("MEAN", self.op("SQUARED_DIFFERENCE", x, mean), -1)
        factor = self.op("RSQRT", self.op("ADD", variance, [1e-5]))
        y = self.op("MUL", self.op("SUB", x, mean), factor)
        return self.op("MUL", y, self.rng.uniform(0.5, 1.5, x.shape[-1]))

    def attention(self, x, hide, heads=2):
        """``hide`` masks the scores."""
        _, tokens, width = x.shape
        size = width // heads
        q, k, v = (
            self.transpose(self.reshape(self.dense(x, width), 1, tokens, heads, size), 0, 2, 1, 3)
            for _ in range(3)
        )
        scores = self.op("BATCH_MATMUL", q, k, shape=(1, heads, tokens, tokens), AdjY=True)
        shares = self.op("SOFTMAX", hide(self.op("MUL", scores, [size**-0.5])), Beta=1.0)
        mixed = self.op("BATCH_MATMUL", shares, v, shape=v.shape, AdjY=False)
        return self.dense(self.reshape(self.transpose(mixed, 0, 2, 1, 3), *x.shape), width)

    def block(self, x, hide=lambda scores: scores):
        x = self.op("ADD", x, self.attention(self.norm(x), hide))
        hidden = self.op("GELU", self.dense(self.norm(x), 2 * x.shape[-1]))
        return self.op("ADD", x, self.dense(hidden, x.shape[-1]))


def float_outputs(path, stacks):
    """The model's first output, for each sample of its inputs' stacks."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter, rows = Interpreter(model_path=str(path)), []
    interpreter.allocate_tensors()
    for sample in zip(*stacks, strict=True):
        for each, values in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(each["index"], values.reshape(each["shape"]))
        interpreter.invoke()
        rows.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    return np.concatenate(rows)
