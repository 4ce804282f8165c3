"""Each kind of layer has a rule, which takes what the importers make and stops a faulty one."""

import dataclasses

import pytest

from support.operators import BOTH_TYPES, INT8_ONLY, operator_model
from systolite.importers import read_model
from systolite.ir import graph as ir
from systolite.ir.verify import RULES, InvalidIR, verify_graph


def verify(layer, batch=1, **changes):
    layer = dataclasses.replace(layer, **changes)
    verify_graph(ir.Graph(inputs=layer.inputs, outputs=(), layers=(layer,), batch=batch))


@pytest.fixture(scope="module")
def layers():
    """One of each kind that a ``.tflite`` file gives."""
    models = [operator_model(name, "int8", 0) for name in BOTH_TYPES | INT8_ONLY]
    return {type(layer): layer for model in models for layer in read_model(model, "m").layers}


def test_every_kind_has_a_rule():
    names = (getattr(ir, name) for name in ir.__all__)
    bases = {ir.Layer, ir.PerSample, ir.Indexed, ir.Weighted, ir.Reduction}
    assert {each for each in names if issubclass(each, ir.Layer)} - bases == set(RULES)


def test_a_new_kind_inherits_no_rule(layers):
    class Sharpened(ir.Softmax):
        pass

    with pytest.raises(InvalidIR, match=r"is a Sharpened, for which .* no rule"):
        verify(Sharpened(**vars(layers[ir.Softmax])))


def test_an_output_of_the_wrong_shape_or_type_is_stopped(layers):
    assert len(layers) > 20
    for kind, layer in layers.items():
        verify(layer)
        y = dataclasses.replace(layer.output, initial=None)
        with pytest.raises(InvalidIR, match="cannot make the shape"):
            verify(layer, output=dataclasses.replace(y, shape=(1,)))
        if kind not in (ir.Cast, ir.Arithmetic, ir.Formula):  # These convert.
            with pytest.raises(InvalidIR, match="cannot make bool from"):
                verify(layer, output=dataclasses.replace(y, dtype="bool"))


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        (ir.Softmax, {"clamp": (0, 5)}, "would ignore"),
        (ir.Softmax, {"inputs": ()}, "has 0 inputs"),
        (ir.Transpose, {"batch": 2}, "does not fit a batch of 2"),
        (ir.Transpose, {"axes": (0, 0, 1, 2)}, "cannot make the shape"),
        (ir.Gather, {"axis": 3}, "cannot make the shape"),
    ],
)
def test_a_faulty_field_is_stopped(layers, kind, changes, message):
    with pytest.raises(InvalidIR, match=message):
        verify(layers[kind], **changes)
