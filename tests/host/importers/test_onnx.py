"""ONNX models, quantised by onnxruntime, against onnxruntime."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import systolite
from support.onnx_models import MODELS, float_model


@pytest.fixture
def source(request, tmp_path):
    data, samples = float_model(getattr(request, "param", "residual"))
    (tmp_path / "float.onnx").write_bytes(data)
    return tmp_path / "float.onnx", samples


def check(path, samples, **options):
    result = systolite.check(path, samples, **options)
    assert (result.reference, result.first_difference) == ("onnxruntime", None)
    assert len(result.layers) >= 5
    assert (
        sum(layer.differing for layer in result.layers)
        < sum(layer.values for layer in result.layers) / 1000
    )


@pytest.mark.parametrize("source", MODELS, indirect=True)
def test_through_quantize(source):
    path, samples = source
    [drift] = systolite.quantize(path, samples, made := path.with_name("int8.onnx"))
    assert 0 < drift.rms < drift.float_rms / 15
    check(made, samples[:4], backend="rtl")
    on_host = [layer for layer in systolite.compile(made).layers if layer.where == "host"]
    assert not [x for x in on_host if x.macs or x.op in ("Conv", "ConvTranspose", "Gemm", "MatMul")]


@pytest.mark.parametrize(
    ("source", "form"),
    [*product(["residual", "sequence"], ["QDQ", "QOperator"]), ("a head from PyTorch", "QDQ")],
    indirect=["source"],
)
def test_unsigned_activations_and_weights(source, form):
    path, samples = source
    feed = iter({"x": sample[None]} for sample in samples)
    unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
    reader, made = SimpleNamespace(get_next=lambda: next(feed, None)), path.with_name("uint8.onnx")
    quantization.quantize_static(path, made, reader, quantization.QuantFormat[form], **unsigned)
    check(made, samples, backend="model")


def test_refusals(source):
    path, samples = source
    with pytest.raises(
        systolite.SystoliteError, match=r"float activations.*\n.*systolite quantize"
    ):
        systolite.compile(path)
    systolite.quantize(path, samples, made := path.with_name("int8.onnx"))
    with pytest.raises(systolite.SystoliteError, match="already quantised"):
        systolite.quantize(made, samples, path.with_name("twice.onnx"))

    def edited(op, edit):
        model = onnx.load(made)
        edit(next(node for node in model.graph.node if node.op_type == op))
        onnx.save(model, path)
        with pytest.raises(systolite.SystoliteError) as caught:
            systolite.compile(path)
        return str(caught.value)

    assert "not supported: 'GridSample'" in edited(
        "Add", lambda n: setattr(n, "op_type", "GridSample")
    )
    path.write_bytes(made.read_bytes()[:999])
    with pytest.raises(systolite.SystoliteError, match="cut short"):
        systolite.compile(path)


def test_the_batch_axis_can_be_given_samples(source):
    path, samples = source
    systolite.quantize(path, samples, made := path.with_name("int8.onnx"))
    alone, together = (
        systolite.run(made, samples, backend="model", batch=n).outputs for n in (1, 8)
    )
    np.testing.assert_array_equal(alone, together)
