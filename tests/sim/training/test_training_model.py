"""The training core's model against Python, float64 and the exact dot product, and its refusals."""

import math
import operator

import numpy as np
import pytest

from support.rtl import random_bundles
from support.rtl.random_bundles import CORNERS, random_data, random_program, random_words
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.formats import find_variant
from systolite_hdl.spec.operands import Unit
from systolite_hdl.spec.registers import Fault
from systolite_hdl.spec.training import isa, timing
from systolite_hdl.spec.training.assembly import assemble
from systolite_hdl.spec.training.config import PRESETS, TrainingConfig
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, decode
from systolite_hdl.spec.training.functions import ERROR_ULPS, LOG_ERROR
from systolite_sim.golden.dot_product import dot
from systolite_sim.golden.races import Race
from systolite_sim.machine import CoreFault
from systolite_sim.timing.training.estimate import needs_of
from systolite_sim.training.arithmetic import ALU, FUNCTIONS, NAN, SCALAR, reduce, round_bf16
from systolite_sim.training.machine import TrainingModel
from systolite_sim.training.matrix import multiply
from systolite_sim.transfers import Rows

SMALL = TrainingConfig(lanes=4, sublanes=2, vector_memory_bytes=8192, instruction_bundles=16)
WIDE_WINDOW = TrainingConfig(lanes=4, sublanes=2, vector_memory_bytes=8192)
CODE = 1 << 14
A, B = (each.ravel() for each in np.meshgrid(*[np.array(CORNERS, np.uint32)] * 2))


def bits(values):
    return np.array(values, np.float32).view(np.uint32)


@np.errstate(all="ignore")
def wide(words):
    return words.view(np.float32).astype(np.float64)


# Arithmetic

ON_INTEGERS = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
    "lt": lambda a, b: -(a < b),
    "eq": lambda a, b: -(a == b),
    "andn": lambda a, b: a & ~b,
    "shl": lambda a, b: a * 2**b if 0 <= b < 32 else 0,
    "shr": lambda a, b: a % 2**32 // 2**b if 0 <= b < 32 else 0,
    "sra": lambda a, b: a // 2**b if 0 <= b < 32 else -(a < 0),
}


@pytest.mark.parametrize("name", isa.INTEGER)
def test_integer_operations(name):
    signed = (each.view(np.int32).tolist() for each in (A, B))
    expected = [value % 2**32 for value in map(ON_INTEGERS[name], *signed)]
    result = ALU[name](A, B)
    assert result.dtype == np.uint32 and result.tolist() == expected
    assert list(map(SCALAR[name], A.tolist(), B.tolist())) == expected


def test_leading_zeros():
    assert ALU["clz"](A).tolist() == [32 - a.bit_length() for a in A.tolist()]


def extreme(choose):
    def of(a, b):
        ordered = choose(a, b, key=lambda x: (x, math.copysign(1, x)))
        return math.nan if math.isnan(a) or math.isnan(b) else ordered

    return of


ON_FLOATS = {
    **{"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul},
    **{"flt": operator.lt, "fle": operator.le, "feq": operator.eq},
    **{"fmin": extreme(min), "fmax": extreme(max)},
}


@pytest.mark.parametrize("name", isa.ROUNDED | isa.COMPARING)
def test_float_operations(name):
    exact = np.array(list(map(ON_FLOATS[name], wide(A).tolist(), wide(B).tolist())))
    with np.errstate(all="ignore"):
        rounded = np.where(np.isnan(exact), NAN, bits(exact))
    expected = exact * 0xFFFFFFFF if exact.dtype == bool else rounded
    assert ALU[name](A, B).tolist() == expected.tolist()


def test_bf16_rounding():
    cases = {
        **{0x3F808000: 0x3F80, 0x3F808001: 0x3F81, 0x3F818000: 0x3F82, 0x00018000: 0x0002},
        **{0x80000001: 0x8000, 0x7F7FFFFF: 0x7F80, 0xFF800000: 0xFF80},
        **{0x7F800001: 0x7FC0, 0xFFFFFFFF: 0x7FC0},
    }
    rounded = round_bf16(np.array(list(cases), np.uint32))
    assert rounded.tolist() == [half << 16 for half in cases.values()]


def test_casts():
    reals = bits([-1.9, 1.9, 2.0**31, -(2.0**31), -np.inf, np.nan])
    whole = [-1, 1, 2**31 - 1, -(2**31), -(2**31), 0]
    assert FUNCTIONS["ftoi"](reals).view(np.int32).tolist() == whole
    integers = np.array([2**24 + 1, 2**24 + 3, -(2**31)], np.int32).view(np.uint32)
    assert wide(FUNCTIONS["itof"](integers)).tolist() == [2**24, 2**24 + 4, -(2**31)]


def test_reduce_pairs_neighbours():
    row = bits([[2**24, 1, 1, 1]])  # In turn, each 1 would be rounded away.
    assert wide(reduce(row, "fadd")).tolist() == [[2**24 + 2] * 4]


TRUE = {"exp": np.exp, "log": np.log, "recip": np.reciprocal, "rsqrt": lambda x: 1 / np.sqrt(x)}


@pytest.mark.parametrize("name", ERROR_ULPS)
@np.errstate(all="ignore")
def test_functions_keep_their_bounds(name):
    mantissas = np.random.default_rng(0).integers(1 << 23, size=(512, 1024))
    mantissas[:, :48] = [m for n in range(24) for m in ((1 << n) - 1, (1 << 23) - (1 << n))]
    x = (np.arange(512)[:, None] << 23 | mantissas).astype(np.uint32).ravel()
    result, true = FUNCTIONS[name](x), TRUE[name](wide(x))

    special = ~np.isfinite(wide(x)) | (wide(x) == 0) | np.isnan(true)
    assert np.array_equal(result[special], np.where(np.isnan(true), NAN, bits(true))[special])
    # Infinity counts as the float after the largest.
    got, true = (each[~special].clip(-(2.0**128), 2.0**128) for each in (wide(result), true))
    last_place = 2.0 ** np.floor(np.log2(abs(true))).clip(-126, 127) / 2**23
    bound = np.maximum(ERROR_ULPS[name] * last_place, LOG_ERROR * (name == "log"))
    assert (abs(got - true) / bound).max() <= 1


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("scale", [1, 2.0**-62, 2.0**-72, 2.0**63, 0, None])
def test_sums_are_those_of_the_exact_dot_product(rows, scale):
    """The scales bring products or sums to the edges of float32, or make them zeros."""
    random = np.random.default_rng(1)
    for steps in (2, 4, 24) * 3:
        a, w = (
            round_bf16(
                random.choice(CORNERS, shape).astype(np.uint32)
                if scale is None
                else bits(random.normal(size=shape) * 2.0 ** random.integers(-8, 3, shape) * scale)
            )
            for shape in ((rows, steps), (steps, 8))
        )
        halves = ((each >> 16).astype(np.uint16) for each in (a[:, None], w.T[None]))
        expected = dot(find_variant("bf16", "ieee"), *halves, np.zeros((rows, 8), np.uint32))
        assert multiply(a.view(np.float32), w.view(np.float32)).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("a", "w", "expected"),
    [
        ([2.0**64, 2.0**64], [-1.5 * 2.0**63, 2.0**64], 2.0**126),
        ([2.0**-75, 2.0**-75], [2.0**-74, 2.0**-75], 2.0**-148),
    ],
)
def test_a_product_that_is_no_float32_is_not_rounded(a, w, expected):
    sums = multiply(np.array([a], np.float32), np.array([w, w], np.float32).T)
    assert wide(sums).tolist() == [[expected] * 2]


def test_rows_meet_only_where_they_share_a_word():
    random = np.random.default_rng(0)
    for _ in range(500):
        one, other = (Rows(*random.integers([0, 1, 1, 0], [12, 4, 5, 9]).tolist()) for _ in "ab")
        shared = np.intersect1d(one.of(np.arange(64)), other.of(np.arange(64)))
        assert one.meets(other) == bool(len(shared))


# Programs


def run(text, model=None, config=SMALL):
    """Here `/` also ends a line. Returns the machine and its cycles."""
    model = model or TrainingModel(config, 4 * CODE)
    code = assemble(text.replace("/", "\n"), config)
    model.write(CODE, code)
    model.start(CODE, CODE + len(code))
    return model, model.wait().cycles


def v1_after(text, words=None):
    """The vector memory starts with ``words``, or with its own addresses."""
    model = TrainingModel(SMALL, 4 * CODE)
    model.write(0, np.array(range(64) if words is None else words, np.uint32).tobytes())
    run("dma_in s0, s0, length=64 / halt", model)
    run(f"{text} / halt", model)
    run("vstore v1, s0 / dma_out s0, s0, length=8 / halt", model)
    return np.frombuffer(model.read(0, 32), np.uint32)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mov s1, 5 / mov s0, 1 / sub s1, s1, s0 / mov v1, s1", [5] * 8),
        ("mov s1, 1 | mov s2, 2 / mov s1, s2 | mov s2, s1 / mov v1, s2", [1] * 8),
        ("mov s1, 7 / sstore s1, 3 / mov s2, 3 / sload s3, s2 / mov v1, s3", [7] * 8),
        ("mov s1, 3 / top: add v1, v1, 2 | sub s1, s1, 1 | bnz s1, top", [8] * 8),
        ("mov s1, 3 / bz s0, s1 / mov v1, 9 / bz s1, 0 | add v1, v1, 1", [1] * 8),
        ("lane v1 | sublane v2 / shl v2, v2, 4 / or v1, v1, v2", [0, 1, 2, 3, 16, 17, 18, 19]),
        ("mov v1, 1 | mov v2, 2 / mov v2, v1 | mov v1, v2", [2] * 8),
        ("vload v2, s0 / mov v1, v2 | reduce v2, v2, by=add", list(range(8))),
        ("mov s1, -3 / vload v1, s1, offset=20, stride=-7", [17, 18, 19, 20, 10, 11, 12, 13]),
        ("vload v1, s0, offset=1, lanes=3, sublanes=1", [1, 2, 3, 0, 0, 0, 0, 0]),
        ("vload v1, s0, offset=9, stride=1, splat=1", [9] * 4 + [10] * 4),
        ("mov v1, 1 / vload v1, s0, offset=-9, lanes=0", [0] * 8),
        ("vload v1, s0, offset=2047, lanes=1, sublanes=1", [0] * 8),
        ("vload v2, s0, offset=8 / vstore v2, s0, stride=1, lanes=3 / vload v1, s0",
         [8, 12, 13, 14, 4, 5, 6, 7]),
        ("vload v1, s0 / vstore v1, s0, offset=1, stride=-1 / vload v1, s0",
         [4, 5, 6, 7, 3, 5, 6, 7]),
        ("vload v1, s0 / reduce v1, v1, by=add", [6] * 4 + [22] * 4),
        ("vload v1, s0 / permute v1, v1, start=2, step=3", [2, 1, 0, 3, 6, 5, 4, 7]),
        ("mov v1, 4.0 / rsqrt v1, v1", [0x3F000000] * 8),
        ("vload v1, s0 / transpose_in v1 | vload v1, s0, offset=8 / transpose_in v1"
         " / transpose_out v1 / transpose_out v1", [2, 6, 10, 14, 3, 7, 11, 15]),
        ("lane v1 / transpose_in v1" + " / transpose_out v1" * 3, [0] * 8),
        ("mov s1, 20 | mov s2, 1 / dma_in s1, s2, length=2, rows=2, memory_step=9, vector_step=3"
         " / wait | vload v1, s0", [0, 20, 21, 3, 29, 30, 6, 7]),
        ("mov s1, 20 / dma_out s0, s1, rows=3, memory_step=2, vector_step=5 / wait"
         " / dma_in s0, s0, length=8 / wait / vload v1, s0", [20, 1, 25, 3, 30, 5, 6, 7]),
    ],
)  # fmt: skip
def test_operations(text, expected):
    assert v1_after(text).tolist() == expected


def test_a_product_over_two_tiles():
    random = np.random.default_rng(0)
    w, a = random.integers(-9, 9, (8, 4)), random.integers(-9, 9, (2, 8))
    text = """
        vload v2, s0, offset=32, stride=8 / vload v3, s0, offset=36, stride=8
        push v2, swap=1, hold=1  ; It waits for its tile.
        vload v4, s0, offset=8 / weights v4 | vload v4, s0 / weights v4 | vload v4, s0, offset=24
        weights v4 | vload v4, s0, offset=16 / weights v4
        push v3, swap=1, resume=1 / pop v1
    """
    words = bits([*w.ravel(), *a.ravel()]) + 0x1234  # Rounding to bf16 takes this off.
    assert wide(v1_after(text, words)).tolist() == (a @ w).ravel().tolist()


TILE = "weights v0 / weights v0 / "


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("nop", Unit.SEQUENCER),
        ("bz s0, -1 / halt", Unit.SEQUENCER),
        ("sload s1, 1024 / halt", Unit.SEQUENCER),
        ("sstore s1, -1 / halt", Unit.SEQUENCER),
        ("vload v1, s0, offset=2041 / halt", Unit.ACTIVATION),
        ("vstore v1, s0, offset=3, stride=-4 | halt", Unit.ACTIVATION),
        ("mov s1, 2047 / dma_in s0, s1, length=2 / halt", Unit.LOAD),
        ("dma_out s0, s0, rows=2, memory_step=16384 / halt", Unit.STORE),
        (TILE + "push v0, swap=1, hold=1 / " + "push v0, hold=1 / " * 16 + "halt", Unit.MATRIX),
    ],
)
def test_addresses_out_of_range(text, unit):
    with pytest.raises(CoreFault, match="at bundle") as caught:
        run(text)
    assert (caught.value.fault, caught.value.unit) == (Fault.ADDRESS_OUT_OF_RANGE, unit)
    assert ("the vector unit" in str(caught.value)) == (unit == Unit.ACTIVATION)


def test_an_illegal_bundle_is_a_fault_only_if_it_is_reached():
    model, _ = run("halt")
    model.start(CODE, CODE + 2 * BUNDLE_BYTES)
    model.wait()
    model.start(CODE + BUNDLE_BYTES, CODE + 2 * BUNDLE_BYTES)
    with pytest.raises(CoreFault) as caught:
        model.wait()
    assert (caught.value.fault, caught.value.unit) == (Fault.ILLEGAL_INSTRUCTION, Unit.SEQUENCER)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pop v1", "0, `pop v1`: no finished sums"),
        (TILE + "push v0, swap=1 | pop v1", "2, .*no finished sums"),
        ("weights v0 / push v0, swap=1 / pop v1", "2, .*no tile"),
        (TILE + "push v0 / pop v1", "3, .*no tile"),
        (TILE + "push v0, swap=1, resume=1 / pop v1", "3, .*no held sums"),
        ("push v0 / " * 33, "32, .*push FIFO is full"),
        (TILE + "push v0, swap=1 / " + "push v0 / " * 64, "66, .*no room in the result FIFO"),
        ("weights v0 / " * 11, "10, .*weight FIFO is full"),
        ("dma_in s0, s0, flag=3 / wait flag=3, count=2", "1, .*flag 3 will only reach 1"),
    ],
)
def test_hangs(text, message):
    # The run before leaves a tile, sums and a flag behind, and none of them counts.
    model, _ = run(TILE + "push v0, swap=1 / dma_in s0, s0, flag=3 / halt")
    with pytest.raises(SystoliteError, match=f"hangs at bundle {message}"):
        run(f"{text} / halt", model)


def test_an_endless_loop_is_given_up():
    model = TrainingModel(SMALL, 4 * CODE)
    model.bundle_limit = 100
    with pytest.raises(SystoliteError, match="not halted after 100 bundles"):
        run("bz s0, 0", model)


STRIPES = "length=4, rows=4, memory_step=8, vector_step=8"
IN, OUT = f"dma_in s0, s0, {STRIPES}", f"dma_out s0, s0, {STRIPES}"


@pytest.mark.parametrize(
    ("racing", "safe"),
    [
        (f"{IN} / vload v1, s0, offset=5, stride=8", f"{IN} / vload v1, s0, offset=4, stride=8"),
        (f"{IN} / vstore v1, s0", f"{IN} / vstore v1, s0 | wait"),
        (f"{OUT} / vstore v1, s0", f"{OUT} / vload v1, s0"),
        (f"{OUT} | vstore v1, s0", f"vstore v1, s0 / {OUT}"),
        (f"{IN} / dma_out s4, s0, {STRIPES}", f"{IN} / dma_out s4, s4, {STRIPES}"),
        (f"{OUT} / dma_in s0, s4, {STRIPES}", f"{OUT} / {OUT}"),
        (f"{IN} / {IN} / wait / vload v1, s0", f"{IN} / {IN} / wait count=2 / vload v1, s0"),
        (f"dma_in s4, s4, flag=1 / {IN} / wait flag=1 / vload v1, s0, sublanes=1",
         f"{IN} / dma_in s4, s4, flag=1 / wait flag=1 / vload v1, s0, sublanes=1"),
        (f"{IN} / dma_out s4, s4 / wait / vload v1, s0",
         f"{IN} / dma_out s4, s4 / wait / wait / vload v1, s0"),
        ("vload v1, s0, stride=8 | vstore v1, s0, offset=3, stride=8",
         "vload v1, s0, stride=8 | vstore v1, s0, offset=4, stride=8"),
    ],
)  # fmt: skip
def test_races(racing, safe):
    model = TrainingModel(SMALL, 4 * CODE)
    with pytest.raises(Race, match=r"^bundle \d, `.*`, has no defined result"):
        run(f"mov s4, 4 / {racing} / halt", model)
    run(f"mov s4, 4 / {safe} / halt", model)


def test_a_race_that_only_new_arguments_bring():
    text = "mov s1, {} | mov s2, 8 / dma_in s0, s0 / dma_out s1, s2 / halt"
    model, _ = run(text.format(1))
    with pytest.raises(Race, match="dma_in of bundle 1 for words of memory"):
        run(text.format(0), model)


# Cycles


LEAD = timing.ROUNDED_CYCLES - timing.INTEGER_CYCLES
"""An `fadd` so many cycles ahead of a `mov` meets it at the write port."""


def lap_cycles(body):
    """Of a loop that is already in the instruction memory, without its branch."""
    text = f"mov s9, {{}} / top: sub s9, s9, 1 / {body} / bnz s9, top / halt"
    model, few = run(text.format(20), config=WIDE_WINDOW)
    _, more = run(text.format(30), model, WIDE_WINDOW)
    return (more - few) / 10 - 2 - timing.BRANCH_BUBBLES[1]


@pytest.mark.parametrize(
    ("body", "cycles"),
    [
        (" / ".join(f"fadd v{n}, v0, v0" for n in range(1, 17)), 16),
        ("fadd v1, v0, v0 / mov v2, v1", timing.ROUNDED_CYCLES + 1),
        ("fadd v1, v0, v0" + " / nop" * (LEAD - 1) + " / mov v2, v0", LEAD + 2),
        ("vstore v0, s0 / vstore v0, s0 / vstore v0, s0", 3),
        ("vstore v0, s0, stride=8 / vstore v0, s0, stride=8 / vstore v0, s0", 5),
    ],
)
def test_issue_rules(body, cycles):
    assert lap_cycles(body) == cycles


def test_the_array_takes_a_row_a_cycle_and_the_bus_a_beat():
    block = TILE + "push v0, swap=1, resume=1, hold=1" + " / push v0, resume=1, hold=1" * 15
    first = block.replace("resume=1", "resume=0")
    text = f"{first} / mov s1, 100 / top: sub s1, s1, 1 / {block} / bnz s1, top"
    _, cycles = run(f"{text} / push v0, resume=1 / pop v1 / halt", config=WIDE_WINDOW)
    rows = 101 * 32 + 2
    assert rows < cycles < 1.05 * rows

    model = TrainingModel(SMALL, 4 * CODE)
    for rows in (8, 2):  # The second run differs from the first only in its transfer's size.
        text = f"tag value=7 / dma_in s0, s0, length=2048, rows={rows} / wait / tag / halt"
        _, cycles = run(text, model)
        tags, beats = model.wait().tags, rows * 8192 // SMALL.bus_bytes
        assert beats + 20 < tags[7] < beats + 60
        assert sum(tags.values()) == cycles


def test_stores_hold_back_an_inward_dma_and_loads_do_not():
    text = """
        dma_in s0, s0, length=1024, rows=16 | mov s1, 100
        top: sub s1, s1, 1 / {}, s0, offset=1024 / bnz s1, top / halt
    """
    alone, loading, storing = (run(text.format(op))[1] for op in ("nop ;", "vload v1", "vstore v1"))
    assert loading == alone
    assert alone + 90 < storing <= alone + 100


def test_a_loop_that_outgrows_the_instruction_memory_is_fetched_each_lap():
    text = "mov s1, 10 / top: sub s1, s1, 1 / " + "nop / " * 20 + "bnz s1, top / halt"
    assert run(text)[1] > run(text, config=WIDE_WINDOW)[1] + 10 * 2 * 20


@pytest.mark.parametrize("slot", isa.SLOTS)
def test_an_operation_that_the_model_does_not_know_is_taken_for_no_other(slot):
    file = "s" if slot.startswith("scalar") else "v"
    toy = isa.Op("toy", isa.Register(file, 1), isa.Register(file, 2), isa.Register(file, 3))
    with pytest.raises(KeyError, match="toy"):
        TrainingModel(SMALL, CODE).datapath.steps({slot: toy})
    with pytest.raises(NotImplementedError, match="no rule for toy"):
        needs_of({slot: isa.Op("toy")}, SMALL)
    if file == "v":
        with pytest.raises(KeyError, match="toy"):
            needs_of({slot: toy}, SMALL)


# Random programs


@pytest.mark.parametrize(
    "config",
    [SMALL, TrainingConfig(lanes=2, sublanes=2, vector_memory_bytes=8192), PRESETS["train-4x4"]],
    ids=str,
)
def test_random_programs_depend_on_nothing_but_their_data(config):
    used = TrainingModel(config, random_bundles.memory_bytes(config))
    for seed in range(3):
        random = np.random.default_rng(seed)
        code, data = random_program(random, config), random_data(random, config)
        fresh = TrainingModel(config, random_bundles.memory_bytes(config))
        fresh.datapath.vector_memory[:] = random_words(random, config.vector_memory_words)
        result = random_bundles.run(fresh, code, data)
        assert result[0] != data
        assert random_bundles.run(used, code, data) == result


def test_random_programs_use_every_form_in_every_slot():
    code = b"".join(random_program(np.random.default_rng(seed), SMALL) for seed in range(6))
    bundles = [decode(code[at:][:BUNDLE_BYTES], SMALL) for at in range(0, len(code), BUNDLE_BYTES)]
    used = {(slot, op.name) for bundle in bundles for slot, op in bundle.items()}
    assert used == {(slot, form.name) for slot, forms in isa.SLOTS.items() for form in forms}
    assert max(map(len, bundles)) == len(isa.SLOTS)
