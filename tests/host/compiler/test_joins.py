"""Slices, concatenations and their tables, with several readers, cost no copy."""

import numpy as np
import pytest

import systolite
from support.channels import FAST, Net, checked, cycles_of
from support.configs import SQUARE, TALL, WIDE
from support.formulas import run_graph
from systolite.ir import graph as ir
from systolite.ir.tensors import Tensor
from systolite.ir.views import Piece
from systolite.references.golden import open_golden

SMALL = [
    systolite.Config.parse(text)
    for text in ("8x8,buffer_bytes=2048", "16x16,buffer_bytes=4096", "4x8,data_movement=false")
]


def c2f(net, x, half):
    """YOLOv8's block, in which a slice and a concatenation's inputs have several readers."""
    both = net.silu(net.conv(x, 2 * half))
    parts = [net.channels(both, 0, half), net.channels(both, half, 2 * half)]
    parts.append(net.pairwise("ADD", parts[1], net.conv(parts[1], half, kernel=3)))
    return net.conv(net.concatenated(*parts), 2 * half)


@pytest.mark.parametrize("config", [SQUARE, FAST], ids=str)
def test_a_block_of_slices_and_a_concatenation_copies_nothing(config):
    net = Net(0)
    c2f(net, net.input((1, 12, 12, 16)), 16)
    assert cycles_of(checked(net.to_bytes(), config), "STRIDED_SLICE", "CONCATENATION") == 0


def test_a_filter_never_writes_into_the_tensor_that_it_reads():
    """With a short result FIFO, its ``activate`` and its ``matmul`` would wait for each other."""
    net = Net(0)
    x = net.conv(net.input((1, 4, 5, 3)), 8)
    net.conv(net.concatenated(x, net.conv(x, 8, kernel=3)), 8)
    checked(net.to_bytes(), WIDE)


def test_a_table_after_a_concatenation_goes_behind_its_makers():
    net = Net(0)
    x = net.input((1, 8, 8, 8))
    parts = [net.reshape(net.conv(x, n), (1, -1, 4)) for n in (8, 12)]
    net.logistic(net.concatenated(*parts, axis=1))
    assert cycles_of(checked(net.to_bytes(), SQUARE), "LOGISTIC", "QUANTIZE") == 0


def test_a_table_after_padding_looks_the_padding_up_too():
    net = Net(0)
    net.tanh(net.pad(net.conv(net.input((1, 8, 8, 8)), 8), (1, 0), (0, 2), (3, 1)))
    assert cycles_of(checked(net.to_bytes(), SQUARE), "TANH") == 0


def test_interleaved_slices_are_one_copy():
    net = Net(0)
    x = net.input((1, 64, 64, 3))
    parts = [net.sliced(x, np.s_[:, y::2, z::2, :]) for z in range(2) for y in range(2)]
    net.moved(
        "CONCATENATION", parts, np.concatenate([net._values[x] for x in parts], 4), {"Axis": 3}
    )
    assert checked(net.to_bytes(), SMALL[1]).cycles[0] < 12_600


def shared(seed):
    """Each step reads any earlier tensors, so most have several readers."""
    net = Net(seed)
    pick = net.rng.choice
    made = [net.conv(net.input((1, 7, 8, 5)), 16)]
    for _ in range(10):
        x = pick(made[-3:])
        width = x.shape[3]
        match net.rng.integers(8):
            case 0:
                made += [net.channels(x, 0, width // 2 + 1), net.channels(x, width // 2, width)]
            case 1 | 2 if width < 40:
                made.append(net.concatenated(x, pick(made)))
            case 3:
                made.append(net.pairwise("ADD", x, pick([t for t in made if t.shape == x.shape])))
            case 4:
                made.append(pick([net.silu, net.depthwise])(x))
            case 5:
                made.append(net.max_pool(x, pick([2, 5, 7]), stride=1, padding="SAME"))
            case 6:
                made.append(c2f(net, x, pick([3, 8])))
            case _:
                made.append(net.conv(x, pick([8, 16, 20]), kernel=pick([1, 3])))
    if seed % 2:  # With one scale for all, no table stands before a concatenation.
        for op in net.operators:
            if op.op != "LOGISTIC":
                op.outputs[0].scale, op.outputs[0].zero_point = 0.1, 3
    return net.to_bytes()


@pytest.mark.parametrize("seed", range(15))
def test_tensors_with_several_readers(seed):
    checked(shared(seed), [FAST, TALL, *SMALL][seed % 5], samples=1)


def test_a_tensor_is_not_kept_in_the_table_that_a_scatter_changes():
    x, base, changed, after = (Tensor(name=name, shape=(8, 32)) for name in "xbca")
    rows = Tensor(name="rows", shape=(1,), dtype="int32", data=np.array([3], np.int32))
    new = Tensor(name="new", shape=(1, 32), data=np.zeros((1, 32), np.int8))
    names, table = {"name": "", "op": ""}, ~x.dtype.codes().astype(np.int8)
    layers = (
        ir.Rearrange(inputs=(x,), output=base, pieces=(Piece.between(x, base, np.flip),), **names),
        ir.Scatter(inputs=(base, rows, new), output=changed, **names),
        ir.Lookup(inputs=(base,), output=after, table=table, **names),
    )
    graph = ir.Graph(inputs=(x,), outputs=(changed, after), layers=layers)
    codes = [table.reshape(x.shape)]
    np.testing.assert_array_equal(run_graph(graph, codes, SQUARE)[0], open_golden(graph)(codes))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_wide_max_pool_goes_down_and_then_across(stride):
    net = Net(0)
    net.max_pool(net.input((1, 20, 20, 16)), (7, 9), stride=stride, padding="SAME")
    assert checked(net.to_bytes(), FAST).cycles[0] < 400 // stride**2 * 7 * 9 / 2
