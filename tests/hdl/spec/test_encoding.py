import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.configs import LARGE, SQUARE, TINY
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec import isa
from systolite_hdl.spec.assembly import assemble, format_instruction
from systolite_hdl.spec.config import PRESETS, Config
from systolite_hdl.spec.encoding import IllegalInstruction, decode, encode
from systolite_hdl.spec.operands import Unit

QUICK = settings(derandomize=True, database=None, deadline=None, max_examples=150)
OTHER_FORMATS = [Config(format="fp64"), Config(int4_weights=True)]


@st.composite
def instructions(draw):
    config = draw(st.sampled_from([TINY, SQUARE, LARGE, PRESETS["tpuv1"], *OTHER_FORMATS]))
    form = draw(st.sampled_from(isa.instructions_of(config)))
    operands = {}
    for field in dataclasses.fields(form):
        values = field.metadata["kind"].legal(config)
        operands[field.name] = values[draw(st.integers(0, len(values) - 1))]
    if form is isa.Stencil:
        operands |= {"depthwise": 1, "depth": min(operands["depth"], config.depthwise_rows)}
    elif operands.get("depthwise"):
        operands["depth"] = min(operands["depth"], config.taps)
    return config, form(**operands)


@QUICK
@given(instructions())
def test_bits_and_text_both_round_trip(case):
    config, instruction = case
    code = encode([instruction], config)
    assert list(decode(code, config)) == [instruction]
    assert assemble(format_instruction(instruction), config) == code


@QUICK
@given(instructions(), st.integers(0, 63))
def test_no_two_encodings_mean_the_same(case, bit):
    config, instruction = case
    code = bytearray(encode([instruction], config))
    code[len(code) - 8 + bit // 8] ^= 1 << bit % 8
    try:
        assert list(decode(bytes(code), config)) != [instruction]
    except IllegalInstruction:
        pass


def test_the_bits_are_as_the_manual_says():
    sync = isa.Sync(unit=Unit.MATRIX, on=Unit.ACTIVATION, count=0x123)
    assert encode([sync], SQUARE) == (5 | 3 << 8 | 4 << 11 | 0x123 << 14).to_bytes(8, "little")


@pytest.mark.parametrize("code", [bytes(8), b"\xff" * 8, b"\2\1" + bytes(6), b"\x0a" + bytes(7)])
def test_blank_damaged_and_short_code_is_illegal(code):
    with pytest.raises(IllegalInstruction):
        list(decode(code, SQUARE))


def test_the_sequencer_s_number_is_no_queue_s():
    with pytest.raises(IllegalInstruction, match="no queue"):
        list(decode((5 | 6 << 8).to_bytes(8, "little"), SQUARE))


def test_listings_as_people_type_them():
    typed = "\ufeff; a comment\r\n\r\n\tSYNC unit=Matrix, on=load, count=0x10 ; why\r\nhalt"
    assert assemble(typed, SQUARE) == assemble("sync unit=matrix on=load count=16\nhalt", SQUARE)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("jump", "'jump' is no instruction"),
        ("tag", "tag also needs value"),
        ("tag value=1 value=2", "once each"),
        ("tag value=one", "whole number"),
        ("sync unit=alu on=load count=1", "one of load, weights"),
        ("matmul address=0 width=8 depth=9", "depth=9, but it must be from 1 to 8"),
        ("matmul address=0 width=8 depth=4 depthwise=1", "from 1 to 3"),
        ("read_weights memory=4 length=8 depth=1", "in steps of 8"),
    ],
)
def test_mistakes_name_the_line(line, message):
    with pytest.raises(SystoliteError, match=f"line 2: .*{message}"):
        assemble(f"nop\n{line}", SQUARE)
