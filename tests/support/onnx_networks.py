"""Seeded random ONNX networks of every kind of operator, with some results left unquantised."""

import math
import random
import tempfile
from collections import Counter
from pathlib import Path

import systolite
from support.onnx_qdq import TYPES, qdq_model, shape_of

SMOOTH = """Abs Celu Elu Erf Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Relu Selu Sigmoid Sin
Softplus Softsign Swish Tanh"""
ANYWHERE = [
    *(f"@ = {op}($)" for op in SMOOTH.split()),
    *(f"@ = {op}($, #)" for op in ("Add", "Sub", "Mul", "Max", "Min", "Mean")),
    "@ = Clip($, F(-0.7), F(1.9))",
    "@ = Mul($, c_{c}_1_1)",
    "@ = Sub(w_{h}_{w}, $)",
    "@ = PRelu($, c_{c}_1_1)",
    "@ = BatchNormalization($, c_{c}, v_{c}, c_{c}, v_{c})",
    "@ = Softmax<axis={axis}>($)",
    "@ = LogSoftmax<axis={axis}>($)",
    "@ = LayerNormalization<epsilon=0.01>($, c_{w}, v_{w})",
    "@ = RMSNormalization<axis=2, epsilon=0.01>($, c_{h}_{w})",
    "@ = InstanceNormalization<epsilon=0.01>($, c_{c}, v_{c})",
    "@ = LRN<size=3, alpha=0.1>($)",
    "@ = CumSum<reverse={flag}>($, I({axis}))",
    *(f"@ = Reduce{op}($, i({{axis}}))" for op in ("Sum", "Mean", "Max", "Min", "L1", "L2")),
    "@u = GlobalAveragePool($) @ = Mul($, @u)",
    "@ = MaxPool<kernel_shape=[2,3], pads=[1,1,0,1], strides=[{step},1]>($)",
    "@ = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,{step}], ceil_mode=1, "
    "count_include_pad={flag}>($)",
    "@ = Transpose<perm=[0,{order}]>($)",
    "@ = Reshape($, i(1,{w},{c},{h}))",
    "@ = Concat<axis={axis}>($, #)",
    "@ = Slice($, i(-1), i(-99), i({axis}), i(-{step}))",
    '@ = Pad<mode="edge">($, i(0,0,1,0,0,{flag},0,2))',
    "@ = Pad($, i(0,0,1,1,0,0,1,{flag}))",
    "@ = Tile($, i(1,1,{step},2))",
    "@ = Gather<axis={axis}>($, i(0,-1,0))",
    "@u = Tile($, i(1,4,1,1)) @ = DepthToSpace<blocksize=2>(@u)",
    '@ = Resize<mode="linear">($, , f(1,1,2,{step}))',
    '@ = Resize<mode="cubic", coordinate_transformation_mode="align_corners">($, , , i(1,{c},5,9))',
    "@ = Resize($, , f(1,1,1.5,2))",
]
"""``$`` is the input, ``#`` another of its shape, and ``@`` the result."""
ON_QUANTISED = [
    *["@ = Conv<pads=[1,1,1,1], strides=[{step},1]>($, w0_{n}_{c}_3_3, c_{n})"] * 4,
    *["@ = Conv($, w_{c}_{c}_1_1)"] * 3,
    "@ = Conv($, W0_{n}_{c}_1_1)",
    "@ = Conv<group={c}, pads=[0,1,1,1]>($, w0_{c}_1_2_3)",
    "@ = ConvTranspose<strides=[{step},2], dilations=[{step},1]>($, w1_{c}_{n}_2_3)",
    "@u = MatMul($, w1_{w}_{n}) @ = Add(@u, c_{n})",
    "@u = Transpose<perm=[0,1,3,2]>($) @ = MatMul($, @u)",
    "@u = Greater($, c_{w}) @ = Where(@u, $, #)",
    "@u = Abs($) @v = Add(@u, F(0.5)) @ = Div(#, @v)",
    "@u = Abs($) @ = Sqrt(@u)",
    "@u = ArgMax<axis={axis}>($) @ = GatherElements<axis={axis}>(#, @u)",
    "@ = LpNormalization<axis={axis}>($)",
    "@u = Reshape($, i({c},{h},{w})) @ = GRU<hidden_size=2>(@u, w_1_6_{w}, w_1_6_2)",
    "@u = Reshape($, i({c},{h},{w})) @ = LSTM<hidden_size=2>(@u, w_1_8_{w}, c_1_8_2)",
]
"""These need an exact input: the array's layers, and what a last bit could tip over."""
_MOST_VALUES = 1500


def random_onnx_network(seed):
    rng = random.Random(seed)
    shape = (1, *(rng.randint(2, 7) for _ in range(3)))
    given, lines, last, is_quantised = {"a": shape, "b": shape}, [], "a", True
    shapes = dict(given)
    for n in range(rng.randint(2, 6)):
        _, c, h, w = shape = shapes[last]
        template = rng.choice(ON_QUANTISED if is_quantised and rng.random() < 0.45 else ANYWHERE)
        line = template.format(
            c=c,
            h=h,
            w=w,
            n=rng.randint(1, 9),
            axis=rng.randint(1, 3),
            step=rng.randint(1, 2),
            flag=rng.randint(0, 1),
            order=",".join(rng.sample("123", 3)),
        )
        other = rng.choice([name for name in shapes if shapes[name] == shape])
        line = line.replace("$", last).replace("#", other).replace("@", last := f"n{n}")
        if "hidden_size" in line:
            line += f" {last}t = Transpose<perm=[1,0,2,3]>({last})"
            last += "t"
        shapes[last] = shape_of(last, line, shapes)
        if is_quantised := rng.random() < 0.7:
            line += f" q{n} = Q{rng.choice(['', '', '', 8, 16])}({last})"
            shapes[f"q{n}"], last = shapes.pop(last), f"q{n}"
        lines.append(line)
        if math.prod(shapes[last]) > _MOST_VALUES:
            break
    body = " ".join([*lines, f"t = Add({last}, F(0.1))"])
    return qdq_model(body, given, rng.choice(TYPES), seed=seed, count=2), body


def trial(config, seed, backend="model"):
    """Every quantised tensor against onnxruntime's."""
    made, body = random_onnx_network(seed)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model.onnx").write_bytes(made.data)
        result = systolite.check(path, made.samples, config=config, backend=backend)
    assert (result.reference, result.first_difference) == ("onnxruntime", None), body
    return Counter({f"ONNX networks on {backend}": 1})
