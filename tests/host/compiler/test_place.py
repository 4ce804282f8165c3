"""One pass decides where each layer runs, and the manual says what it decides."""

import pytest

from support.operators import CASES, operator_model
from systolite import Config, SystoliteError
from systolite.compiler import compile_graph
from systolite.compiler.passes import place
from systolite.importers import read_model
from systolite.importers.tflite.operators import READERS
from systolite.ir import graph as ir
from systolite.ir.tensors import DType, Tensor


def read(name, dtype="int8"):
    return read_model(operator_model(name, dtype, 0), name)


def kinds(graph):
    return [type(layer) for layer in place.place_layers(graph, Config()).layers]


def test_importers_leave_the_choice_to_the_pass_and_declare_what_they_make():
    for case in CASES:
        graph = read(*case)
        for layer, placed in zip(graph.layers, kinds(graph), strict=True):
            assert not isinstance(layer, ir.HostLayer), case
            if layer.op in READERS:
                where = "host" if placed is ir.HostLayer else "core"
                assert where in place.places(READERS[layer.op].makes, Config()), case


def test_a_layer_stays_on_a_core_that_has_its_types(monkeypatch):
    graph = read("softmax", "uint8")
    assert kinds(graph) == [ir.HostLayer] * 3
    monkeypatch.setattr(place, "core_types", lambda _: {ir.Softmax: {(DType.INT8, DType.INT8)}})
    assert kinds(graph) == [ir.HostLayer, ir.Softmax, ir.HostLayer]
    assert place.places(READERS["SOFTMAX"].makes, Config()) == {"core"}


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
