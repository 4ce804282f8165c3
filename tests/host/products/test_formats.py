"""Matrix products on tensor cores, from the user's arrays to theirs."""

import ml_dtypes
import numpy as np
import pytest

import systolite
from support.example import ROOT
from systolite import Config
from systolite.products.operands import DTYPES, convert, lanes
from systolite.products.tensor_product import TensorProduct
from systolite.runtime.runner import Runner
from systolite_hdl.spec import formats, registers
from systolite_sim.golden.dot_product import dot, lane_dtype
from systolite_sim.golden.float_cases import corners
from systolite_sim.golden.machine import ModelMachine
from systolite_sim.machine import CoreFault
from systolite_sim.rtl.machine import RtlMachine

SMALL = {"cols": 2, "buffer_bytes": 1024, "accumulator_rows": 32, "result_fifo_rows": 32}
CORES = [
    Config(rows=2, format="bf16", **SMALL),
    Config(rows=2, format="fp16", arithmetic="v100", sums="fp16", weight_port=True, **SMALL),
    Config(rows=4, format="int4", count_bits=6, **SMALL | {"result_fifo_rows": 2}),
]
SHAPES = [(1, 1, 1), (5, 9, 3), (70, 7, 2), (3, 700, 3), (40, 90, 5), (2, 3, 131)]


def operands(variant, rows, depth, cols):
    random = np.random.default_rng(rows)

    def draw(format, *shape):
        if format.is_float:
            values = convert("", random.normal(size=shape), format).values
            rare = random.random(shape) < 0.1 / depth
            values.view(lane_dtype(format))[rare] = random.choice(corners(format), rare.sum())
            return values
        half = 1 << format.bits - 1
        return random.integers(-half * (half > 1), max(half, 2), shape, DTYPES[format.name])

    a, b = draw(variant.operands, rows, depth), draw(variant.operands, depth, cols)
    return a, b, draw(variant.sums, rows, cols)


def expected(variant, a, b, c):
    """Integers by numpy alone. Floats by the golden model, with no tiles, passes or panels."""
    if not variant.operands.is_float:
        x, y = a.astype(np.int32)[:, None], b.T.astype(np.int32)
        return (x ^ y if variant.arithmetic == "xor" else x * y).sum(-1, np.int32) + c
    x, y = lanes(a, variant.operands, 1), lanes(b.T, variant.operands, 1)
    return dot(variant, x[:, None], y, c.view(lane_dtype(variant.sums))).view(c.dtype)


def assert_same_bits(actual, wanted):
    assert actual.dtype == wanted.dtype
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (actual, wanted)))


@pytest.mark.parametrize("config", CORES[1:], ids=lambda config: str(config.variant))
def test_whole_cores_on_the_model(config):
    for shape in SHAPES:
        a, b, c = operands(config.variant, *shape)
        run = systolite.matmul(a, b, add=c, config=config, backend="model")
        assert_same_bits(run.value, expected(config.variant, a, b, c))


@pytest.mark.parametrize(
    "config",
    [CORES[0], *(pytest.param(each, marks=pytest.mark.slow) for each in CORES[1:])],
    ids=lambda config: str(config.variant),
)
def test_whole_cores(config):
    for shape in SHAPES:
        a, b, c = operands(config.variant, *shape)
        for add in (c, None):
            wanted = expected(config.variant, a, b, np.zeros_like(c) if add is None else c)
            runs = [
                systolite.matmul(a, b, add=add, config=config, backend=n) for n in ("rtl", "model")
            ]
            for run in runs:
                assert_same_bits(run.value, wanted)
            assert runs[1].cycles == pytest.approx(runs[0].cycles, rel=0.15, abs=25), shape
        product = TensorProduct(a, b, c, config)
        machine = RtlMachine(config, product.program.memory_bytes, latency=33, stall_percent=40)
        [output] = Runner(product.program, machine).run([])
        assert_same_bits(product.matrix_from(output), expected(config.variant, a, b, c))
    values = {each.name: machine.read_register(each.name) for each in registers.SETTINGS}
    assert registers.config_from(values) == config


def test_a_core_takes_a_vector_every_cycle():
    config = CORES[0]
    a, b, c = operands(config.variant, 64, 8, 64)
    program = TensorProduct(a, b, np.zeros_like(c), config).program
    runner = Runner(program, RtlMachine(config, program.memory_bytes))
    runner.run([])
    active = np.flatnonzero(runner.timings[0].trace["kind"] == 0)
    assert len(active) == np.ptp(active) + 1 == 64 * 8 * 64 // config.products


@pytest.mark.parametrize("machine", [ModelMachine, RtlMachine])
@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("read_weights memory=0 length=8 depth=2\nmma address=1022 rows=1", "range in the matrix"),
        (
            "read_weights memory=0 length=8 depth=2\nmma address=0 rows=1\n"
            "write_sums memory=4096 length=8",
            "range in the store",
        ),
        ("read_addends memory=4096 length=8", "range in the parameters"),
        (None, "illegal instruction"),
    ],
)
def test_faults(machine, code, fault):
    core = machine(CORES[0], 4096)
    code = (
        systolite.assemble(f"{code}\nhalt", CORES[0])
        if code
        else systolite.assemble("load_table", Config())
    )
    core.write(64, code)
    core.start(64, 64 + len(code))
    with pytest.raises(CoreFault, match=fault):
        core.wait()


@pytest.mark.parametrize("variant", formats.VARIANTS, ids=str)
def test_every_variant_on_the_model(variant):
    a, b, c = operands(variant, 9, 75, 11)
    names = dict(zip(("format", "arithmetic", "sums"), variant.names, strict=True))
    product = systolite.matmul(a, b, add=c, backend="model", **names)
    assert_same_bits(product.value, expected(variant, a, b, c))
    assert product.config.rows == max(8, variant.block)
    assert product.config.bus_bytes == 8 * variant.operands.lane_bytes


def test_padding_keeps_the_sign_of_zero_and_infinity():
    a, b = np.array([[0.0], [np.inf]]), np.array([[-1.0]])
    product = systolite.matmul(a, b, add=-0.0, config=CORES[0])
    assert_same_bits(product.value, np.array([[-0.0], [-np.inf]], np.float32))


def test_numpy_s_shape_rules():
    a, b = np.arange(24.0).reshape(2, 1, 3, 4), np.arange(12.0).reshape(3, 4, 1)
    for x, y in ((a, b), (a[0, 0, 0], b), (a, b[0, :, 0]), (a[..., :0], b[:, :0])):
        product = systolite.matmul(x, y, add=2, format="tf32", backend="model")
        assert_same_bits(product.value, (x @ y + 2).astype(np.float32))


@pytest.mark.parametrize(
    ("format", "given", "rounded"),
    [
        (formats.BF16, 1 + 2**-8 + 2**-40, 1 + 2**-7),  # Not twice, through float32.
        (formats.BF16, 1 + 2**-8, 1),
        (formats.TF32, 1 + 3 * 2**-11, 1 + 2**-9),
        (formats.TF32, 3 * 2.0**-137, 2.0**-135),
        (formats.TF32, np.finfo(np.float32).max, np.inf),
        (formats.E4M3, 464, 448),
        (formats.E4M3, 465, np.nan),
        (formats.FP16, -1e-9, -0.0),
    ],
)
def test_rounding(format, given, rounded):
    values, remark = convert("A", [given], format)
    np.testing.assert_equal(float(values[0]), float(rounded))
    assert f"to {format.name}, which changed 1 of its 1 values" in remark
    assert ("overflowed" in remark) != np.isfinite(rounded)
    assert convert("A", values, format).remark == ""


def test_the_command_says_what_it_rounded_and_reads_saved_ml_dtypes(command):
    a = np.array([[0.1, 2.0]])
    np.save("A.npy", a)
    np.save("B.npy", np.array([[3], [0.5]], ml_dtypes.bfloat16))
    words = "matmul A.npy B.npy --format BF16 --arithmetic A100 --backend model -o D.npy"
    printed = command(*words.split()).out
    assert "A was rounded from float64 to bf16, which changed 1 of its 2" in printed
    assert "B was" not in printed
    assert np.load("D.npy").tolist() == [[0.10009765625 * 3 + 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--format bf16 --arithmetic v100", "bf16    fp32   ieee, a100, ada, h100, b200"),
        ("--format fp16 --sums fp16 --arithmetic ieee", "fp16    fp16   v100"),
        ("--format fp8", "e4m3"),
        ("--arithmetic a100", "and no format"),
        ("--format int4", "from 9 to 9, but int4 holds -8 to 7"),
        ("--format int1", "int1 holds 0 to 1"),
        ("--format bf16 --dataflow tree", "only the weight dataflow"),
        ("--format bf16 --config icebreaker", "cannot have compact"),
    ],
)
def test_refusals(command, options, message):
    np.save("A.npy", [[9]])
    assert (
        message
        in command("matmul", "A.npy", "A.npy", "-o", "D.npy", *options.split(), status=2).err
    )


def test_a_tensor_core_runs_no_model():
    with pytest.raises(systolite.SystoliteError, match="runs no models"):
        systolite.compile(ROOT / "examples/fashion/model.tflite", config=CORES[0])


def test_a_dot_product_unit_is_exported_alone(command, tmp_path):
    command(*"verilog --format e4m3 --arithmetic h100 --block dot_product -o .".split())
    assert "| `a` | in | 256 | 32 × 8 |" in (tmp_path / "systolite_dot_product.md").read_text()
    command(*"verilog --format fp64 --config 2x2 -o .".split())
    assert "module systolite_float_dot_product(" in (tmp_path / "systolite.v").read_text()
