"""One pass decides where each layer runs, and the manual says what it decides."""

import numpy as np
import pytest

from support.configs import SQUARE
from support.formulas import run_graph
from support.operators import CASES, operator_model
from systolite import Config, SystoliteError
from systolite.compiler import compile_graph
from systolite.compiler.passes import place
from systolite.compiler.passes.compose import compose_formulas
from systolite.importers import read_model
from systolite.importers.tflite.operators import READERS
from systolite.ir import graph as ir
from systolite.ir.tensors import DType, Tensor


def read(name, dtype="int8"):
    return read_model(operator_model(name, dtype, 0), name)


def placed(graph, config=SQUARE):
    return place.place_layers(compose_formulas(graph, config), config).layers


def test_importers_leave_the_choice_to_the_pass_and_declare_what_they_make():
    for case in CASES:
        graph = read(*case)
        assert not any(isinstance(layer, ir.HostLayer) for layer in graph.layers), case
        for layer in placed(graph):
            if layer.op in READERS:
                where = "host" if isinstance(layer, ir.HostLayer) else "core"
                assert where in place.places(READERS[layer.op].makes, Config()), case


def test_a_layer_goes_to_the_host_only_on_a_core_that_lacks_its_unit():
    graph, small = read("softmax", "uint8"), Config(vector_lanes=0)
    assert [type(layer) for layer in placed(graph)] == [ir.Formula, ir.Softmax, ir.Formula]
    assert [type(layer) for layer in placed(graph, small)] == [ir.HostLayer] * 3
    assert place.places(READERS["SOFTMAX"].makes, SQUARE) == {"core"}
    assert place.places(READERS["SOFTMAX"].makes, small) == {"host"}


ONE = ir.Scale.of(1)


@pytest.mark.parametrize(
    ("kind", "fields", "source"),
    [
        (ir.Softmax, {"scale": ONE}, "int16"),
    ],
)
def test_a_layer_that_nothing_can_run_is_refused(kind, fields, source):
    x, y = (Tensor(name="t", shape=(1, 4), dtype=dtype) for dtype in (source, "int16"))
    layer = kind(name="wide", op="OP", inputs=(x,), output=y, **fields)
    with pytest.raises(SystoliteError, match=f"'wide'. makes int16 from {source}, which neither"):
        compile_graph(ir.Graph(inputs=(x,), outputs=(y,), layers=(layer,)), Config())


def test_float_ends_leave_one_run_of_the_core_wherever_they_stand():
    inputs, outputs, layers = [], [], []
    for name in "ab":
        x, q, r, y = (
            Tensor(name=name, shape=(4,), dtype=t) for t in ("float32", "int8", "int8", "float32")
        )
        names = {"name": name, "op": "OP"}
        layers.append(ir.Quantise(inputs=(x,), output=q, ties="even", **names))
        layers.append(ir.Lookup(inputs=(q,), output=r, table=~DType.INT8.codes(), **names))
        layers.append(ir.Dequantise(inputs=(r,), output=y, **names))
        inputs.append(x)
        outputs.append(y)
    graph = ir.Graph(inputs=tuple(inputs), outputs=tuple(outputs), layers=tuple(layers))
    steps = compile_graph(graph, SQUARE).steps
    assert [getattr(step, "kernel", "core") for step in steps] == (
        ["quantize"] * 2 + ["core"] + ["dequantize"] * 2
    )
    values = [np.arange(4, dtype=np.float32) + n for n in (0, 9)]
    np.testing.assert_array_equal(run_graph(graph, values, SQUARE)[0], -1 - np.array(values))
