"""Where tensors lie: inside each other, and in bytes that others have finished with."""

import numpy as np
import pytest

import systolite
from support.configs import SQUARE, TALL, WIDE
from support.networks import Network, random_inputs
from systolite.compiler import allocate
from systolite.importers.tflite.file import unpack
from systolite.ir.tensors import Tensor
from systolite_hdl.spec import isa
from tflite_writer import constant, write_tflite

CRAMPED = systolite.Config(rows=4, cols=8, buffer_bytes=1024, accumulator_rows=16)


def concatenated(net, parts, axis):
    for part in parts:
        part.scale, part.zero_point = 0.1, 3
    values = np.concatenate([net._values[part] for part in parts], axis + 1)
    return net._layer("CONCATENATION", parts, values, (0.1, 3), {"Axis": axis})


def sliced(net, x, axis, start, stop, step):
    index = [slice(0, n, 1) for n in x.shape]
    index[axis] = slice(start, stop, step)
    operands = [
        constant(f"{name}_{len(net.operators)}", np.int32([getattr(s, name) for s in index]))
        for name in ("start", "stop", "step")
    ]
    values, same = net._values[x][:, *index], (x.scale, x.zero_point)
    return net._layer("STRIDED_SLICE", [x, *operands], values, same, {"BeginMask": 0})


def reference_outputs(model, x):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    reference = micro.Interpreter.from_bytes(model, arena_size=1 << 20)
    reference.set_input(x, 0)
    reference.invoke()
    return [reference.get_output(n) for n in range(len(unpack(model, "m").outputs))]


def checked(net, path, config, backend="model"):
    """The bytes that the program stores, once its outputs have matched the reference's."""
    path.write_bytes(model := net.to_bytes())
    [x] = random_inputs(model)
    result = systolite.run(path, x, config=config, backend=backend)
    np.testing.assert_array_equal(result.outputs, reference_outputs(model, x))
    assert len(np.unique(result.outputs[0])) > 20
    code = result.program.instructions(*result.program.steps)
    return sum(i.rows * i.length for i in code if isinstance(i, isa.WriteHostMemory))


def check_costs_no_copy(net, path):
    for config in (CRAMPED, TALL, WIDE):
        checked(net, path, config)
    assert checked(net, path, SQUARE, "rtl") == np.prod(net.operators[-1].outputs[0].shape)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_concatenation_costs_no_copy(tmp_path, axis):
    net = Network(axis)
    x = net.input((1, 7, 6, 5), zero_point=-9)
    first = concatenated(net, [net.conv(x, 5, kernel=3), net.depthwise(x)], axis)
    net.conv(concatenated(net, [net.conv(x, 5, kernel=2), first], axis), 6, kernel=3)
    check_costs_no_copy(net, tmp_path / "m")


@pytest.mark.parametrize("reader", ["conv", "depthwise", "max_pool"])
@pytest.mark.parametrize(
    "cut", [(1, 2, 8, 1), (1, 1, 9, 2), (2, 1, 6, 1), (2, 0, 7, 3), (3, 3, 11, 1)]
)
def test_a_slice_costs_no_copy(tmp_path, cut, reader):
    net = Network(0)
    part = sliced(net, net.conv(net.input((1, 9, 8, 3)), 16, kernel=3), *cut)
    getattr(net, reader)(part, *[8] * (reader == "conv"), kernel=3, stride=1, padding="SAME")
    check_costs_no_copy(net, tmp_path / "m")


def test_a_slice_is_copied_once_if_its_readers_would_each_gather_it(tmp_path):
    net = Network(0)
    part = sliced(net, net.conv(net.input((1, 4, 4, 3)), 16), 3, 0, 16, 2)
    net.conv(concatenated(net, [part, part], 3), 8)
    net.operators[0].outputs[0].scale, net.operators[0].outputs[0].zero_point = 0.1, 3
    assert checked(net, tmp_path / "m", systolite.Config(data_movement=False)) == 16 * (16 + 8 + 8)
    assert checked(net, tmp_path / "m", SQUARE) == 16 * 8  # Only the output goes to memory.


def test_a_run_whose_only_copy_nothing_reads_is_left_out(tmp_path):
    net = Network(0)
    sliced(net, x := net.input((6, 8)), 1, 0, 4, 1)
    y = net.softmax(x)
    (tmp_path / "m").write_bytes(write_tflite(net.operators, inputs=[x], outputs=[y]))
    assert systolite.compile(tmp_path / "m", config="8x8,vector_lanes=0").device_steps == []


def test_memory_that_a_tensor_has_finished_with_is_reused(tmp_path):
    net = Network(0)
    x = net.input((1, 12, 12, 8))
    for _ in range(7):
        x = net.depthwise(x)
    size = np.prod(x.shape)
    assert checked(net, tmp_path / "m", CRAMPED) == 7 * size
    # The input is kept, and the other seven take turns in two places.
    assert systolite.compile(tmp_path / "m", config=CRAMPED).image_address == 3 * size


def test_packing_tries_again_to_close_a_gap():
    sizes = {range(2): 5, range(1, 3): 3, range(2, 4): 3, range(3, 5): 5}
    lives = {Tensor(name="t", shape=(size,)): life for life, size in sizes.items()}

    def top(**options):
        return max(at + t.nbytes for t, at in allocate.pack(lives, **options).items())

    assert (top(), top(ceilings=dict.fromkeys(lives, 8))) == (11, 8)


@pytest.mark.parametrize("seed", range(5))
def test_packing_gives_each_tensor_the_lowest_place_that_larger_ones_leave(seed):
    random, taken = np.random.default_rng(seed), np.zeros((30, 2000), bool)
    lives = {
        Tensor(name="t", shape=(size,)): range(start, start + length)
        for size, start, length in random.integers(1, 15, (60, 3)).tolist()
    }
    for tensor, address in allocate.pack(lives).items():
        during = taken[lives[tensor].start : lives[tensor].stop]
        assert address == next(n for n in range(2000) if not during[:, n:][:, : tensor.size].any())
        during[:, address : address + tensor.size] = True


def test_a_schedule_that_cannot_be_packed_is_made_again_with_slack(tmp_path, monkeypatch):
    pack, rooms = allocate.pack, []

    def with_a_gap(lives, *, ceilings=None, **options):
        rooms.append(ceilings)
        packed = pack(lives, ceilings=ceilings, **options)
        return {tensor: at + 1500 * bool(ceilings) for tensor, at in packed.items()}

    monkeypatch.setattr(allocate, "pack", with_a_gap)
    net = Network(0)
    net.conv(net.conv(net.conv(net.input((1, 20, 20, 3)), 4, 3, stride=2), 4, 3), 30, 3)
    checked(net, tmp_path / "m", systolite.Config(buffer_bytes=2048))
    assert len({tuple(tops.values()) for tops in rooms if tops}) > 1


def tangle(seed):
    """Slices, concatenations and reshapes, at random between layers and of each other."""
    net, random = Network(seed), np.random.default_rng(seed)
    made = [net.input((1, 8, 8, 6), scale=0.1, zero_point=3)]
    for _ in range(9):
        x = made[-1] if random.random() < 0.6 else random.choice(made)
        axis = int(random.integers(1, 4))
        alike = [t for t in made if np.array_equal(*(np.delete(u.shape, axis) for u in (t, x)))]
        match random.integers(8):
            case 0 | 1 if x.shape[axis] > 3:
                start, step = random.integers((0, 1), (3, 3)).tolist()
                y = sliced(net, x, axis, start, x.shape[axis] - int(random.integers(2)), step)
            case 2 | 3 if x.shape[axis] < 20:
                y = concatenated(net, [*random.permutation([x, random.choice(alike)])], axis)
            case 4:
                y = net.reshape(x, (1, x.shape[2], x.shape[1], x.shape[3]))
            case 5:
                y = net.add(x, random.choice([t for t in made if t.shape == x.shape]))
            case 6:
                y = net.depthwise(x, dilation=int(random.integers(1, 3)))
            case _:
                y = net.conv(x, int(random.choice([3, 6])), kernel=int(random.integers(1, 4)))
        y.scale, y.zero_point = 0.1, 3
        made.append(y)
    net.conv(made[-1], 8, kernel=3)
    return net


@pytest.mark.parametrize("seed", range(12))
def test_tangled_views(tmp_path, seed):
    (tmp_path / "m").write_bytes(model := tangle(seed).to_bytes())
    [x] = random_inputs(model)
    reference = reference_outputs(model, x)
    for config in (CRAMPED, TALL, SQUARE):
        result = systolite.run(tmp_path / "m", x, config=config, backend="model")
        for got, wanted in zip(result.outputs, reference, strict=True):
            np.testing.assert_array_equal(got, wanted)
