"""Bundles as text: one a line, with ``|`` between operations and ``;`` before a comment::

    again: vload v1, s1, stride=0 | fmul v2, v1, 0.5 | sub s2, s2, 1
           reduce v3, v2, by=fmax | bnz s2, again

Operands come in the order d, a, b, and then the numbers by name. An immediate is a whole number, a
label, or the bits of a float if it is written as one: ``1.0`` and ``1`` differ.
"""

import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from systolite_hdl.errors import SystoliteError

from .config import TrainingConfig
from .encoding import BUNDLE_BYTES, decode, encode
from .isa import COMPARING, NUMBERS, REDUCTIONS, ROUNDED, SLOTS, Op, Register

_FORMS = {form.name: form for forms in SLOTS.values() for form in forms}
"""Forms that share a name differ only in their kinds of register."""
_REGISTER = re.compile(r"([sv])([0-9]+)")
_LABEL = re.compile(r"\s*([a-z_.][\w.]*)\s*:")


def format_bundle(bundle: Iterable[Op], config: TrainingConfig) -> str:
    """Numbers that have their default values are left out."""
    return " | ".join(_format_op(op, config) for op in bundle) or "nop"


def _format_op(op: Op, config: TrainingConfig) -> str:
    words = [str(register) for register in (op.d, op.a) if register]
    if op.b is not None:
        words.append(str(op.b) if isinstance(op.b, Register) else _format_immediate(op.name, op.b))
    words += [
        f"{name}={REDUCTIONS[value] if name == 'by' else value}"
        for name, value in op.numbers.items()
        if name == "by" or value != NUMBERS[name].default(config)
    ]
    return f"{op.name} {', '.join(words)}".rstrip()


def _format_immediate(name: str, value: int) -> str:
    bits = value & 0xFFFFFFFF
    signed, (real,) = bits - (bits >> 31 << 32), struct.unpack("<f", struct.pack("<I", bits))
    if name not in ROUNDED and name not in COMPARING:
        return str(signed) if abs(signed) <= 1 << 16 else hex(bits)
    if math.isnan(real):
        return hex(bits)
    roundings = (float(f"{real:.{digits}e}") for digits in range(9))
    return repr(next(short for short in roundings if _float_bits(short) == bits))


def _float_bits(value: float) -> int | None:
    """None if a finite value is too large."""
    try:
        return int.from_bytes(struct.pack("<f", value), "little")
    except OverflowError:
        return None


def disassemble(code: bytes, config: TrainingConfig) -> str:
    """A listing that assembles to the same bundles. Each line's comment is its bundle's number."""
    lines = []
    for index, at in enumerate(range(0, len(code), BUNDLE_BYTES)):
        with _naming(f"bundle {index}"):
            text = format_bundle(decode(code[at : at + BUNDLE_BYTES], config).values(), config)
        lines.append(f"{text:72} ; {index}\n")
    return "".join(lines)


def assemble(text: str, config: TrainingConfig) -> bytes:
    """Machine code for a listing. Commas are optional, and case does not matter."""
    labels: dict[str, int] = {}
    bundles: list[tuple[int, str]] = []
    for number, line in enumerate(text.removeprefix("\ufeff").lower().splitlines(), start=1):
        line = line.partition(";")[0]
        while label := _LABEL.match(line):
            name, line = label[1], line[label.end() :]
            if name in labels or _REGISTER.fullmatch(name) or name in ("inf", "infinity", "nan"):
                raise SystoliteError(f"line {number}: the name {name!r} is already in use.")
            labels[name] = len(bundles)
        if line.strip():
            bundles.append((number, line))
    code = bytearray()
    for number, line in bundles:
        parts = re.sub(r"\s*=\s*", "=", line).replace(",", " ").split("|")
        with _naming(f"line {number}"):
            ops = (_parse(part.split(), labels) for part in parts if part.strip() != "nop")
            code += encode([tuple(ops)], config)
    return bytes(code)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except SystoliteError as error:
        raise SystoliteError(f"{place}: {error}") from None


def _parse(words: list[str], labels: Mapping[str, int]) -> Op:
    if not words:
        raise SystoliteError("an operation is missing beside a `|` or a comma.")
    name, *words = words
    if name not in _FORMS:
        raise SystoliteError(f"{name!r} is no operation. They are {', '.join(_FORMS)}.")
    roles = [role for role in "dab" if getattr(_FORMS[name], role)]
    given = [word for word in words if "=" not in word]
    if len(given) != len(roles):
        takes = f"the operands {', '.join(roles)}" if roles else "no operands without a name"
        raise SystoliteError(f"{name} takes {takes}, but has {', '.join(given) or 'none'}.")
    operands = {role: _operand(word, labels) for role, word in zip(roles, given, strict=True)}
    numbers: dict[str, int] = {}
    for key, _, value in (word.partition("=") for word in words if "=" in word):
        if key in numbers:
            raise SystoliteError(f"{name} has {key} twice.")
        numbers[key] = _number(key, value)
    d, a = operands.get("d"), operands.get("a")
    if isinstance(d, int) or isinstance(a, int):
        raise SystoliteError(f"{name} takes an immediate only as its b.")
    return Op(name, d, a, operands.get("b"), numbers)


def _operand(word: str, labels: Mapping[str, int]) -> Register | int:
    if register := _REGISTER.fullmatch(word):
        return Register(register[1], int(register[2]))
    if word in labels:
        return labels[word]
    if (whole := _whole(word)) is not None:
        return whole
    try:
        bits = _float_bits(float(word))
    except ValueError:
        raise SystoliteError(f"{word!r} is no register, number or label.") from None
    if bits is None:
        raise SystoliteError(f"{word} is too large for a float32.")
    return bits


def _number(key: str, word: str) -> int:
    if key == "by" and word in REDUCTIONS:
        return REDUCTIONS.index(word)
    if (whole := _whole(word)) is None:
        wanted = f"one of {', '.join(REDUCTIONS)}" if key == "by" else "a whole number"
        raise SystoliteError(f"{key} is {word!r}, but must be {wanted}.")
    return whole


def _whole(word: str) -> int | None:
    try:
        return int(word, 10 if word.lstrip("+-").isdigit() else 0)
    except ValueError:
        return None
