"""Instructions as bits.

An instruction is its opcode byte, then its operands in order, each just wide enough for this
configuration, then zeros up to a whole number of little-endian 64-bit words.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import cache, lru_cache
from typing import Any

from amaranth import Shape, Value
from amaranth.lib import data

from ..errors import SystoliteError
from .bus import Bus
from .config import Config
from .isa import Instruction, Matmul, Opcode, Stencil, Sync, instructions_of
from .operands import Unit

WORD_BYTES = 8
WORD_BITS = 8 * WORD_BYTES


class IllegalInstruction(SystoliteError):
    """Bits that the core would refuse, or operands that have no encoding."""


def mnemonic(form: type[Instruction] | Instruction) -> str:
    return form.opcode.name.lower()


@cache
def legal_values(form: type[Instruction], config: Config | Bus) -> dict[str, range]:
    return {f.name: f.metadata["kind"].values(config) for f in dataclasses.fields(form)}


@cache
def layout(form: type[Instruction], config: Config | Bus) -> data.StructLayout:
    """A bus is enough for a transfer, whose operands depend on nothing else."""
    shapes = {name: Shape.cast(values) for name, values in legal_values(form, config).items()}
    return data.StructLayout({"opcode": Opcode, **shapes})


@cache
def _fields(form: type[Instruction], config: Config) -> list[tuple[str, range, int, int]]:
    """Each operand's name, legal values, offset and width."""
    places = layout(form, config)
    legal = legal_values(form, config).items()
    return [(name, values, places[name].offset, places[name].width) for name, values in legal]


@cache
def word_count(form: type[Instruction], config: Config) -> int:
    return -(-layout(form, config).size // WORD_BITS)


def encode(instructions: Iterable[Instruction], config: Config) -> bytes:
    code = bytearray()
    forms = {f: (_fields(f, config), word_count(f, config)) for f in instructions_of(config)}
    for instruction in instructions:
        form = type(instruction)
        if form not in forms:
            raise IllegalInstruction(f"the {config} core has no instruction {mnemonic(form)}.")
        bits, (fields, words) = form.opcode.value, forms[form]
        for name, values, offset, width in fields:
            value = getattr(instruction, name)
            number = value.value if isinstance(value, Enum) else int(value)
            if number not in values:
                _check(form, name, number, values)
            bits |= (number & (1 << width) - 1) << offset
        _check_together(instruction, config)
        code += bits.to_bytes(words * WORD_BYTES, "little")
    return bytes(code)


def decode(code: bytes, config: Config) -> Iterator[Instruction]:
    """Yields each instruction in turn, and raises on reaching one that is illegal."""
    start, known = 0, decoders(config)
    while start < len(code):
        if code[start] not in known:
            raise IllegalInstruction(f"{code[start]:#04x} is not an opcode.")
        size, decoder = known[code[start]]
        yield decoder(bytes(code[start : start + size]))
        start += size


@lru_cache(4)
def decoders(config: Config) -> dict[int, tuple[int, Callable[[bytes], Instruction]]]:
    """For each opcode, its instruction's bytes and what decodes them."""
    return {
        form.opcode.value: (word_count(form, config) * WORD_BYTES, _decoder(form, config))
        for form in instructions_of(config)
    }


def _decoder(form: type[Instruction], config: Config) -> Callable[[bytes], Instruction]:
    fields, used = _fields(form, config), layout(form, config).size
    size = word_count(form, config) * WORD_BYTES
    kinds = {field.name: field.metadata["kind"] for field in dataclasses.fields(form)}
    named = {name: cache(type(kind.names[0])) for name, kind in kinds.items() if kind.names}

    @lru_cache(1 << 14)  # A program repeats itself, and is decoded to check, run and report it.
    def decoder(words: bytes) -> Instruction:
        bits = int.from_bytes(words, "little")
        if len(words) < size or bits >> used:
            raise IllegalInstruction(f"{mnemonic(form)} is cut short, or has spare bits set.")
        operands: dict[str, Any] = {}
        for name, values, offset, width in fields:
            number = bits >> offset & (1 << width) - 1
            if number not in values:
                number -= (2 * number & 1 << width) * (values[0] < 0)
                _check(form, name, number, values)
            operands[name] = number
        for name, names in named.items():
            operands[name] = names(operands[name])
        instruction = form(**operands)
        _check_together(instruction, config)
        return instruction

    return decoder


def _check(form: type[Instruction], name: str, number: int, values: range) -> None:
    if number not in values:
        step = f" in steps of {values.step}" if values.step > 1 else ""
        raise IllegalInstruction(
            f"{mnemonic(form)} has {name}={number}, but it must be "
            f"from {values[0]} to {values[-1]}{step}."
        )


def _check_together(instruction: Instruction, config: Config) -> None:
    """What a range for each operand does not rule out."""
    if isinstance(instruction, Sync) and Unit.SEQUENCER in (instruction.unit, instruction.on):
        raise IllegalInstruction("sync names the sequencer, which has no queue.")
    if isinstance(instruction, Stencil):
        _check(Stencil, "depthwise", instruction.depthwise, range(1, 2))
        _check(Stencil, "depth", instruction.depth, range(1, config.depthwise_rows + 1))
    elif isinstance(instruction, Matmul) and instruction.depthwise:
        _check(type(instruction), "depth", instruction.depth, range(1, config.taps + 1))


def view(form: type[Instruction], config: Config, bits: Value) -> data.View:
    """The low end of ``bits``, seen as an instruction."""
    return data.View(layout(form, config), bits[: layout(form, config).size])
