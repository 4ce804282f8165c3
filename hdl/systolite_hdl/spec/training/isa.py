"""The training core's operations. Decoder, assembler, model and manual all derive from this file.

A bundle has one operation or none in each slot. All of them read their operands, and then all
write. The core waits until a bundle can do that, so timing never changes a result. The one
exception is DMA, which runs beside the bundles and is ordered against them by sync flags.

There are 32 scalar registers, of which ``s0`` always reads 0, and 32 vector registers of
``sublanes`` × ``lanes`` words. Every address and length counts 32-bit words, and addresses in the
vector memory wrap as int32 does. Float operations round to nearest even and keep subnormal numbers,
and every NaN that they make is 0x7fc00000.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .config import TrainingConfig

REGISTERS = 32
FLAGS = 16
FLAG_BITS = 16
"""A sync flag counts, from 0 at the start of a run, and wraps at this many bits."""


class Register(NamedTuple):
    file: str
    """``s`` or ``v``."""
    number: int

    def __str__(self) -> str:
        return f"{self.file}{self.number}"


@dataclass(frozen=True)
class Op:
    """``d`` is written, and ``a`` and ``b`` are read. An immediate is kept as 32 unsigned bits."""

    name: str
    d: Register | None = None
    a: Register | None = None
    b: Register | int | None = None
    numbers: Mapping[str, int] = field(default_factory=dict)
    """Those that are left out have their defaults."""


Bundle = tuple[Op, ...]


class Number(NamedTuple):
    """A constant operand."""

    meaning: str
    values: Callable[[TrainingConfig], range]
    default: Callable[[TrainingConfig], int] = lambda _: 0


def _distance(config: TrainingConfig) -> range:
    return range(-config.vector_memory_words, config.vector_memory_words)


REDUCTIONS = ("fadd", "fmin", "fmax", "add", "min", "max", "and", "or")
NUMBERS = {
    "offset": Number("Added to `b`, for the first word's address.", _distance),
    "stride": Number("Words from one sublane to the next.", _distance, lambda c: c.lanes),
    "lanes": Number("Lanes that take part.", lambda c: range(c.lanes + 1), lambda c: c.lanes),
    "sublanes": Number(
        "Sublanes that take part.", lambda c: range(c.sublanes + 1), lambda c: c.sublanes
    ),
    "splat": Number("Copies each sublane's first lane to all its lanes.", lambda _: range(2)),
    "swap": Number("Takes the next tile of weights, before the first row.", lambda _: range(2)),
    "resume": Number("Starts each row from the oldest held sums, not +0.", lambda _: range(2)),
    "hold": Number("Holds the sums for a later `push`, not for `pop`.", lambda _: range(2)),
    "by": Number(f"One of {', '.join(REDUCTIONS)}.", lambda _: range(len(REDUCTIONS))),
    "start": Number("The lane that goes to lane 0.", lambda c: range(c.lanes)),
    "step": Number("Lanes from each source to the next.", lambda c: range(c.lanes), lambda _: 1),
    "length": Number(
        "Words in each row.", lambda c: range(1, c.vector_memory_words + 1), lambda _: 1
    ),
    "rows": Number("Rows to copy.", lambda _: range(1, 1 << 16), lambda _: 1),
    "memory_step": Number("Words from row to row in memory.", lambda _: range(1 << 30)),
    "vector_step": Number(
        "Words from row to row in the vector memory.", lambda c: range(c.vector_memory_words)
    ),
    "flag": Number("A sync flag.", lambda _: range(FLAGS)),
    "count": Number(
        "What `wait` needs the flag to hold.", lambda _: range(1 << FLAG_BITS), lambda _: 1
    ),
    "value": Number("The compiler puts the kernel's number here.", lambda _: range(1 << 24)),
}


class Form(NamedTuple):
    """``d``, ``a`` and ``b`` list what each may be: ``s``, ``v`` or ``i``, an immediate."""

    name: str
    meaning: str
    d: str = ""
    a: str = ""
    b: str = ""
    numbers: tuple[str, ...] = ()


INTEGER = {
    "add": "`a + b`, wrapping",
    "sub": "`a - b`, wrapping",
    "mul": "`a * b`, wrapping",
    "min": "The smaller, as int32",
    "max": "The larger, as int32",
    "lt": "All ones if `a < b` as int32, and otherwise 0",
    "eq": "All ones if `a = b`, and otherwise 0",
    "and": "`a & b`",
    "or": "`a` or `b`, bit by bit",
    "xor": "`a ^ b`",
    "andn": "`a & ~b`",
    "shl": "`a << b`. Each shift takes `b` as unsigned, so from 32 up no bit of `a` is left.",
    "shr": "`a >> b`, filling with zeros",
    "sra": "`a >> b`, filling with the sign",
}
ROUNDED = {"fadd": "`a + b`", "fsub": "`a - b`", "fmul": "`a * b`"}
COMPARING = {
    "fmin": "The smaller, where -0 is below +0. NaN if either is.",
    "fmax": "The larger, in the same way",
    "flt": "All ones if `a < b`, and otherwise 0. -0 equals +0, and NaN compares with nothing.",
    "fle": "The same for `a <= b`",
    "feq": "The same for `a = b`",
}
FUNCTIONS = {
    "exp": "e to the power `a`",
    "log": "The natural logarithm",
    "recip": "`1 / a`",
    "rsqrt": "1 over the square root",
    "itof": "An int32 as the nearest float",
    "ftoi": "A float as an int32, towards zero. It saturates, and NaN gives 0.",
}
PASSING = ("mov", "lane", "sublane")
"""An ALU gives these its second operand as it is. For the last two, that is the number."""
_PLACE = ("offset", "stride", "lanes", "sublanes")
_DMA = ("length", "rows", "memory_step", "vector_step", "flag")

_SCALAR = (
    *(Form(name, meaning, "s", "s", "si") for name, meaning in INTEGER.items()),
    Form("mov", "`b`", "s", b="si"),
)
_CONTROL = (
    Form("sload", "The word at `b` in the scalar memory", "s", b="si"),
    Form("sstore", "Puts `a` at `b` in the scalar memory.", a="s", b="si"),
    Form("bz", "If `a` is 0, goes on at bundle `b`, counted from the first.", a="s", b="si"),
    Form("bnz", "The same if `a` is not 0.", a="s", b="si"),
)
_ALU = (
    *(Form(name, text, "v", "v", "vsi") for name, text in (INTEGER | ROUNDED | COMPARING).items()),
    Form(
        "mov", "`b`. Here, as in each vector operation, a scalar serves every word.", "v", b="vsi"
    ),
    Form("lane", "Each word's lane number", "v"),
    Form("sublane", "Each word's sublane number", "v"),
    Form("clz", "How many zeros lie above the highest one of `a`, which is 32 for 0", "v", "v"),
)
_MISC = (
    *(Form(name, meaning, "v", "v") for name, meaning in FUNCTIONS.items()),
    Form(
        "reduce",
        "Joins each sublane's lanes in a tree that pairs neighbours. Every lane gets the result.",
        "v",
        "v",
        numbers=("by",),
    ),
    Form(
        "permute",
        "Lane `n` takes lane `start + n * step`, modulo `lanes`.",
        "v",
        "v",
        numbers=("start", "step"),
    ),
    Form(
        "transpose_in",
        "Moves the rows of the transposer, which is `lanes` square, up to make room for those of "
        "`a` at the bottom.",
        a="v",
    ),
    Form(
        "transpose_out",
        "Takes the transposer's first columns as rows, and moves the rest left. Zeros come in.",
        "v",
    ),
    Form(
        "dma_in",
        "Starts to copy rows from `a` in memory to `b` in the vector memory, after any earlier "
        "`dma_in`. When the last word has landed, it adds 1 to `flag`.",
        a="s",
        b="s",
        numbers=_DMA,
    ),
    Form(
        "dma_out",
        "As `dma_in`, but from `b` in the vector memory to `a` in memory.",
        a="s",
        b="s",
        numbers=_DMA,
    ),
    Form(
        "wait",
        "Holds its whole bundle until `flag` is at least `count`, and takes that much from it.",
        numbers=("flag", "count"),
    ),
    Form("tag", "Shows `value` in the `tag` register.", numbers=("value",)),
    Form("halt", "Ends the run, once every register is written and every DMA has landed."),
)

SLOTS: dict[str, tuple[Form, ...]] = {
    "scalar0": _SCALAR + _CONTROL,
    "scalar1": _SCALAR,
    "alu0": _ALU,
    "alu1": _ALU,
    "load": (
        Form(
            "vload",
            "Lane `l` of sublane `s` takes the word at `b + offset + s * stride + l`. Words that "
            "take no part are 0.",
            "v",
            b="s",
            numbers=(*_PLACE, "splat"),
        ),
    ),
    "store": (
        Form(
            "vstore",
            "The reverse, sublane by sublane. It may not touch a word that its bundle loads.",
            a="v",
            b="s",
            numbers=_PLACE,
        ),
    ),
    "push": (
        Form(
            "weights",
            "Rounds `a` to bf16, and appends its rows to the weight FIFO, last first. A tile is "
            "`lanes` rows, so push its last register first.",
            a="v",
        ),
        Form(
            "push",
            "Rounds `a` to bf16, and multiplies each row by the tile: one fused multiply-add for "
            "each lane, in order. At most 8 × `lanes` rows of sums can be held.",
            a="v",
            numbers=("swap", "resume", "hold"),
        ),
    ),
    "pop": (Form("pop", "The oldest rows of finished sums", "v"),),
    "misc": _MISC,
}
"""An operation's code is its place among its slot's forms, from 1. Code 0 does nothing.
A new operation goes last, so that the others keep their codes.

The push and misc slots share a read port, so only one of them can read a vector register. No two
operations of a bundle may write the same register.
"""


def number(op: Op, name: str, config: TrainingConfig) -> int:
    return op.numbers[name] if name in op.numbers else NUMBERS[name].default(config)
