"""The TFLite operators that move values, keep state, call subgraphs or stay float."""

import numpy as np
import pytest

import systolite
from support import flow_cases
from support.configs import SQUARE, TALL, TINY
from support.flow_cases import CASES, flow_model, indices, network, op, plain, samples_for
from support.operators import Maker, ints
from support.rtl import trials
from support.shared import shared
from support.varied_networks import FIRST_WITH_FLOW
from systolite.importers.tflite.file import unpack
from systolite.importers.tflite.runtimes import needs_litert
from systolite.runtime.program import HostStep
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from tflite_writer import write_tflite

PLAIN = Config(**WITHOUT_OPTIONAL_UNITS)
ON_THE_RTL = ["reflect", "tile", "gather nd", "scatter", "update a box", "bilinear, doubled"]
ON_THE_RTL += ["lstm", "svdf, rank 2", "svdf, int16 state", "loop"]


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (path := tmp_path / "model.tflite").write_bytes(data)
        return path

    return save


def checked(path, config=SQUARE, backend="model", seed=0):
    """The model's program and some samples, once every layer has matched the right reference."""
    for runtime in ("tflite_micro", "ai_edge_litert"):
        pytest.importorskip(runtime)
    program = systolite.compile(path, config=config)
    samples = samples_for(program, 4, seed)
    check = systolite.check(path, samples, config=config, backend=backend)
    on_litert = needs_litert(unpack(path.read_bytes(), "the model"))
    assert check.reference == ("LiteRT's reference kernels" if on_litert else "tflite-micro")
    assert check.layers
    assert check.first_difference is None
    return program, samples


def run(model, samples, **options):
    return systolite.run(model, samples, backend="model", any_range=True, **options).outputs


def host_ops(program):
    return {step.op for step in program.steps if isinstance(step, HostStep)}


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_on_the_model(name, dtype, saved):
    program, samples = checked(path := saved(flow_model(name, dtype)))
    on_floats = name.startswith(("float", "detection"))
    adds_int64 = dtype == "int64" and name.startswith("scatter")
    assert bool(host_ops(program)) == (on_floats or adds_int64)
    alone = run(program, samples)
    assert len(np.unique(alone[-1])) > 1 or len(np.unique(alone[0])) > 1
    if dtype in ("int8", "int16"):  # With none of the optional units, and in a batch if it may be.
        others = run(path, samples, config=PLAIN, batch=1 if program.state_bytes else 2)
        for one, other in zip(alone, others, strict=True):
            np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("name", ON_THE_RTL)
def test_on_the_rtl(name, saved):
    checked(saved(flow_model(name, seed=1)), TINY, "rtl", seed=1)


@pytest.mark.parametrize(
    "folder",
    [f"cases/{name}" for name in ("detection_postprocess", "recurrence_as_while")]
    + [f"cases/{name}" for name in ("slice_with_new_axis", "upsample_recorded_as_1x1")]
    + [f"models/wide/{name}" for name in ("keyword_svdf", "micro_speech_lstm")]
    + [pytest.param("models/wide/basic_lstm", marks=pytest.mark.slow)],
)
def test_public_model(folder):
    path = shared(folder)
    outputs = run(path / "model.tflite", np.load(path / "input.npy")[:2], config="16x16")
    for number, output in enumerate(outputs):
        expected = np.load(path / "expected.npz")[f"output_{number}"][:2]
        np.testing.assert_array_equal(output, expected, strict=True)


@pytest.mark.parametrize("seed", range(FIRST_WITH_FLOW, FIRST_WITH_FLOW + 16))
def test_a_random_network(seed):
    trials.varied((SQUARE, TINY, TALL, PLAIN)[seed % 4], seed, rtl=False)


def test_without_a_vector_unit_an_lstm_goes_to_the_host_once_a_step(saved):
    steps = systolite.compile(saved(flow_model("lstm")), config=PLAIN).steps
    on_host = [isinstance(step, HostStep) for step in steps]
    assert sum(map(np.less, on_host, on_host[1:])) == 2


def test_floats_are_moved_with_no_run_of_the_core(saved):
    steps = systolite.compile(saved(flow_model("detection"))).steps
    assert all(isinstance(step, HostStep) for step in steps)


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("seed", range(3))
def test_bilinear_resizes_of_any_size(dtype, seed, saved):
    m = Maker(seed, dtype)
    old, new = (m.rng.integers(1, most, 2).tolist() for most in (9, 24))
    options = [{}, {"AlignCorners": True}, {"HalfPixelCenters": True}][seed % 3]
    checked(saved(flow_cases.bilinear((1, *old, 11), new, **options)(m)))


def test_int8_is_rescaled_to_be_concatenated(saved):
    """Neither runtime takes it."""
    m = Maker(0)
    a, b, y = m.t(1, 256), m.t(1, 256), m.t(1, 512)
    codes = np.arange(-128, 128, dtype=np.int8)[None]
    [got] = run(saved(network(op("CONCATENATION", [a, b], y, Axis=1))), [codes, codes])
    real = np.hstack([(codes - float(x.zero_point)) * x.scale for x in (a, b)])
    assert np.abs(got - (real / y.scale + y.zero_point).clip(-128, 127)).max() < 0.501


@pytest.mark.parametrize("places", [[0, 5], [4, 0], [1, -1]])
def test_a_coordinate_outside_its_own_axis_is_an_error(places, saved):
    m = Maker(0)
    path = saved(network(op("GATHER_ND", [x := m.c(4, 5), indices(1, 2, below=4)], m.t(1, like=x))))
    assert run(path, np.int32([[3, 4]]))[0].item() == x.data[3, 4]
    with pytest.raises(systolite.SystoliteError, match="GATHER_ND"):
        run(path, np.int32([places]))


def test_shape_arithmetic_keeps_64_bits_and_any_size(saved):
    m, count = Maker(0), 5000
    x, whole = m.t(count), {"FusedActivationFunction": 0}
    big, one = (flow_cases.constant("n", np.array(n, np.int64)) for n in (2**40 + 1, 1))
    length, places, large, again = (plain(count, dtype="int64") for _ in range(4))
    path = saved(
        network(
            op("SHAPE", [x], shape := plain(1, dtype="int64")),
            op("SQUEEZE", [shape], length),
            op("RANGE", [one, length, one], places),
            op("MUL", [places, big], large, **whole),
            op("FLOOR_DIV", [large, big], again),
            op("GATHER", [x, again], m.t(1, like=x), Axis=0),
        )
    )
    values = m.rng.integers(-128, 128, (1, count), np.int8)
    np.testing.assert_array_equal(run(path, values)[0], values[:, 1:])


def test_an_output_may_be_an_input_or_a_constant_or_be_listed_twice(saved):
    m = Maker(0)
    x, fixed = m.t(1, 3), m.c(1, 2)
    flipped = op("REVERSE_V2", [x, ints([1])], y := m.t(1, 3, like=x))
    path = saved(write_tflite([flipped], inputs=[x], outputs=[x, y, fixed, y]))
    outputs = [each.tolist() for each in run(path, np.int8([[1, 2, 3]]))]
    assert outputs == [[[1, 2, 3]], [[3, 2, 1]], fixed.data.tolist(), [[3, 2, 1]]]


def test_a_float_layer_takes_a_constant_with_a_scale_for_each_channel(saved):
    m = Maker(0)
    real, row, total = (m.t(3, 4, dtype="float32") for _ in range(3))
    steps = [op("DEQUANTIZE", [m.t(3, 4)], real), op("DEQUANTIZE", [m.weights(3, 4, axis=1)], row)]
    checked(saved(network(*steps, op("ADD", [real, row], total))))


def test_a_scalar_index_and_a_variable_of_floats(saved):
    m, handle = Maker(0), plain(dtype="resource")
    table, real, old = m.c(6, 4), m.t(4, dtype="float32"), m.t(4, dtype="float32")
    steps = [
        op("GATHER", [table, indices(below=6)], row := m.t(4, like=table), Axis=0),
        op("DEQUANTIZE", [row], real),
        op("VAR_HANDLE", [], handle, SharedName="last"),
        op("READ_VARIABLE", [handle], old),
        op("ASSIGN_VARIABLE", [handle, real], []),
    ]
    [got] = run(saved(network(*steps)), np.int32([5, 2, 0]))
    rows = (table.data[[5, 2]] - float(table.zero_point)) * np.float32(table.scale)
    np.testing.assert_array_equal(got, np.float32([[0] * 4, *rows]))


def test_an_island_whose_floats_are_wanted_too_keeps_them(saved):
    m = Maker(0)
    x, real, negated, y = m.t(1, 99), *(m.t(1, 99, dtype="float32") for _ in "ab"), m.t(1, 99)
    steps = [op("DEQUANTIZE", [x], real), op("NEG", [real], negated), op("QUANTIZE", [negated], y)]
    program, _ = checked(saved(network(*steps, outputs=[y, real])))
    assert host_ops(program) == {"DEQUANTIZE"}


@pytest.mark.parametrize(
    ("source", "dtype", "scale"),
    [
        ("int32", "int8", 1 / 255),
        ("int32", "int8", 7.3),
        ("int32", "int16", 1 / 32767),
        ("uint8", "int16", 0.01),
        ("int8", "int8", 0.7),
        ("bool", "int8", 1 / 255),
    ],
)
def test_integers_that_are_cast_and_quantised_stay_on_the_core(source, dtype, scale, saved):
    m, values = Maker(0), np.array([*range(-1200, 1200), -60_000, 60_000, 1 << 16])
    x, real = plain(len(values), dtype=source), m.t(len(values), dtype="float32")
    y = m.t(len(values), dtype=dtype, scale=scale, zero_point=-100 * (dtype == "int8"))
    path = saved(network(op("CAST", [x], real), op("QUANTIZE", [real], y)))
    assert not host_ops(systolite.compile(path))
    assert systolite.check(path, values.astype(source), backend="model").first_difference is None


def test_an_int16_average_of_a_whole_large_image_stays_on_the_core(saved):
    m, shape = Maker(0), (1, 201, 199, 4)
    x = m.t(*shape, dtype="int16", zero_point=0)
    window = {"FilterHeight": 201, "FilterWidth": 199, "StrideH": 1, "StrideW": 1, "Padding": 1}
    path = saved(network(op("AVERAGE_POOL_2D", [x], m.t(1, 1, 1, 4, like=x), **window)))
    values = np.tile(np.int16([32766, 32766, -32767, -32767]), (201 * 199, 1))
    values[: len(values) // 2] += np.int16([1, 1, -1, -1])
    values[-1] += np.int16([0, 1, 0, -1])  # On either side of a tie.
    assert not host_ops(program := systolite.compile(path))
    assert run(program, values.reshape(shape))[0].ravel().tolist() == [32766, 32767, -32767, -32768]


def test_an_arg_max_skips_the_floats_before_it(saved):
    m = Maker(0)
    x, real = m.t(5, 9, dtype="int16", zero_point=0), m.t(5, 9, dtype="float32")
    places = op("ARG_MAX", [real, ints(1)], plain(5), OutputType=2)
    assert not host_ops(checked(saved(network(op("DEQUANTIZE", [x], real), places)))[0])


def test_an_island_of_two_tensors_or_with_a_row_of_constants_stays_on_the_host(saved):
    m = Maker(0)
    a, b, total, row = (m.t(2, 9, dtype="float32") for _ in range(4))
    steps = [op("DEQUANTIZE", [m.t(2, 9)], each) for each in (a, b)]
    steps += [op("ADD", [a, b], total), op("MUL", [a, m.c(9, dtype="float32")], row)]
    steps += [op("QUANTIZE", [each], m.t(2, 9)) for each in (total, row)]
    program, _ = checked(saved(network(*steps)))
    assert host_ops(program) == {"DEQUANTIZE", "ADD", "MUL", "QUANTIZE"}
