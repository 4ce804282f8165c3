"""A graph or a plan that would compile wrongly is stopped, and the message names the pass."""

import dataclasses

import numpy as np
import pytest

from support.example import MODEL
from systolite import Config, compiler
from systolite.compiler.plan import Plan
from systolite.compiler.verify import verify_plan
from systolite.importers import read_model
from systolite.ir.graph import Dense, Graph, Scale
from systolite.ir.tensors import Tensor
from systolite.ir.verify import InvalidIR
from systolite.ir.views import View

X, Y = Tensor(name="x", shape=(1, 4)), Tensor(name="y", shape=(1, 3))


def dense(x=X, y=Y, **fields):
    numbers = {"weights": np.ones((4, 3), np.int8), "bias": np.zeros(3, np.int32)}
    return Dense(name="d", op="DENSE", inputs=(x,), output=y, scale=Scale.of(1), **numbers | fields)


def changed(tensor, **fields):
    return dataclasses.replace(tensor, **fields)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([dense(y=changed(Y, dtype="float32"))], "cannot make float32 from int8"),
        ([dense(y=changed(Y, shape=(1, 2)))], r"cannot make the shape \(1, 2\)"),
        ([dense(clamp=(0, 255))], "clamps to"),
        ([dense(), dense()], "makes 'y' a second time"),
        ([dense(), dense(changed(X, name="z"), changed(Y))], "reads 'z' before it is made"),
        ([dense(changed(X, data=np.zeros(4, np.int32)))], "whose value is not int8"),
    ],
)
def test_a_faulty_graph(layers, message):
    graph = Graph(inputs=layers[0].inputs, outputs=(layers[-1].output,), layers=tuple(layers))
    with pytest.raises(InvalidIR, match=f"after importing: operator .*{message}"):
        compiler.compile_graph(graph, Config())


@pytest.fixture(scope="module")
def plan():
    graph = read_model(MODEL.read_bytes(), "model")
    for rewrite in compiler.GRAPH_PASSES:
        graph = rewrite(graph, Config())
    return compiler.make_plan(Plan(graph=graph, config=Config()))


def moved_out(op):
    return dataclasses.replace(op, target=View.of(op.target.tensor, op.target.shape, 1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda s: {"operations": s.operations[::-1]}, "is read before it is made"),
        (lambda s: {"operations": (moved_out(s.operations[0]),)}, "leaves '"),
        (
            lambda s: {
                "staging_bytes": 32_000,
                "residents": s.residents - {s.operations[0].target.tensor},
            },
            "overflow the buffer",
        ),
        (lambda s: {"tilings": {}}, "has no tiling"),
        (lambda s: {"addresses": dict.fromkeys(s.addresses, 0)}, "share bytes of the buffer"),
        (lambda s: {"addresses": dict.fromkeys(s.addresses, 65_535)}, "no place in the buffer"),
    ],
)
def test_a_faulty_plan(plan, fault, message):
    with pytest.raises(InvalidIR, match=message):
        verify_plan(plan.with_segments(lambda each: dataclasses.replace(each, **fault(each))))


def test_the_pass_at_fault_is_named(monkeypatch):
    def forget_all(plan):
        return dataclasses.replace(plan, stages=())

    monkeypatch.setattr(compiler, "PLAN_PASSES", (compiler.PLAN_PASSES[0], forget_all))
    with pytest.raises(InvalidIR, match="after forget_all: 'y' is read before"):
        compiler.compile_graph(Graph(inputs=(X,), outputs=(Y,), layers=(dense(),)), Config())
