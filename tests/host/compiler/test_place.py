"""One pass decides where each layer runs, and the manual says what it decides."""

import pytest

from support.configs import SQUARE
from support.operators import CASES, operator_model
from systolite import Config, SystoliteError
from systolite.compiler import compile_graph
from systolite.compiler.passes import place
from systolite.compiler.passes.compose import compose_formulas
from systolite.importers import read_model
from systolite.importers.tflite.operators import READERS
from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor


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
    assert [type(layer) for layer in placed(graph)] == [ir.Formula] * 3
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
