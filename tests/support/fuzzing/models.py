"""A model from the tests' own builders, damaged, then read, compiled and run."""

import functools

import systolite
from support import arithmetic, flow_cases, onnx_cases, onnx_qdq, operators
from support.damage import damaged
from support.fuzzing import onnx_changes, tflite_changes
from systolite.runtime.backends import CoreChoice
from systolite.workload import compile_model, model_only

_ONNX_CASES = onnx_cases.ON_THE_CORE | onnx_cases.WITH_FLOATS
_CONFIGS = ["8x8", "8x8,vector_lanes=0,data_movement=false,int16_activations=false", "16x16"]
MOST_VALUES = 1 << 18
"""A sound model with more in its tensors is only read, as running it rightly takes long."""
MOST_STEPS = 256
"""ONNX's recurrences are written out for each step, and its antialiasing for each tap."""


def _arithmetic_model(name, dtype, seed):
    return arithmetic.side_by_side([arithmetic.case(name, dtype, seed)])


_TFLITE_CASES = [
    (operators.operator_model, operators.CASES),
    (flow_cases.flow_model, flow_cases.CASES),
    (_arithmetic_model, list(arithmetic.CASES)),
]


@functools.cache
def _tflite_graph(build, case):
    return tflite_changes.described(lambda: build(*case, 0))


@functools.cache
def _onnx_file(name, dtype):
    return onnx_qdq.qdq_model(*_ONNX_CASES[name], dtype, count=1).data


def _damaged_tflite(rng):
    build, cases = rng.choice(_TFLITE_CASES)
    graph, chance = _tflite_graph(build, rng.choice(cases)), rng.random()
    if chance < 0.7:
        return tflite_changes.changed(graph, rng)
    change = damaged if chance < 0.9 else tflite_changes.with_a_bad_index
    return change(tflite_changes.written(graph), rng)


def _damaged_onnx(rng):
    data = _onnx_file(rng.choice(list(_ONNX_CASES)), rng.choice(["int8", "uint8", "int16"]))
    return (onnx_changes.changed if rng.random() < 0.85 else damaged)(data, rng)


def _is_rightly_slow_to_read(model):
    nodes = model.onnx.proto.graph.node if model.onnx else ()
    words = {word for node in nodes for word in (node.op_type, *(a.name for a in node.attribute))}
    longest = max((length for shape in model.shapes.values() for length in shape), default=0)
    return longest > MOST_STEPS and not words.isdisjoint({"RNN", "GRU", "LSTM", "antialias"})


def is_rightly_slow(model):
    if _is_rightly_slow_to_read(model):
        return True
    tensors = {t for layer in model.graph.layers for t in (*layer.inputs, layer.output)}
    return sum(tensor.size for tensor in {*tensors, *model.graph.inputs}) > MOST_VALUES


def trial(rng, folder):
    suffix, make = rng.choice([("tflite", _damaged_tflite), ("onnx", _damaged_onnx)])
    (path := folder / f"damaged.{suffix}").write_bytes(make(rng))
    if is_rightly_slow(model := model_only(path)):
        return
    compile_model(model, CoreChoice.parse(rng.choice(_CONFIGS))).save(path := folder / "program")
    try:
        program = systolite.Program.load(path)
    except systolite.SystoliteError as error:
        raise AssertionError("the compiler made a program that does not open") from error
    systolite.run(program, backend="model")
