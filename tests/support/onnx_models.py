"""Small float ONNX models, in ONNX's text syntax. A constant named like ``w_8_3`` is random."""

import re

import numpy as np
import onnx

MODELS = {
    "residual": (
        "float[N,3,12,11] x",
        """
        a = Conv<pads=[1,0,1,2], strides=[2,1]>(x, w_8_3_3_3, b_8)
        b = Relu(a)
        c = Conv<group=8, auto_pad="SAME_LOWER">(b, w_8_1_2_3)
        d = Add(b, c)
        e = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,0,0], ceil_mode=1>(d)
        f = Conv<group=2, dilations=[1,2], pads=[0,1,0,1]>(e, w_6_4_1_2)
        g = Flatten(f)
        y = Gemm<transB=1>(g, w_5_108, b_5)
        """,
    ),
    "squeeze and excite": (
        "float[1,4,9,9] x",
        """
        a = Conv(x, w_6_4_3_3)
        b = HardSwish(a)
        c = GlobalAveragePool(b)
        d = Conv(c, w_6_6_1_1)
        e = Sigmoid(d)
        f = Mul(b, e)
        g = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(f)
        h = AveragePool<kernel_shape=[3,3], strides=[2,2]>(g)
        i = ReduceMean<axes=[2,3], keepdims=0>(h)
        y = Softmax(i)
        """,
    ),
    "up and down": (
        "float[1,2,6,5] x",
        """
        a = ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, w_2_3_3_3, b_3)
        s = Constant<value=float[4]{1,1,2,2}>()
        b = Resize<mode="nearest">(x, , s)
        c = Concat<axis=1>(a, b)
        d = LeakyRelu<alpha=0.1>(c)
        p = Constant<value=int64[8]{0,0,1,0,0,1,0,2}>()
        e = Pad(d, p)
        f, g = Split<axis=1>(e)
        h = LRN<size=3, alpha=0.4>(g)
        y = Conv(h, w_4_3_1_1)
        """,
    ),
    "sequence": (
        "float[1,3,20] x",
        """
        a = Conv<pads=[2,0], dilations=[2]>(x, w_8_3_2)
        b = MaxPool<kernel_shape=[2], strides=[2]>(a)
        c = Transpose<perm=[0,2,1]>(b)
        d = MatMul(c, w_8_8)
        e = Tanh(d)
        f = MatMul(e, b)
        n = Shape<end=1>(f)
        r = Constant<value=int64[1]{-1}>()
        s = Concat<axis=0>(n, r)
        y = Reshape(f, s)
        """,
    ),
    "a head from PyTorch": (
        "float[1,3,6,6] x",
        """
        a = Conv(x, w_8_3_3_3)
        b = Relu(a)
        c = Conv(b, w_8_8_1_1)
        m = GlobalMaxPool(c)
        n = ReduceMean<axes=[2,3]>(c)
        d = Add(m, n)
        s = Constant<value=int64[2]{1,8}>()
        e = Reshape(d, s)
        y = Gemm<transB=1>(e, w_5_8, b_5)
        """,
    ),
}


def float_model(name):
    """The file's bytes, and some inputs."""
    given, body = MODELS[name]
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> net ({given}) => (float y) {{{body}}}'
    )
    rng = np.random.default_rng(0)
    for constant in dict.fromkeys(re.findall(r"\b[wb](?:_\d+)+", body)):
        shape = tuple(map(int, constant.split("_")[1:]))
        values = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, constant))
    model.graph.output[0].ClearField("type")
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    return model.SerializeToString(), rng.normal(size=(20, *shape)).astype(np.float32)


def save_text(folder, inputs, outputs, body, constants):
    """A model in operator set 21. ``outputs`` have no shapes, and ``constants`` are arrays."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> '
        f"net ({inputs}) => ({outputs}) {{{body}}}"
    )
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
        output.type.tensor_type.shape.SetInParent()
    onnx.save(model, path := folder / "model.onnx")
    return path
