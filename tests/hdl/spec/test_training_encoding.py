"""Bundles survive the trip to bits and to text, and what has no encoding is refused."""

import gc

import numpy as np
import pytest

from support.rtl.random_bundles import CORNERS, random_program
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.encoding import IllegalInstruction
from systolite_hdl.spec.training.assembly import assemble, disassemble, format_bundle
from systolite_hdl.spec.training.config import PRESETS
from systolite_hdl.spec.training.encoding import BUNDLE_BYTES, bundle_layout, decode, encode
from systolite_hdl.spec.training.isa import NUMBERS, SLOTS, Op, Register
from systolite_hdl.training.alu import Alu

CONFIG = PRESETS["train"]


def extremes(config):
    """Every form with every kind of ``b``, and all its operands at their least and their most."""
    for form in dict.fromkeys(form for forms in SLOTS.values() for form in forms):
        for kind in form.b or [""]:
            for end in (0, -1):
                d, a, b = (
                    None if not k else end % 2**32 if k == "i" else Register(k, end % 32)
                    for k in (form.d, form.a, kind)
                )
                assert not isinstance(d, int) and not isinstance(a, int)
                numbers = {name: NUMBERS[name].values(config)[end] for name in form.numbers}
                yield Op(form.name, d, a, b, numbers)


@pytest.mark.parametrize("config", PRESETS.values(), ids=PRESETS)
def test_every_form_round_trips(config):
    for op in extremes(config):
        code = encode([(op,)], config)
        assert list(decode(code, config).values()) == [op]
        assert assemble(format_bundle((op,), config), config) == code


def test_a_program_of_full_bundles_round_trips():
    code = random_program(np.random.default_rng(0), CONFIG)
    assert assemble(disassemble(code, CONFIG), CONFIG) == code


@pytest.mark.parametrize("name", ["fadd", "add"])
def test_immediates_round_trip(name):
    for bits in (*CORNERS, *np.random.default_rng(0).integers(2**32, size=200).tolist()):
        bundle = (Op(name, Register("v", 1), Register("v", 2), bits),)
        assert assemble(format_bundle(bundle, CONFIG), CONFIG) == encode([bundle], CONFIG)


@pytest.mark.parametrize(
    ("text", "bits"),
    [
        *[("1", 1), ("010", 10), ("-1", 2**32 - 1), ("0xFF", 255), ("end", 1)],
        *[("1.0", 0x3F800000), ("-0.0", 1 << 31), ("-inf", 0xFF800000), ("1e-45", 1)],
    ],
)
def test_immediates(text, bits):
    code = assemble(f"mov v1, {text}\nend: halt", CONFIG)
    assert decode(code[:BUNDLE_BYTES], CONFIG)["alu0"].b == bits


def test_listing_leaves_defaults_out():
    lines = ["nop", "fmul v1, v2, 0.1 | vload v3, s1, stride=0 | reduce v4, v5, by=fmax", "wait"]
    listing = disassemble(assemble("\n".join(lines) + " flag=0 count=1", CONFIG), CONFIG)
    assert [line.partition(";")[0].strip() for line in listing.splitlines()] == lines


def test_text_from_any_editor():
    loose = "\ufeffTop:\r\n\r\n\tVLOAD V1 S2 Offset = -0X10|BNZ s1,TOP ; again | halt\r\n"
    assert assemble(loose, CONFIG) == assemble("vload v1, s2, offset=-16 | bnz s1, 0", CONFIG)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("jump 3", "'jump' is no operation"),
        ("add v1, v2", "takes the operands d, a, b"),
        ("halt 1", "takes no operands"),
        ("add s1, v2, 3", "add takes scalar, scalar"),
        ("add v1, 2, v3", "only as its b"),
        ("mov v32, 0", "from 0 to 31"),
        ("mov v1, 0x100000000", "must be from"),
        ("mov v1, 1e39", "too large"),
        ("bz s1, nowhere", "'nowhere' is no register, number or label"),
        ("top: halt", "'top' is already in use"),
        ("v1: halt", "'v1' is already in use"),
        ("vload v1, s0, lanes=9", "from 0 to 8"),
        ("vload v1, s0, lanes=1.5", "a whole number"),
        ("vload v1, s0, lanes=1, lanes=2", "lanes twice"),
        ("vstore v1, s0, splat=1", "has no splat"),
        ("reduce v1, v1, by=mul", "one of fadd"),
        ("halt |", "an operation is missing"),
        ("lane v1 | lane v2 | lane v3", "no slot left"),
        ("lane v1 | pop v1", "writes v1 twice"),
        ("push v1 | exp v2, v3", "share a read port"),
    ],
)
def test_mistakes_name_their_line(line, message):
    with pytest.raises(SystoliteError, match=f"^line 3: .*{message}"):
        assemble(f"top: nop\n\n{line}", CONFIG)


def test_illegal_bits():
    nop = encode([()], CONFIG)
    no_such_push = int.from_bytes(nop, "little") | 3 << bundle_layout(CONFIG)["push"].offset
    for code in (bytes(BUNDLE_BYTES), nop[:-1], no_such_push.to_bytes(BUNDLE_BYTES, "little")):
        with pytest.raises(IllegalInstruction):
            decode(code, CONFIG)
        with pytest.raises(SystoliteError, match=r"^bundle 1: "):
            disassemble(nop + code, CONFIG)


@pytest.mark.filterwarnings("ignore:.* created but never used")
def test_no_alu_is_built_with_an_operation_that_it_has_no_logic_for():
    with pytest.raises(NotImplementedError, match="no logic for toy"):
        Alu(["add", "toy"]).elaborate(None)
    gc.collect()  # The half-built ALU warns now, and not in a later test.
