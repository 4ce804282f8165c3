"""A small model for each ONNX operator and option, in the notation of ``onnx_qdq``."""

IMAGE = (1, 4, 6, 5)
ROWS = (2, 5, 24)


def case(body, shape=IMAGE, **shapes):
    """Inputs have ``shape``, unless they are given their own."""
    words = {word.strip("(),") for word in body.replace("(", " ").split()}
    return body, {name: shapes.get(name, shape) for name in "abpxkm" if name in words}


def resize(attributes, sizes="1,4,9,13"):
    return case(f"t = Resize<{attributes}>(a, , , i({sizes}))")


def aligned(name, mode="linear"):
    return f'mode="{mode}", coordinate_transformation_mode="{name}"'


FUNCTIONS = {
    **{
        op: f"t = {op}(a)"
        for op in (
            "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu "
            "HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink "
            "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"
        ).split()
    },
    "requantised": "u = Relu(a) t = Identity(u)",
    "Gelu by tanh": 't = Gelu<approximate="tanh">(a)',
    "Clip": "t = Clip(a, F(-1.3), F(2))",
    "a cube": "t = Pow(a, F(3))",
    "a power": "t = Pow(p, F(0.3))",
    "a power of a constant": "t = Pow(F(1.7), a)",
    "rsqrt": "u = Add(p, F(0.01)) v = Sqrt(u) t = Reciprocal(v)",
    "a chain": "u = Mul(a, F(1.7)) v = Tanh(u) w = Mul(a, v) t = Sub(F(2), w)",
    "a choice": "u = Greater(a, F(1)) v = Exp(a) t = Where(u, v, a)",
}
"""Of one input, and so tried on every code."""

ELEMENTWISE = {
    **{op: case(f"t = {op}(a, b)") for op in ("Add", "Sub", "Mul", "Max", "Min")},
    "Div": case("u = Div(a, b) t = Clip(u, F(-9), F(9))"),
    "Div by rows": case("u = Add(p, F(1)) v = Q(u) t = Div(a, v)", p=(6, 1)),
    "a constant divided": case("u = Add(p, F(1)) t = Div(c_4_1_5, u)"),
    "added to itself": case("u = Add(a, a) t = Sub(u, b)"),
    "Div by a size": case("u = Abs(b) v = Add(u, F(0.5)) t = Div(a, v)"),
    "Sum": case("t = Sum(a, b, p)", p=(5,)),
    "Mean": case("t = Mean(a, b, c_6_1)"),
    "both broadcast": case("t = Mul(a, b)", a=(4, 1, 5), b=(6, 1)),
    "a float for each channel": case("u = Mul(c_4_1_1, a) t = Sub(c_1_4_1_1, u)"),
    "a quantised constant first": case("t = Sub(w_4_6_5, a)"),
    "a constant with many scales": case("t = Add(a, w0_4_1_1)"),
    "PRelu": case("t = PRelu(a, c_4_1_1)"),
    "PRelu with quantised slopes": case("t = PRelu(a, w_4_1_1)"),
    "Clip by tensors": case("t = Clip(a, b, p)", b=(), p=()),
    "a gate": case("u = Sigmoid(b) t = Mul(a, u)"),
    "a gate as a quotient": case("u = Exp(b) v = Add(u, F(1)) t = Div(a, v)"),
    "a function of a sum": case("u = Add(a, b) t = Tanh(u)"),
    "a squared difference": case("u = Sub(a, b) t = Pow(u, F(2))"),
    "narrow and wide": case("u = Q8(a) v = Q16(b) t = Add(u, v)"),
    "narrow times wide": case("u = Q8(a) v = Q16(b) t = Mul(u, v)"),
    **{op: case(f"y = {op}(a, b)") for op in ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")},
    "Equal": case("u = Relu(a) v = Relu(b) y = Equal(u, v)"),
    "compared with constants": case("y = Less(a, c_4_1_1)"),
    "logic": case(
        "u = Less(a, b) v = Greater(p, F(2)) w = Xor(u, v) n = Not(u) o = Or(w, n) y = And(o, v)"
    ),
    "Where": case("u = Less(a, b) t = Where(u, p, a)", p=(4, 1, 1)),
    "Where by a mask": case("u = Cast<to=9>(m) t = Where(u, F(0.3), a)", m=(6, 5)),
    "Trilu": case("t = Trilu<upper=0>(a, I(1))"),
    "cast to integers": case("y = Cast<to=6>(a)"),
    "cast to bool and back": case("u = Relu(a) v = Cast<to=9>(u) w = Cast<to=1>(v) t = Mul(w, b)"),
    "the place of the largest id": case(
        "u = ArgMax<axis=-1>(k) t = Gather<axis=2>(a, u)", k=(2, 3)
    ),
    "cast from integers": case("u = Cast<to=1>(k) t = Mul(u, F(0.37))"),
    "integers, less a constant": case("u = Cast<to=1>(k) t = Sub(F(1), u)"),
    "integers": case(
        "u = ArgMax<axis=1>(a) v = Mul(u, k) w = Sub(v, I(4)) n = Div(w, I(3)) o = Mod(w, I(5)) "
        "r = Max(n, o) s = Abs(r) e = Less(k, m) y = Where(e, s, o)"
    ),
    "narrow integers": case(
        "n = ArgMin(a) w = Sub(n, k) u = Cast<to=2>(w) v = Add(u, u) y = Cast<to=5>(v)"
    ),
    "a scale for each channel": case(
        "u = QuantizeLinear(a, f(.1,.23,.031,.047), z) "
        "t = DequantizeLinear(u, f(.1,.23,.031,.047), z)".replace(
            "u = Q", "z = Constant<value=int8[4]{3,-7,0,9}>() u = Q"
        )
    ),
}

ROWWISE = {
    **{
        f"{op} on axis {n}": case(f"t = {op}<axis={n}>(a)")
        for op in ("Softmax", "LogSoftmax")
        for n in (1, 3)
    },
    "a long softmax": case("u = Mul(a, F(5)) t = Softmax(u)", (1, 5000)),
    "a softmax of one value": case("t = Softmax<axis=0>(a)"),
    "a causal mask": case(
        "u = Mul(a, F(0.7)) v = Expand(F(-inf), i(6,5)) w = Trilu(v, I(1)) s = Add(u, w) "
        "t = Softmax(s)"
    ),
    "a mask of the lowest float": case(
        "u = Cast<to=1>(m) v = Sub(F(1), u) w = Mul(v, F(-3.4028235e38)) s = Add(a, w) "
        "t = Softmax(s)",
        m=(6, 5),
    ),
    "a mask by Where": case("u = Cast<to=9>(m) s = Where(u, a, F(-1e9)) t = Softmax(s)"),
    "a mask of -10000": case(
        "u = Less(a, b) v = Where(u, F(0), F(-10000)) s = Add(a, v) t = Softmax(s)", (4, 30)
    ),
    "a mask as Hugging Face makes it": case(
        "u = Cast<to=1>(m) v = Sub(F(1), u) n = Cast<to=9>(v) w = Where(n, F(-3.4028235e38), v) "
        "e = Unsqueeze(w, i(1)) s = Add(a, e) r = Reshape(s, i(10,24)) o = Softmax(r) "
        "l = IsNaN(o) t = Where(l, F(0), o)",
        ROWS,
        m=(2, 24),
    ),
    **{
        f"a softmax with its division last, {name}": case(
            f"{scores} o = ReduceMax(s, i(-1)) d = Sub(s, o) t = Exp(d)", (4, 30)
        )
        for name, scores in {
            "of near scores": "s = Mul(a, F(0.3))",
            "of far scores": "s = Mul(a, F(40))",
            "with a mask": "u = Cast<to=9>(m) s = Where(u, a, F(-1e9))",
        }.items()
    },
    "LayerNormalization": case("t = LayerNormalization(a, c_24, v_24)", ROWS),
    "a norm of two axes": case("t = LayerNormalization<axis=1, epsilon=0.3>(a, w_5_24)", ROWS),
    "a norm of a sum": case("u = Add(a, b) t = LayerNormalization<epsilon=1e-12>(u, c_24)", ROWS),
    "two norms": case(
        "u = LayerNormalization(a, c_24) v = Add(u, b) t = LayerNormalization(v, v_24)", ROWS
    ),
    "a norm of faint rows": case(
        "u = Mul(a, f(1,0,.01,.002,.05)) v = Q(u) w = Transpose<perm=[0,2,1]>(v) "
        "t = RMSNormalization<epsilon=1e-9>(w, c_24)",
        (2, 24, 5),
    ),
    "a norm that is quantised inside": case(
        "u = ReduceMean(a, i(-1)) d = Sub(a, u) s = Pow(d, F(2)) v = ReduceMean(s, i(-1)) "
        "w = Q(v) r = Sqrt(w) t = Div(d, r)",
        ROWS,
    ),
    "a product with an inverse root": case(
        "u = Pow(p, F(-0.5)) v = Mul(a, u) t = Clip(v, F(-9), F(9))", (8, 400)
    ),
    "a quantised variance": case(
        "o = Mul(a, a) r = Mul(o, o) s = Mul(r, b) e = Q(s) u = ReduceMean(e, i(-1)) "
        "v = Sub(e, u) w = Pow(v, F(2)) t = ReduceMean(w, i(-1))",
        (2, 3, 384),
    ),
    "RMSNormalization": case("t = RMSNormalization(a, c_24)", ROWS),
    "BatchNormalization": case("t = BatchNormalization(a, c_4, c_4, c_4, v_4)"),
    "InstanceNormalization": case("t = InstanceNormalization(a, v_4, c_4)"),
    "GroupNormalization": case("t = GroupNormalization<num_groups=2>(a, v_4, c_4)"),
    "MeanVarianceNormalization": case("t = MeanVarianceNormalization(a)"),
    **{f"a norm of order {n}": case(f"t = LpNormalization<p={n}, axis=1>(a)") for n in (1, 2)},
    "LRN": case("t = LRN<size=3, alpha=0.4>(a)"),
    **{
        f"Reduce{op}": case(
            f"t = Reduce{op}<keepdims=0>({'p' if op == 'LogSum' else 'a'}, i(1,-1))"
        )
        for op in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")
    },
    "reduced over nothing": case("t = ReduceL2<noop_with_empty_axes=1>(a)"),
    "the sum of a product": case("u = Mul(a, b) t = ReduceSum(u, i(2))"),
    "the largest of a sum": case("u = Add(a, b) t = GlobalMaxPool(u)"),
    "less the mean": case("u = GlobalAveragePool(a) t = Sub(a, u)"),
    "less the largest": case("u = Add(a, b) v = ReduceMax(u, i(1)) t = Sub(u, v)"),
    "any": case("u = Greater(a, F(3)) y = ReduceMax<keepdims=0>(u, i(1))"),
    "a count": case("u = Less(a, b) v = Cast<to=7>(u) y = ReduceSum(v, i(0,2))"),
    "ArgMin": case("y = ArgMin<axis=2, keepdims=0>(a)"),
    "the last ArgMax": case("u = Clip(a, , F(1)) y = ArgMax<axis=1, select_last_index=1>(u)"),
    "CumSum": case("t = CumSum(a, I(3))"),
    "CumSum backwards": case("t = CumSum<exclusive=1, reverse=1>(a, I(-2))"),
    "CumSum of integers": case("u = Less(a, b) v = Cast<to=7>(u) y = CumSum(v, I(1))"),
}

MOVES = {
    "Gather": case("t = Gather<axis=2>(a, k)", k=(2, 3)),
    "Gather by constants": case("t = Gather<axis=1>(a, i(3,0,-1,1,2))"),
    "Gather by one constant": case("t = Gather<axis=2>(a, I(-2))"),
    "an embedding": case("u = Gather(w_7_5, k) t = Add(u, a)", k=(6,)),
    "an embedding with many scales": case("u = Gather(w0_7_5, k) t = Add(u, a)", k=(6,)),
    "an embedding of floats": case("t = Gather(c_7_5, k)", k=(6,)),
    "GatherElements": case("t = GatherElements<axis=1>(a, k)", k=(1, 7, 6, 3)),
    "GatherND": case("t = GatherND(a, k)", (3, 4, 5), k=(6, 2)),
    "GatherND in batches": case("t = GatherND<batch_dims=1>(a, k)", (3, 4, 5), k=(3, 2, 1)),
    "ScatterND": case("t = ScatterND(a, k, b)", (3, 4, 5), k=(1, 2), b=(1, 5)),
    "ScatterElements": case("t = ScatterElements<axis=1>(a, k, b)", (3, 4), k=(3, 1), b=(3, 1)),
    "Tile": case("t = Tile(a, i(2,1,3,2))"),
    "Expand": case("t = Expand(a, i(2,1,3,1))", (4, 1, 5)),
    **{
        f"Pad by {m}": case(f't = Pad<mode="{m}">(a, i(0,1,2,0,0,0,3,4))')
        for m in ("reflect", "edge", "wrap")
    },
    "Pad that crops": case("t = Pad(a, i(0,0,-1,2,0,1,1,-2), F(0.77))"),
    **{
        f"DepthToSpace by {m}": case(f't = DepthToSpace<blocksize=2, mode="{m}">(a)', (1, 8, 3, 2))
        for m in ("DCR", "CRD")
    },
    "SpaceToDepth": case("t = SpaceToDepth<blocksize=2>(a)", (1, 3, 4, 6)),
    "joined with a constant": case("t = Concat<axis=2>(c_1_4_1_5, a, b)"),
    "a rotation of halves": case(
        "u, v = Split<axis=-1, num_outputs=2>(a) n = Neg(v) r = Concat<axis=-1>(n, u) "
        "s = Mul(r, c_5_24) o = Mul(a, v_5_24) t = Add(s, o)",
        ROWS,
    ),
    **{
        f"resized {mode} by {name}": resize(aligned(name, mode))
        for mode in ("nearest", "linear")
        for name in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners")
    },
    "doubled": resize('mode="linear"', "1,4,12,10"),
    "shrunk": resize('mode="linear"', "1,4,4,2"),
    "shrunk smoothly": resize('mode="linear", antialias=1', "1,4,4,2"),
    "resized symmetrically": case(
        f"t = Resize<{aligned('half_pixel_symmetric')}>(a, , f(1,1,1.3,1.7))"
    ),
    "resized with channels last": resize('mode="linear"', "1,7,9,5"),
    "a sequence resized": case('t = Resize<mode="linear">(a, , f(1,1,3))', ROWS),
    "cubic": resize('mode="cubic"'),
    "cubic within": resize('mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1'),
    "cropped and resized": case(
        f"t = Resize<{aligned('tf_crop_and_resize')}, extrapolation_value=1.5>"
        "(a, f(0,0,.1,.3,1,1,.8,1.3), , i(1,4,5,7))"
    ),
    "resized in proportion": case(
        't = Resize<axes=[2,3], keep_aspect_ratio_policy="not_larger">(a, , , i(9,13))'
    ),
}

FILTERS = {
    "Conv": case("u = Conv<pads=[1,0,1,2], strides=[2,1]>(a, w0_6_4_3_3, c_6) t = Relu(u)"),
    "depthwise": case("t = Conv<group=4>(a, w0_8_1_2_3)"),
    "from narrow to wide": case("u = Q8(a) v = Conv(u, w0_6_4_3_3) w = Q16(v) t = Neg(w)"),
    "from wide to narrow": case("u = Q16(a) v = Conv(u, w0_6_4_3_3) w = Q8(v) t = Neg(w)"),
    "int16 weights": case("t = Conv(a, W0_6_4_3_3, c_6)"),
    "scales along the inputs": case("t = MatMul(a, w0_5_7)"),
    "a norm after a filter": case(
        "u = Conv(a, w0_6_4_3_3) v = BatchNormalization(u, c_6, c_6, c_6, v_6) w = Relu(v) "
        "t = MaxPool<kernel_shape=[2,2]>(w)"
    ),
    "a function after a filter": case("u = Conv(a, w0_6_4_3_3, c_6) t = Swish(u)"),
    "a residual": case("u = Conv(a, w0_4_4_1_1, c_4) v = Add(u, a) t = Relu(v)"),
    "a clipped input": case("u = Relu(a) v = Mul(u, F(0.3)) t = Conv(v, w0_6_4_3_3)"),
    "an input after a Relu": case("u = Relu(a) t = Conv(u, w0_6_4_3_3)"),
    "a computed bias": case("t = Conv(a, w0_6_4_3_3, b)", b=(6,)),
    "flattened": case("u = Conv(a, w0_3_4_3_3) v = Flatten(u) w = Q(v) t = MatMul(w, w1_36_7)"),
    "flattened for good": case("u = Conv(a, w0_3_4_3_3) v = Flatten(u) t = Add(v, c_36)"),
    "ConvTranspose in groups": case("t = ConvTranspose<group=2, strides=[2,1]>(a, w_4_3_3_2, c_6)"),
    "ConvTranspose, dilated": case(
        "t = ConvTranspose<dilations=[2,3], strides=[3,2], pads=[1,0,2,1], output_padding=[2,1]>"
        "(a, w1_4_3_3_2)"
    ),
    "ConvTranspose to a shape": case(
        "t = ConvTranspose<strides=[2,2], output_shape=[12,12]>(a, w1_4_3_3_3)"
    ),
    **{
        f"ConvTranspose by {mode}": case(
            f't = ConvTranspose<strides=[2,3], auto_pad="{mode}">(a, w1_4_3_3_2)'
        )
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    },
    "ConvTranspose of a sequence": case("t = ConvTranspose<strides=[2]>(a, w1_5_3_4)", ROWS),
    "Gemm": case("t = Gemm<alpha=-0.7, beta=2.0, transA=1, transB=1>(a, w0_7_9, c_7)", (9, 4)),
    "a bias for each row": case("t = Gemm(a, w1_9_7, c_4_1)", (4, 9)),
    "Gemm of three inputs": case("t = Gemm<transB=1>(a, b, p)", (4, 9), p=(4,)),
    "weights on the left": case("t = MatMul(w0_7_6, a)"),
    "a stack of weights": case("t = MatMul(a, w2_4_5_3)"),
    "a matrix and a vector": case("u = MatMul(a, w_5) v = Q(u) t = MatMul(b, v)", b=(4,)),
    "narrow times wide matrices": case("u = Q8(a) v = Q16(b) t = MatMul(u, v)", b=(5, 3)),
    "attention": case(
        "u = Transpose<perm=[0,2,1]>(b) v = MatMul(a, u) w = Div(v, F(9)) s = Add(w, c_5_5) "
        "n = Softmax(s) o = Q(n) t = MatMul(o, b)",
        ROWS,
    ),
    "a product that is split": case(
        "u = MatMul(a, w1_5_6) v, w = Split<axis=3, num_outputs=2>(u) "
        "n = Q(v) o = Q(w) t = Sub(n, o)"
    ),
    "scaled scores": case("u = MatMul(a, b) t = Mul(u, F(0.125))", b=(5, 3)),
    "MaxPool": case(
        "t = MaxPool<kernel_shape=[3,2], dilations=[1,2], strides=[2,2], ceil_mode=1>(a)"
    ),
    "AveragePool": case("t = AveragePool<kernel_shape=[3,3], pads=[1,1,0,1]>(a)"),
    "an average past the padding": case(
        "t = AveragePool<kernel_shape=[3,3], strides=[2,3], pads=[1,1,1,1], ceil_mode=1, "
        "count_include_pad=1>(a)"
    ),
    "a dilated average": case(
        "t = AveragePool<kernel_shape=[3,3], dilations=[2,1], pads=[1,1,2,0]>(a)"
    ),
    "an average of a sequence": case(
        "t = AveragePool<kernel_shape=[5], strides=[3], ceil_mode=1>(a)", ROWS
    ),
    "an average of a sum": case(
        "u = Add(a, b) t = AveragePool<kernel_shape=[3,3], pads=[1,1,0,1]>(u)"
    ),
    "pools of a volume": case(
        "u = MaxPool<kernel_shape=[2,2,2], pads=[1,0,0,0,1,0]>(a) v = Q(u) "
        "t = AveragePool<kernel_shape=[1,3,3]>(v)",
        (1, 2, 3, 4, 5),
    ),
}

STEPS = (4, 2, 5)
RECURRENCES = {
    "LSTM": case("t = LSTM<hidden_size=3>(a, c_1_12_5, c_1_12_3, c_1_24)", STEPS),
    "an LSTM both ways, from a state": case(
        'u, h, n = LSTM<hidden_size=3, direction="bidirectional", clip=3.0>'
        "(a, w_2_12_5, w1_2_12_3, , , b, p, c_2_9) t = Concat<axis=0>(h, n)",
        (2, 2, 3),
        a=(2, 2, 5),
    ),
    "GRU": case('t = GRU<hidden_size=3, direction="reverse">(a, w_1_9_5, c_1_9_3, c_1_18)', STEPS),
    "PyTorch's GRU, with lengths": case(
        "u = Add(m, I(2)) n = Cast<to=6>(u) "
        "t = GRU<hidden_size=3, linear_before_reset=1>(a, c_1_9_5, c_1_9_3, c_1_18, n, b)",
        (3, 2, 5),
        m=(2,),
        b=(1, 2, 3),
    ),
    "two RNNs": case(
        "u = RNN<hidden_size=3>(a, c_1_3_5, w_1_3_3) v = Squeeze(u, i(1)) "
        "s, t = RNN<hidden_size=2>(v, c_1_2_3, w_1_2_2)",
        STEPS,
    ),
}

ON_THE_CORE = ELEMENTWISE | ROWWISE | MOVES | FILTERS | RECURRENCES

WITH_FLOATS = {
    "a power of two tensors": case("t = Pow(p, a)", p=(6, 5)),
    "a floor of a sum": case("u = Mul(a, b) v = Floor(u) t = Add(v, a)"),
    "a quotient that can be infinite": case("u = Div(a, b) v = Atan(u) t = Erf(v)"),
    "ReduceProd": case("t = ReduceProd(a, i(1))"),
    "a float input, clipped": case("u = Clip(x, F(-1), F(0.5)) v = Q(u) t = Add(v, a)"),
    "a float input, scaled": case("u = Sub(x, c_4_1_1) v = Gelu(u) t = Mul(v, a)"),
    "norms of floats": case(
        "u = LayerNormalization(x, c_24) v = LogSoftmax<axis=1>(u) t = Add(v, a)", ROWS
    ),
    "pools of floats": case(
        "u = MaxPool<kernel_shape=[2,2]>(x) "
        "v = AveragePool<kernel_shape=[2,2]>(u) t = LRN<size=3>(v)"
    ),
    "an LSTM of floats": case("t = LSTM<hidden_size=3>(x, c_1_12_5, c_1_12_3, c_1_24)", STEPS),
    "a float state": case("t = GRU<hidden_size=3>(a, c_1_9_5, c_1_9_3, , , x)", STEPS, x=(1, 2, 3)),
    "sums as the output": case("u = Conv(a, w0_6_4_3_3, c_6) y = Relu(u)"),
    "a softmax as the output": case("u = MatMul(a, w1_5_7) y = Softmax<axis=1>(u)"),
    "a norm as the output": case("y = LayerNormalization(a, c_24)", ROWS),
    "outputs joined": case("u = Sigmoid(b) y = Concat<axis=1>(a, u)"),
}
"""The host has a part in these."""
