"""Functions of one value become one table, and that goes behind the layer before it."""

import dataclasses

import numpy as np
import pytest

import systolite
from support.channels import FAST, Net, checked, cycles_of
from support.configs import SQUARE, TINY
from support.formulas import run_graph
from systolite.compiler.passes.tables import merge_tables
from systolite.ir import graph as ir
from systolite.ir.formula import Term
from systolite.ir.tensors import Tensor
from systolite.references.golden import open_golden
from systolite_hdl.spec import isa

SHAPE = (1, 8, 8, 16)


def counted(result, *kinds):
    code = result.program.instructions(*result.program.steps)
    return sum(isinstance(each, kinds) for each in code)


@pytest.mark.parametrize("function", [Net.silu, Net.hard_swish])
@pytest.mark.parametrize("maker", ["conv", "add", "multiply", "mean"])
def test_an_activation_takes_no_pass(function, maker):
    net = Net(1)
    x = net.input(SHAPE)
    match maker:
        case "conv":
            x = net.conv(x, 16)
        case "mean":
            x = net.mean(x)
        case _:
            x = net.pairwise(maker[:3].upper(), x, net.input(SHAPE))
    net.requantised(function(net, x))
    result = checked(net.to_bytes(), SQUARE)
    assert counted(result, isa.Activate, isa.Add, isa.Multiply) == 1
    assert [layer.op for layer in result.layers] == [op.op for op in net.operators]


@pytest.mark.parametrize("seed", range(20))
def test_random_functions_of_two_tensors(seed):
    """Each step reads any earlier tensors, and some are outputs."""
    net = Net(seed)
    pick, image = net.rng.choice, net.input(SHAPE)
    made = [net.conv(image, 16), image]
    for _ in range(8):
        x, op = pick(made[-3:]), pick(["ADD", "SUB", "MUL"])
        match net.rng.integers(6):
            case 0:
                made.append(pick([net.logistic, net.tanh, net.requantised])(x))
            case 1:
                made.append(net.pairwise(op, x, net.number(net.rng.normal())))
            case 2:
                made.append(net.reshape(net.tanh(net.reshape(x, (1, 1024))), SHAPE))
            case 3:
                made.append(net.pairwise(op, x, net.constant((16,))))
            case _:
                made.append(net.pairwise(op, x, pick(made), pick(["NONE", "RELU"])))
    outputs = dict.fromkeys([made[-1], *pick(made[2:], 2)])
    checked(net.to_bytes(*outputs), pick([SQUARE, FAST, TINY]))


def test_a_second_table_reads_the_first_ones_results():
    net = Net(2)
    x = net.silu(net.conv(net.input(SHAPE), 16))
    result = checked(net.to_bytes(x, net.requantised(x)), SQUARE)
    assert counted(result, isa.Add, isa.Multiply) == 1


def test_of_two_tables_the_one_that_tells_the_other_is_fused():
    x, y, halved, flipped = (Tensor(name=name, shape=(4, 64)) for name in "xyhf")
    codes, names = x.dtype.codes().astype(np.int8), {"name": "", "op": ""}
    arithmetic = {"weights": np.eye(64, dtype=np.int8), "bias": np.zeros(64, np.int32)}
    layers = (
        ir.Dense(inputs=(x,), output=y, scale=ir.Scale.of(1), **arithmetic, **names),
        ir.Lookup(inputs=(y,), output=halved, table=codes // 2, **names),
        ir.Lookup(inputs=(y,), output=flipped, table=~codes, **names),
    )
    graph = ir.Graph(inputs=(x,), outputs=(halved, flipped), layers=layers)
    program = systolite.compiler.compile_graph(graph, SQUARE)
    result = systolite.run(program, codes.reshape(4, 64), backend="model")
    np.testing.assert_array_equal(np.reshape(result.outputs, (2, -1)), [codes // 2, ~codes])
    assert counted(result, isa.Add) == 1


def test_a_table_that_changes_nothing_costs_nothing():
    net = Net(0)
    x = net.input(SHAPE, scale=0.5, zero_point=-128)
    doubled = net._layer("MUL", [x, net.number(2)], 2 * net._values[x], (1.0, -128), {}, "NONE")
    net.conv(doubled, 8, kernel=3)
    assert counted(checked(net.to_bytes(), SQUARE), isa.Add) == 0


@pytest.mark.parametrize("config", [SQUARE, FAST], ids=str)
def test_unsigned_ends_join_the_tables_beside_them(tmp_path, config):
    net = Net(3, dtype="uint8")
    signed = Net(3).input(SHAPE)
    net.requantised(net.input(SHAPE), like=signed).dtype = "int8"
    net._values[x := net.operators[-1].outputs[0]] = net._values[net.inputs[0]]
    net.requantised(net.conv(x, 16), like=net.inputs[0]).dtype = "uint8"
    (path := tmp_path / "m.tflite").write_bytes(net.to_bytes())
    assert systolite.check(path, config=config, backend="model").first_difference is None
    result = systolite.run(path, config=config, backend="model")
    assert (counted(result, isa.Add), counted(result, isa.Vector)) == (1, 0)


@pytest.mark.parametrize(
    ("take", "is_table"), [(lambda x: x, True), (np.transpose, False), (np.flip, False)]
)
def test_a_formula_is_a_table_only_if_it_reads_each_value_in_place(take, is_table):
    x, y = (Tensor(name=name, shape=(16, 16)) for name in "xy")
    term = (Term.of(x) * Term.of(x, take)).shifted(7).clip(-128, 127)
    layer = ir.Formula.of(term, name="", op="", output=y)
    graph = ir.Graph(inputs=(x,), outputs=(y,), layers=(layer,))
    assert isinstance(merge_tables(graph, SQUARE).layers[0], ir.Lookup) == is_table
    codes = x.dtype.codes().astype(np.int8).reshape(16, 16)
    np.testing.assert_array_equal(run_graph(graph, [codes], SQUARE)[0], open_golden(graph)([codes]))


def test_a_table_never_reads_state_later_than_the_model_does():
    x, before, y = (Tensor(name=name, shape=(256,)) for name in "xby")
    state, codes = dataclasses.replace(x, initial=np.ones(256, np.int8)), x.dtype.codes()
    layers = tuple(
        ir.Lookup(name="", op="", inputs=(a,), output=b, table=(codes // 2).astype(np.int8))
        for a, b in ((state, before), (x, state), (before, y))
    )
    graph = ir.Graph(inputs=(x,), outputs=(y,), layers=layers)
    assert not run_graph(graph, [codes.astype(np.int8)], SQUARE)[0][0].any()


@pytest.mark.parametrize(
    ("slopes", "passes"), [((-20, 127), 3), ((-128, -20), 3), ((-128, 127), 4), ((9, 9), 0)]
)
def test_prelu_takes_the_fewest_passes(slopes, passes):
    net = Net(4)
    net.prelu(net.conv(net.input(SHAPE), 16), *slopes)
    result = checked(net.to_bytes(), FAST)
    assert counted(result, isa.Activate, isa.Add, isa.Multiply, isa.Vector) == 1 + passes
    assert bool(cycles_of(result, "PRELU")) == bool(passes)
