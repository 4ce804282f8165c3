"""TFLite's arithmetic in every type, against the runtime that is the reference of each file."""

import dataclasses

import numpy as np
import pytest

import systolite
from support import arithmetic
from support.arithmetic import CASES, NONE, case, operator, sample_for, side_by_side
from support.configs import COMPACT, SQUARE, TALL, TINY
from support.formulas import value_of
from support.operators import Maker, ints
from support.rtl import trials
from support.varied_networks import varied_network
from systolite.importers.tflite import read_tflite
from systolite.importers.tflite.file import unpack
from systolite.importers.tflite.formulas import float64
from systolite.importers.tflite.runtimes import needs_litert
from systolite.ir.fixed_point import round_half_away
from systolite.ir.formula import Term
from systolite.ir.graph import Conv
from systolite.ir.tensors import Tensor
from systolite.references import open_reference
from systolite.references.departures import departures
from systolite.references.golden import open_golden
from systolite.references.runtimes import LITERT, MICRO
from systolite_hdl.spec.config import Config
from systolite_hdl.spec.presets import WITHOUT_OPTIONAL_UNITS
from tflite_writer import Operator, write_tflite
from tflite_writer import Tensor as FileTensor

pytest.importorskip("tflite_micro")
pytest.importorskip("ai_edge_litert")

BARE = Config(**WITHOUT_OPTIONAL_UNITS)
TYPES = sorted({dtype for _, dtype in CASES})
NOT_AS_IN_LITERT = {"sum", "add many", "cumsum", "cumsum, exclusive", "cumsum, backwards"}
ONLY_IN_MICRO = {(name, dtype) for name in NOT_AS_IN_LITERT for dtype in ("int8", "int16")}
ONLY_IN_MICRO |= {("to int32", "int8"), ("squared difference", "int16")}
ONLY_IN_MICRO |= {("squared difference from a scalar", "int16")}


def is_for_litert(operators):
    return needs_litert(unpack(side_by_side(operators), "model"))


def group(dtype, runtime, seed, length):
    """By name, the operators of one type that are to lie in a file for that runtime."""
    made = {name: case(name, dtype, seed, length) for name, each in CASES if each == dtype}
    if runtime == MICRO:
        return {name: each for name, each in made.items() if not is_for_litert([each])}
    shared = {name: each for name, each in made.items() if (name, dtype) not in ONLY_IN_MICRO}
    return shared | {"marker": arithmetic.only_in_litert()}


def ours(operators, sample):
    return open_golden(read_tflite(side_by_side(operators), "model"))(sample)


@pytest.mark.parametrize(
    ("dtype", "runtime"),
    [(dtype, LITERT) for dtype in TYPES] + [(dtype, MICRO) for dtype in TYPES if dtype != "uint8"],
)
def test_every_bit_is_the_references(dtype, runtime):
    """A function of one value gets every int16. Only LiteRT's last bits are allowed for."""
    for seed in range(2):
        named = group(dtype, runtime, seed, 65536 if dtype == "int16" else 256)
        operators = list(named.values())
        data, sample = side_by_side(operators), sample_for(operators, seed)
        graph, numbers = read_tflite(data, "model"), unpack(data, "model").outputs.tolist()
        reference = open_reference(data, numbers)
        assert reference.name == runtime
        known = {graph.sources[t].key: n for t, n in departures(runtime, data, graph).items()}
        results = zip(
            named, numbers, open_golden(graph)(sample), reference.step(sample), strict=True
        )
        varied = 0
        for name, number, got, wanted in results:
            assert got.dtype == wanted.dtype, name
            varied += len(np.unique(got)) > 1
            differs = got != wanted.reshape(got.shape)
            if name.startswith("div"):  # The reference's is undefined where it rounds to 0.
                differs &= got != named[name].outputs[0].zero_point
            if np.isfinite(steps := known.get(number, np.inf)) or name.startswith("div"):
                assert differs.mean() < 0.01, name
                differs &= abs(got.astype(int) - wanted) > (steps if np.isfinite(steps) else 1)
            assert not differs.any(), name
        assert varied >= 0.7 * len(named)


def test_litert_is_the_reference_only_where_tflite_micro_fails():
    """The other way round is shown above."""
    from tflite_micro.python.tflite_micro import runtime

    for name, dtype in CASES:
        if not is_for_litert(operators := [case(name, dtype, 0)]):
            continue
        sample = sample_for(operators, 0)
        try:
            micro = runtime.Interpreter.from_bytes(side_by_side(operators), arena_size=2**20)
            for number, value in enumerate(sample):
                micro.set_input(value, number)
            micro.invoke()
        except RuntimeError:
            continue
        assert (micro.get_output(0) != ours(operators, sample)[0]).any(), (name, dtype)


@pytest.mark.parametrize(
    ("config", "backend"),
    [(SQUARE, "rtl"), (BARE, "model")],
    ids=["8x8", "bare"],
)
@pytest.mark.parametrize("dtype", TYPES)
def test_the_core_gives_those_bits(dtype, config, backend, tmp_path):
    """All the operators of a type share one program."""
    operators = [case(name, dtype, 2, 256) for name, each in CASES if each == dtype]
    (path := tmp_path / "model.tflite").write_bytes(side_by_side(operators))
    sample = sample_for(operators, 2)
    run = systolite.run(path, sample, config=config, backend=backend, any_range=True)
    for each, got, wanted in zip(operators, run.outputs, ours(operators, sample), strict=True):
        np.testing.assert_array_equal(got.reshape(wanted.shape), wanted, each.op, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_a_random_network_of_any_operators(seed):
    trials.varied((SQUARE, TINY, TALL, COMPACT)[seed % 4], seed, rtl=False)


@pytest.mark.parametrize("seed", range(40, 46))
def test_such_a_network_on_the_rtl(seed):
    trials.varied((SQUARE, TINY)[seed % 2], seed, rtl=True)


def test_the_random_networks_have_every_operator_of_the_cases():
    missing = {case(name, dtype, 0).op for name, dtype in CASES} - {"DEQUANTIZE"}
    for seed in range(400):
        missing -= {each.op for each in unpack(varied_network(seed), "model").operators}
        if not missing:
            break
    assert not missing


def real(tensor, codes):
    return (codes.astype(float) - tensor.zero_point) * np.float32(tensor.scale)


def steps_of(tensor, values):
    steps = values / float(np.float32(tensor.scale)) + tensor.zero_point
    return steps.clip(np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max)


def fine_sub(m):
    x = m.t(3000, zero_point=0)
    return operator("SUB", [x, m.t(1, like=x)], m.t(3000, scale=x.scale / 2**21), **NONE)


def dense(**options):
    def build(m):
        made = arithmetic.weighted("FULLY_CONNECTED", scales=1, bias=None, **options)(m)
        made.inputs[0].shape = (60, 21)
        return made

    return build


def scaled_by_column(m):
    """As ai-edge-quantizer writes a product with a constant."""
    return operator("BATCH_MATMUL", [m.t(20, 16), m.weights(16, 8, axis=1)], m.t(20, 8, gain=2))


def steep_exp(m):
    return operator("EXP", [m.t(999, gain=40)], m.t(999))


def coarse_less(m):
    return operator(
        "LESS", [m.t(99, 1, scale=3.14159), m.t(99, scale=1.73205)], m.t(99, 99, dtype="bool")
    )


def flat(op, scale, zero_point, length, **options):
    """So many like values that the reference's sum of exponentials overflows."""

    def build(m):
        y = m.t(
            length, dtype="int16" if op == "SOFTMAX" else None, scale=scale, zero_point=zero_point
        )
        return operator(op, [m.t(length, gain=0.01)], y, **options)

    return build


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.parametrize(
    ("dtype", "build", "function", "tolerance"),
    [
        ("int8", fine_sub, np.subtract, 0),
        ("int16", fine_sub, np.subtract, 0),
        ("int8", coarse_less, np.less, 0),
        ("int8", scaled_by_column, np.matmul, 0.51),
        ("int16", scaled_by_column, np.matmul, 1.5),
        ("int8", dense(result="int16"), lambda x, w: x @ w.T, 1),
        ("int8", arithmetic.binary("DIV", **NONE), np.divide, 0.51),
        ("int16", arithmetic.binary("PRELU", gain=1), lambda x, a: np.where(x < 0, x * a, x), 1),
        ("int16", arithmetic.unary("ELU", 20), lambda x: np.where(x < 0, np.expm1(x), x), 3),
        ("int16", arithmetic.unary("HARD_SWISH", 20), lambda x: x * (x + 3).clip(0, 6) / 6, 3),
        ("int16", arithmetic.unary("RELU_N1_TO_1"), lambda x: x.clip(-1, 1), 1),
        ("int16", flat("SOFTMAX", 2**-15, 0, 99_000, Beta=1.0), softmax, 0.6),
        ("int8", flat("SOFTMAX", 2**-16, -(2**15), 9000, Beta=1.0), softmax, 0.6),
        ("int8", flat("LOG_SOFTMAX", 1 / 16, 127, 9000), lambda x: np.log(softmax(x)), 0.6),
    ],
)
def test_where_no_runtime_has_a_result_it_is_the_real_one(dtype, build, function, tolerance):
    maker = Maker(1, dtype)
    maker.length = 4000
    made = build(maker)
    values = iter(sample := sample_for([made], 1))
    operands = [real(x, next(values) if x.data is None else x.data) for x in made.inputs]
    with np.errstate(all="ignore"):
        wanted, y = np.nan_to_num(function(*operands), posinf=1e9, neginf=-1e9), made.outputs[0]
    got = ours([made], sample)[0].astype(int)
    assert abs(got - (wanted if y.dtype == "bool" else steps_of(y, wanted))).max() <= tolerance


@pytest.mark.parametrize(
    ("dtype", "build"),
    [
        ("int8", fine_sub),
        ("int8", coarse_less),
        ("int16", steep_exp),
        ("int8", scaled_by_column),
        ("int8", dense(result="int16")),
        ("int8", arithmetic.binary("DIV", **NONE)),
        ("int16", arithmetic.binary("PRELU")),
        ("int16", arithmetic.weighted("DEPTHWISE_CONV_2D", weights="int4")),
        ("int16", arithmetic.weighted("DEPTHWISE_CONV_2D", bias="int32")),
        ("int16", lambda m: operator("ARG_MAX", [m.t(4, 9), ints(1)], m.t(4, dtype="int32"))),
    ],
)
def test_a_fault_or_a_gap_in_the_runtimes_fails_no_check(dtype, build, tmp_path):
    operators = [build(Maker(0, dtype))]
    (path := tmp_path / "model.tflite").write_bytes(side_by_side(operators))
    check = systolite.check(path, sample_for(operators, 0), backend="model")
    assert check.first_difference is None
    assert "golden" in check.reference + check.remark


def test_a_file_that_needs_a_kernel_of_each_runtime_is_held_to_the_golden_model(tmp_path):
    """Keras's 16x8 transformers are such files."""
    operators = [case(name, "int16", 0) for name in ("gelu", "squared difference")]
    (path := tmp_path / "model.tflite").write_bytes(side_by_side(operators))
    check = systolite.check(path, sample_for(operators, 0), backend="model")
    assert check.first_difference is None
    assert "golden" in check.reference


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_weights_that_come_from_constants_are_constants(dtype, tmp_path):
    conv = arithmetic.weighted("CONV_2D", scales=1)(Maker(0, dtype))
    stored = conv.inputs[1]
    conv.inputs[1] = dataclasses.replace(stored, name="turned", data=None)
    stored.data = stored.data.T.copy()
    stored.shape = stored.data.shape
    turn = operator("TRANSPOSE", [stored, ints(3, 2, 1, 0)], conv.inputs[1])
    data = write_tflite([turn, conv], inputs=conv.inputs[:1], outputs=conv.outputs)
    assert Conv in map(type, read_tflite(data, "model").layers)
    (path := tmp_path / "model.tflite").write_bytes(data)
    check = systolite.check(path, sample_for([conv], 0)[:1], backend="model")
    assert check.first_difference is None
    assert "golden" not in check.reference


@pytest.mark.parametrize("factor", [1 / 6, 0.25, 1.5, 3.14159e-4, 1e-5])
def test_sums_are_scaled_to_16_bits_as_in_float64(factor):
    y = Tensor(name="y", shape=(), dtype="int16")
    factors = np.array([factor]) * float64.coarsening(np.array([factor]), y)
    halves = np.arange(-32770.5, 32771)[:, None] / factors
    sums = np.append(np.floor(halves) + np.array([-1, 0, 1]), [-(2**31), 2**31 - 1]).astype(
        np.int32
    )
    x = Tensor(name="sums", shape=sums.shape, dtype="int32")
    got = value_of(float64.scaled_to_16_bits(Term.of(x), factors, y), {x: sums})
    wanted = round_half_away(sums * factors)
    np.testing.assert_array_equal(got.clip(-32768, 32767), wanted.clip(-32768, 32767))


def test_a_condition_that_is_larger_than_the_int64_that_it_chooses_from(tmp_path):
    given = [
        FileTensor(name="condition", shape=(3, 1), dtype="bool"),
        *(FileTensor(name=name, shape=(2,), dtype="int64") for name in "ab"),
    ]
    y = FileTensor(name="y", shape=(3, 2), dtype="int64")
    model = write_tflite([Operator("SELECT_V2", given, [y])], inputs=given, outputs=[y])
    (tmp_path / "m").write_bytes(model)
    inputs = [np.array([[True], [False], [True]]), np.array([2**40, 1]), np.array([-5, -(2**50)])]
    [output] = systolite.run(tmp_path / "m", inputs, backend="model").outputs
    np.testing.assert_array_equal(output[0], np.where(*inputs))
