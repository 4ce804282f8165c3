"""Bundles as bits: a marker byte, then each slot's code and operands, then zeros up to 64 bytes."""

from collections.abc import Iterable
from functools import cache

from amaranth import Shape
from amaranth.hdl import ShapeLike
from amaranth.lib import data

from ..encoding import IllegalInstruction
from .config import TrainingConfig
from .isa import NUMBERS, REGISTERS, SLOTS, Bundle, Form, Op, Register, number

BUNDLE_BYTES = 64
MARKER = 0xB5
"""So that running into blank memory or data is a fault."""
SOURCES = "isv"
"""What ``b`` is, by the value of ``source``, in a slot that has a choice."""
CODE_BITS = dict.fromkeys(SLOTS, 5) | dict.fromkeys(("load", "store", "push", "pop"), 2)
"""Each slot has codes to spare, so that a new operation moves no field."""


@cache
def numbers_layout(form: Form, config: TrainingConfig) -> data.StructLayout:
    return data.StructLayout({n: Shape.cast(NUMBERS[n].values(config)) for n in form.numbers})


@cache
def slot_layout(slot: str, config: TrainingConfig) -> data.StructLayout:
    forms = SLOTS[slot]
    assert len(forms) < 1 << CODE_BITS[slot]
    fields: dict[str, ShapeLike] = {"code": CODE_BITS[slot]}
    fields |= {name: range(REGISTERS) for name in "dab" if any(getattr(f, name) for f in forms)}
    if any("i" in form.b for form in forms):
        fields |= {"b": 32, "source": range(len(SOURCES))}
    if bits := max(numbers_layout(form, config).size for form in forms):
        fields["numbers"] = bits
    return data.StructLayout(fields)


@cache
def bundle_layout(config: TrainingConfig) -> data.StructLayout:
    layout = data.StructLayout({"marker": 8} | {slot: slot_layout(slot, config) for slot in SLOTS})
    assert layout.size <= 8 * BUNDLE_BYTES
    return layout


def _kind(operand: Register | int | None) -> str:
    return "" if operand is None else operand.file if isinstance(operand, Register) else "i"


@cache
def _options(name: str, *kinds: str) -> list[tuple[str, Form]]:
    return [
        (slot, form)
        for slot, forms in SLOTS.items()
        for form in forms
        if form.name == name
        and all(k in may if k else not may for k, may in zip(kinds, form[2:5], strict=True))
    ]


def slots_for(op: Op) -> list[tuple[str, Form]]:
    """The slots that can take an operation, and its form in each."""
    if options := _options(op.name, _kind(op.d), _kind(op.a), _kind(op.b)):
        return options
    words = {"s": "scalar", "v": "vector", "i": "immediate"}
    takes = {
        ", ".join("/".join(words[k] for k in kinds) for kinds in form[2:5] if kinds) or "nothing"
        for forms in SLOTS.values()
        for form in forms
        if form.name == op.name
    }
    if not takes:
        raise IllegalInstruction(f"{op.name!r} is no operation.")
    raise IllegalInstruction(f"{op.name} takes {', or '.join(sorted(takes))}.")


def place(bundle: Bundle) -> dict[str, tuple[Op, Form]]:
    """Each operation's slot. Those with no choice go first, and the others take the first free."""
    placed: dict[str, tuple[Op, Form]] = {}
    for op in sorted(bundle, key=lambda op: len(slots_for(op))):
        free = [(slot, form) for slot, form in slots_for(op) if slot not in placed]
        if not free:
            raise IllegalInstruction(f"the bundle has no slot left for {op.name}.")
        placed[free[0][0]] = (op, free[0][1])
    _check_together(placed)
    return placed


def _check_together(placed: dict[str, tuple[Op, Form]]) -> None:
    if "push" in placed and "misc" in placed and placed["misc"][1].a == "v":
        names = f"{placed['push'][0].name} and {placed['misc'][0].name}"
        raise IllegalInstruction(f"{names} share a read port, so they need a bundle each.")
    written = [op.d for op, _ in placed.values() if op.d]
    if len(set(written)) < len(written):
        raise IllegalInstruction(f"the bundle writes {max(written, key=written.count)} twice.")


def _check(op: Op, name: str, value: int, values: range) -> int:
    if value not in values:
        raise IllegalInstruction(
            f"{op.name} has {name}={value}, but it must be from {values[0]} to {values[-1]}."
        )
    return value


@cache
def _fields(slot: str, form: Form, config: TrainingConfig) -> dict[str, tuple[int, int]]:
    """The offset in a bundle and the mask of each of a slot's fields, with this form's numbers."""
    start, layout = bundle_layout(config)[slot].offset, slot_layout(slot, config)
    places = {str(name): (start + f.offset, (1 << f.width) - 1) for name, f in layout}
    start = places.pop("numbers", (0, 0))[0]
    numbers = numbers_layout(form, config)
    return places | {str(name): (start + f.offset, (1 << f.width) - 1) for name, f in numbers}


def encode(bundles: Iterable[Bundle], config: TrainingConfig) -> bytes:
    code = bytearray()
    for bundle in bundles:
        bits = MARKER
        for slot, (op, form) in place(bundle).items():
            if unknown := set(op.numbers) - set(form.numbers):
                takes = ", ".join(form.numbers) or "none"
                raise IllegalInstruction(f"{op.name} has no {min(unknown)}. It has {takes}.")
            values = {"code": SLOTS[slot].index(form) + 1, "source": SOURCES.index(_kind(op.b))}
            for name, operand in (("d", op.d), ("a", op.a), ("b", op.b)):
                if isinstance(operand, Register):
                    values[name] = _check(op, "register", operand.number, range(REGISTERS))
                elif operand is not None:
                    values[name] = _check(op, name, operand, range(-(1 << 31), 1 << 32))
            for name in form.numbers:
                values[name] = _check(
                    op, name, number(op, name, config), NUMBERS[name].values(config)
                )
            for name, (offset, mask) in _fields(slot, form, config).items():
                bits |= (values.get(name, 0) & mask) << offset
        code += bits.to_bytes(BUNDLE_BYTES, "little")
    return bytes(code)


def decode(code: bytes, config: TrainingConfig) -> dict[str, Op]:
    """One bundle's operations by slot, each with all its numbers. Unused bits are ignored."""
    bits, placed = int.from_bytes(code, "little"), {}
    if len(code) != BUNDLE_BYTES or code[0] != MARKER:
        raise IllegalInstruction("this is no bundle.")
    for slot, forms in SLOTS.items():
        offset, mask = _fields(slot, forms[0], config)["code"]
        if (index := bits >> offset & mask) > len(forms):
            raise IllegalInstruction(f"the {slot} slot has no operation {index}.")
        if index:
            form = forms[index - 1]
            values = {n: bits >> at & mask for n, (at, mask) in _fields(slot, form, config).items()}
            placed[slot] = (_decoded(form, values, config), form)
    _check_together(placed)
    return {slot: op for slot, (op, _) in placed.items()}


def _decoded(form: Form, values: dict[str, int], config: TrainingConfig) -> Op:
    kind = (SOURCES + "?")[values["source"]] if "i" in form.b else form.b
    if kind not in form.b:
        raise IllegalInstruction(f"{form.name} cannot take its b from there.")

    def register(name: str, file: str) -> Register | None:
        return Register(file, values[name] % REGISTERS) if file else None

    b = values["b"] if kind == "i" else register("b", kind)
    op = Op(form.name, register("d", form.d), register("a", form.a), b, numbers := {})
    for name in form.numbers:
        legal, value = NUMBERS[name].values(config), values[name]
        signed = value - len(legal) * (legal[0] < 0 and value > legal[-1])
        numbers[name] = _check(op, name, signed, legal)
    return op
