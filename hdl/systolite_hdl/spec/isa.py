"""The instruction set. Decoder, assembler, golden model and manual all derive from this file.

A class's docstring and its operands' descriptions are the text of the manual. Code that treats
instructions apart matches on one of the unions at the end, and closes with ``assert_never``, so
pyright lists each place that a new instruction needs.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import get_args

from . import operands as kind
from .accesses import Access, Space, reach
from .config import Config
from .form import Form, Opcode
from .movement import Movement
from .operands import Unit, operand
from .product_isa import ReadMatrix
from .vector_isa import LoadVectorTable, Vector

CHANNEL_ROWS = 9
"""Parameter rows for one column group: bias (4 bytes), multiplier (4) and exponent (1)."""
CHANNEL_ROWS_16 = CHANNEL_ROWS + 2
"""The same for ``activate16``: then come the two top bytes of a bias of 48 bits."""
TABLE_BYTES = 256
STENCIL_TAPS = (
    *((neighbour, age) for neighbour in range(3) for age in range(3)),
    *((neighbour, age) for age in (3, 4) for neighbour in range(3)),
)
"""For each row of the array, which neighbour it takes in a ``stencil``, and of how long ago."""
MEMORY, BUFFER = Space.MEMORY, Space.BUFFER


def _nothing(self: Form, config: Config) -> list[Access]:
    return []


@dataclass(frozen=True, kw_only=True)
class Nop(Form):
    """Does nothing."""

    opcode = Opcode.NOP
    runs_on = Unit.SEQUENCER
    accesses = _nothing


@dataclass(frozen=True, kw_only=True)
class Halt(Form):
    """Waits for every earlier instruction to complete, then ends the run."""

    opcode = Opcode.HALT
    runs_on = Unit.SEQUENCER
    accesses = _nothing


@dataclass(frozen=True, kw_only=True)
class Interrupt(Form):
    """Waits for every earlier instruction to complete, raises the interrupt and carries on."""

    opcode = Opcode.INTERRUPT
    runs_on = Unit.SEQUENCER
    accesses = _nothing


@dataclass(frozen=True, kw_only=True)
class Tag(Form):
    """Shows a number in the `tag` register once the sequencer gets here."""

    opcode = Opcode.TAG
    runs_on = Unit.SEQUENCER
    accesses = _nothing
    value: int = operand(kind.TALLY, "The compiler puts the layer's number here.")


@dataclass(frozen=True, kw_only=True)
class Sync(Form):
    """Holds one unit's queue until a unit has completed enough instructions in this run.

    A `sync` is not itself counted.
    """

    opcode = Opcode.SYNC
    runs_on = Unit.SEQUENCER
    accesses = _nothing
    unit: Unit = operand(kind.UNIT, "The unit that waits.")
    on: Unit = operand(kind.UNIT, "The unit that it waits for, which may be itself.")
    count: int = operand(kind.TALLY, "Instructions that `on` must have completed.")

    @property
    def queue(self) -> Unit:
        return self.unit


@dataclass(frozen=True, kw_only=True)
class Transfer(Form):
    memory: int = operand(kind.MEMORY, "First byte in memory.")
    buffer: int = operand(kind.ADDRESS, "First byte in the unified buffer.")
    length: int = operand(kind.LENGTH, "Bytes in each row.")
    rows: int = operand(kind.COUNT, "Rows to copy.", 1)
    memory_step: int = operand(kind.MEMORY, "Bytes from row to row in memory.", 0)
    buffer_step: int = operand(kind.ADDRESS, "Bytes from row to row in the buffer.", 0)


@dataclass(frozen=True, kw_only=True)
class ReadHostMemory(Transfer):
    """Copies rows of bytes from memory to the unified buffer, at any alignment."""

    opcode = Opcode.READ_HOST_MEMORY
    runs_on = Unit.LOAD

    def accesses(self, config: Config) -> list[Access]:
        return [
            MEMORY.read(self.memory, self.length, (self.rows, self.memory_step)),
            BUFFER.write(self.buffer, self.length, (self.rows, self.buffer_step)),
        ]


@dataclass(frozen=True, kw_only=True)
class WriteHostMemory(Transfer):
    """Copies rows of bytes from the unified buffer to memory, at any alignment."""

    opcode = Opcode.WRITE_HOST_MEMORY
    runs_on = Unit.STORE

    def accesses(self, config: Config) -> list[Access]:
        return [
            MEMORY.write(self.memory, self.length, (self.rows, self.memory_step)),
            BUFFER.read(self.buffer, self.length, (self.rows, self.buffer_step)),
        ]


@dataclass(frozen=True, kw_only=True)
class Fetch(Form):
    memory: int = operand(kind.ROW_ADDRESS, "First byte in memory.")
    length: int = operand(kind.ROW_LENGTH, "Bytes to fetch.")


@dataclass(frozen=True, kw_only=True)
class ReadWeights(Fetch):
    """Appends tiles to the weight FIFO.

    A tile is `depth` rows of `cols` weights. Weights shift down into the array, so a tile's last
    row in memory is the one for the array's top row.
    """

    opcode = Opcode.READ_WEIGHTS
    runs_on = Unit.WEIGHTS
    depth: int = operand(kind.DEPTH, "Rows in each tile, as in the `matmul` that uses it.")
    packed: int = operand(
        kind.PACKED, "Each tile is two of int4: its bytes' low halves, then their high halves.", 0
    )

    def accesses(self, config: Config) -> list[Access]:
        return [MEMORY.read(self.memory, self.length)]


@dataclass(frozen=True, kw_only=True)
class ReadParameters(Fetch):
    """Appends rows of `cols` bytes to the activation unit's parameter FIFO.

    A record for `activate` or `add` is 9 rows, with one channel in each column: its int32 bias,
    its uint32 multiplier (both low byte first) and its exponent, from -32 to 31.
    """

    opcode = Opcode.READ_PARAMETERS
    runs_on = Unit.PARAMETERS

    def accesses(self, config: Config) -> list[Access]:
        return [MEMORY.read(self.memory, self.length)]


@dataclass(frozen=True, kw_only=True)
class Matmul(Form):
    """Multiplies or convolves an image in the unified buffer with tiles from the weight FIFO.

    Its loops, outermost first, are `groups`, `kernel_rows`, `kernel_cols`, `chunks`, `rows` and
    `cols`. Each turn of `chunks` takes one tile, and each turn of the last loop reads one vector
    at `address + y + x`, with `y` and `x` moved by the loops' steps. The vectors of one tile go
    to consecutive accumulator rows, and a group's sums go to the result FIFO with its last tile.
    """

    opcode = Opcode.MATMUL
    runs_on = Unit.MATRIX
    address: int = operand(kind.ADDRESS, "The image's first byte.")
    width: int = operand(kind.LENGTH, "A byte is padding unless its `x` is from 0 to below this.")
    height: int = operand(kind.LENGTH, "A vector is padding unless `y` is from 0 to below this.", 1)
    x: int = operand(kind.OFFSET, "Where the first vector starts in its row, in bytes.", 0)
    y: int = operand(kind.OFFSET, "Where the first vector's row starts, in bytes.", 0)
    pad: int = operand(kind.INT8, "The value of padding.", 0)
    depth: int = operand(kind.DEPTH, "Bytes in each vector, or depthwise taps (3 at most).")
    groups: int = operand(kind.COUNT, "Groups of `cols` output channels.", 1)
    kernel_rows: int = operand(kind.COUNT, "Kernel positions down the image.", 1)
    kernel_row_step: int = operand(kind.ADDRESS, "Added to `y` for each.", 0)
    kernel_cols: int = operand(kind.COUNT, "Kernel positions across the image.", 1)
    kernel_col_step: int = operand(kind.ADDRESS, "Added to `x` for each.", 0)
    chunks: int = operand(kind.COUNT, "Vectors at each position; each adds `depth` to `x`.", 1)
    rows: int = operand(kind.COUNT, "Positions down the image.", 1)
    row_step: int = operand(kind.ADDRESS, "Added to `y` for each.", 0)
    cols: int = operand(kind.COUNT, "Positions across the image.", 1)
    col_step: int = operand(kind.ADDRESS, "Added to `x` for each.", 0)
    downward: int = operand(kind.FLAG, "Makes `rows` the innermost loop.", 0)
    depthwise: int = operand(
        kind.FLAG,
        "Each column filters its own byte over the last `depth` vectors of the innermost loop, "
        "oldest first in the tile. Vectors are as wide as the array, and each group moves `x` "
        "by that much.",
        0,
    )
    skip: int = operand(kind.FLAG, "Drops every second depthwise sum, for a stride of 2.", 0)
    maximum: int = operand(kind.FLAG, "Keeps the largest of the tiles' results, not the sum.", 0)
    resume: int = operand(kind.FLAG, "Adds to the sums that an earlier `matmul` held.", 0)
    hold: int = operand(
        kind.FLAG,
        "Leaves the sums in the accumulators. With this or `resume`, each group's accumulator "
        "rows follow those of the group before.",
        0,
    )

    @property
    def tiles(self) -> int:
        """Tiles in each group."""
        return self.kernel_rows * self.kernel_cols * self.chunks

    @property
    def passes(self) -> int:
        """Vectors that enter the array for each position."""
        return 1

    @property
    def span(self) -> int:
        """Turns of the innermost loop that go into each sum."""
        return self.depth if self.depthwise else 1

    @property
    def sums(self) -> int:
        """Vectors of sums that one tile yields."""
        outer, inner = (self.cols, self.rows) if self.downward else (self.rows, self.cols)
        step = 1 + self.skip if self.depthwise else 1
        return outer * len(range(self.span - 1, inner, step)) * self.passes

    @property
    def vectors(self) -> int:
        return self.groups * self.tiles * self.rows * self.cols * self.passes

    def accesses(self, config: Config) -> list[Access]:
        traffic = self.vectors * (config.cols if self.depthwise else self.depth)
        length = self.groups * config.cols if self.depthwise else self.depth * self.passes
        return [Access(BUFFER, self._part_of_image(config, length), traffic, writes=False)]

    def _part_of_image(self, config: Config, length: int) -> slice:
        """The bytes that its loops reach with reads of that length, less the padding."""
        y = reach(self.y, 1, (self.kernel_rows, self.kernel_row_step), (self.rows, self.row_step))
        x = reach(
            self.x,
            length,
            (self.kernel_cols, self.kernel_col_step),
            (self.chunks, self.depth * self.passes),
            (self.cols, self.col_step),
        )
        if max(y.stop, x.stop) > 1 << config.offset_bits:  # An offset wraps, back into the image.
            return slice(self.address, self.address + self.height - 1 + self.width)
        if y.stop <= 0 or x.stop <= 0 or y.start >= self.height or x.start >= self.width:
            return slice(0, 0)
        # The last row inside the image lies a whole number of steps from the first.
        pitch = math.gcd(self.kernel_row_step, self.row_step) or 1
        last_row = min(y.stop - 1, self.height - 1 - (self.height - 1 - self.y) % pitch)
        first = self.address + max(y.start, 0) + max(x.start, 0)
        return slice(first, max(self.address + last_row + min(x.stop, self.width), 0))


@dataclass(frozen=True, kw_only=True)
class Matmul16(Matmul):
    """A `matmul` on an image of int16, low byte first. Addresses and steps are still in bytes.

    A position has `depth` values, so a chunk adds twice `depth` to `x`. It sends two vectors past
    the tile, to consecutive accumulator rows: its low bytes, each less 128, and then its high
    bytes. A depthwise vector is sent once, with its low bytes less 128, so that two columns share
    each channel. `activate16` joins the sums, to those of the values less 128.

    With `maximum`, two neighbouring columns are kept or replaced together. They are compared by
    the low bytes of their sums, as signed numbers, the odd column first. The later pair wins a tie.
    """

    opcode = Opcode.MATMUL16
    runs_on = Unit.MATRIX
    accesses = Matmul.accesses
    pad_high: int = operand(kind.INT8, "The high byte of padding, whose low byte is `pad`.", 0)

    @property
    def passes(self) -> int:
        return 1 if self.depthwise else 2

    @property
    def vectors(self) -> int:
        return super().vectors


@dataclass(frozen=True, kw_only=True)
class Stencil(Matmul):
    """A depthwise `matmul` that reads up to three neighbouring vectors at once, for 3×3 at a time.

    Neighbour `n` lies `n` vectors further along `x`. The array's rows take these in threes, from
    the top: neighbour 0 as it is now, one turn of the innermost loop ago and two ago; the same
    for neighbours 1 and 2; all three neighbours three turns ago; and all three four turns ago. So
    a `depth` of 9 is a window of 3×3, and 15 is one of 3×5. `depth` is `depthwise_rows` at most,
    and `depthwise` must be set.

    Each group has an image of its own, and leaves `x` alone.
    """

    opcode = Opcode.STENCIL
    runs_on = Unit.MATRIX
    group_step: int = operand(kind.ADDRESS, "Added to `address` for each group.", 0)
    half: int = operand(kind.FLAG, "Neighbours lie half a vector apart, and so overlap.", 0)

    @property
    def span(self) -> int:
        return 1 + max(age for _, age in STENCIL_TAPS[: self.depth])

    @property
    def vectors(self) -> int:
        return super().vectors

    def read_bytes(self, config: Config) -> int:
        """From the first neighbour's first byte to the last one's last."""
        last = max(neighbour for neighbour, _ in STENCIL_TAPS[: self.depth])
        return config.cols + last * (config.cols >> self.half)

    def accesses(self, config: Config) -> list[Access]:
        length = self.read_bytes(config)
        span = self._part_of_image(config, length)
        if span.stop:
            span = slice(span.start, span.stop + (self.groups - 1) * self.group_step)
        return [Access(BUFFER, span, self.vectors * length, writes=False)]


@dataclass(frozen=True, kw_only=True)
class MakesTensor(Form):
    address: int = operand(kind.ADDRESS, "Where the first value goes in the unified buffer.")
    channels: int = operand(kind.LENGTH, "Values at each position, taken `cols` at a time.")
    outer: int = operand(kind.COUNT, "Turns of the middle loop.", 1)
    outer_step: int = operand(kind.ADDRESS, "Added to `address` for each.", 0)
    inner: int = operand(kind.COUNT, "Turns of the innermost loop.", 1)
    inner_step: int = operand(kind.ADDRESS, "Added to `address` for each.", 0)

    def group(self, config: Config) -> int:
        """Channels in a column group."""
        return config.cols

    @property
    def value_bytes(self) -> int:
        return 1

    def _walk(self, start: int, length: int, outer_step: int, inner_step: int) -> Access:
        return BUFFER.read(start, length, (self.outer, outer_step), (self.inner, inner_step))

    def _output(self) -> Access:
        length = self.channels * self.value_bytes
        walk = self._walk(self.address, length, self.outer_step, self.inner_step)
        return walk._replace(writes=True)


@dataclass(frozen=True, kw_only=True)
class Requantize(MakesTensor):
    zero_point: int = operand(kind.INT8, "Added after scaling.", 0)
    low: int = operand(kind.INT8, "The lowest output.", -128)
    high: int = operand(kind.INT8, "The highest output, which wins over `low`.", 127)
    table: int = operand(kind.FLAG, "Passes the output through the table.", 0)


@dataclass(frozen=True, kw_only=True)
class Activate(Requantize):
    """Requantises vectors from the result FIFO into the unified buffer.

    Its loops, outermost first, are column groups, `outer` and `inner`. Each group takes one
    parameter record. A value is `(sum + bias) * multiplier * 2**(exponent - 31)`, rounded twice
    as TensorFlow Lite does, then offset, clamped and looked up.
    """

    opcode = Opcode.ACTIVATE
    runs_on = Unit.ACTIVATION
    round_once: int = operand(kind.FLAG, "Rounds the exact product once, with ties up.", 0)
    wide: int = operand(kind.FLAG, "Stores the scaled int32, in four bytes, as it is.", 0)
    each_vector: int = operand(kind.FLAG, "Takes a parameter record for every vector.", 0)

    @property
    def value_bytes(self) -> int:
        return 4 if self.wide else 1

    def accesses(self, config: Config) -> list[Access]:
        return [self._output()]


@dataclass(frozen=True, kw_only=True)
class Activate16(MakesTensor):
    """An `activate` for the sums of int16, or for int16 results, with no table.

    It joins sums in pairs, each as `first + second * 256`. Its parameter record has two more rows,
    with bits 32 to 47 of the bias, and `sum + bias` wraps at 48 bits. Without `round_once`, the
    low 32 of those are scaled as by `activate`. With it, the shift left for a positive exponent
    saturates at 48 bits, the exact product is rounded with ties up, and an int32 saturates.
    """

    opcode = Opcode.ACTIVATE16
    runs_on = Unit.ACTIVATION
    zero_point: int = operand(kind.INT16, "Added after scaling.", 0)
    low: int = operand(kind.INT16, "The lowest output.", -32768)
    high: int = operand(kind.INT16, "The highest output, which wins over `low`.", 32767)
    round_once: int = operand(kind.FLAG, "Scales all 48 bits, and rounds once.", 0)
    size: int = operand(
        kind.SIZE, "An int8 is the output's low byte. An int32 is neither offset nor clamped.", 1
    )
    each_vector: int = operand(kind.FLAG, "Takes a parameter record for every position.", 0)
    join_vectors: int = operand(kind.FLAG, "Joins two vectors for each position.", 0)
    join_columns: int = operand(
        kind.FLAG,
        "Joins neighbouring columns. A group then has half as many channels, which have the first "
        "columns of its record.",
        0,
    )

    def group(self, config: Config) -> int:
        return config.cols >> self.join_columns

    @property
    def value_bytes(self) -> int:
        return 1 << self.size

    def accesses(self, config: Config) -> list[Access]:
        return [self._output()]


@dataclass(frozen=True, kw_only=True)
class Pairwise(Requantize):
    a: int = operand(kind.ADDRESS, "The first tensor.")
    a_outer_step: int = operand(kind.ADDRESS, "Its step in the middle loop.", 0)
    a_inner_step: int = operand(kind.ADDRESS, "Its step in the innermost loop.", 0)
    b: int = operand(kind.ADDRESS, "The second tensor.")
    b_outer_step: int = operand(kind.ADDRESS, "Its step in the middle loop.", 0)
    b_inner_step: int = operand(kind.ADDRESS, "Its step in the innermost loop.", 0)
    b_zero_point: int = operand(kind.INT8, "Taken from `b` first.", 0)

    @property
    def repeats(self) -> tuple[int, int]:
        """For each tensor, whether one byte at a position serves all channels."""
        return 0, 0

    def is_paired(self, config: Config) -> bool:
        """Whether each read of a banked buffer serves two turns of the innermost loop."""
        follow = self.a_inner_step == self.b_inner_step == config.cols
        return config.banked and follow and not any(self.repeats)

    def accesses(self, config: Config) -> list[Access]:
        groups = -(-self.channels // config.cols)

        def read(repeats: int, start: int, *steps: int) -> Access:
            walk = self._walk(start, 1 if repeats else self.channels, *steps)
            return walk._replace(traffic=walk.traffic * (groups if repeats else 1))

        return [
            self._output(),
            read(self.repeats[0], self.a, self.a_outer_step, self.a_inner_step),
            read(self.repeats[1], self.b, self.b_outer_step, self.b_inner_step),
        ]


@dataclass(frozen=True, kw_only=True)
class Add(Pairwise):
    """Like `activate`, but on the sum of two tensors in the unified buffer.

    The sum is `a * 2**19 + (b - b_zero_point) * 2**20 * b_multiplier * 2**(-31 - b_shift)`,
    rounded twice. One parameter record serves the whole instruction.
    """

    opcode = Opcode.ADD
    runs_on = Unit.ACTIVATION
    accesses = Pairwise.accesses
    b_multiplier: int = operand(kind.MULTIPLIER, "Zero leaves `b` out.", 0)
    b_shift: int = operand(kind.SHIFT, "The right shift after the multiplier.", 0)


@dataclass(frozen=True, kw_only=True)
class AddRepeating(Add):
    """An `add` in which a tensor may have one value at each position, for all channels."""

    opcode = Opcode.ADD_REPEATING
    runs_on = Unit.ACTIVATION
    accesses = Pairwise.accesses
    a_repeats: int = operand(kind.FLAG, "The first byte of `a` serves all channels.", 0)
    b_repeats: int = operand(kind.FLAG, "The first byte of `b` serves all channels.", 0)

    @property
    def repeats(self) -> tuple[int, int]:
        return self.a_repeats, self.b_repeats


@dataclass(frozen=True, kw_only=True)
class Multiply(Pairwise):
    """Like `add`, but on the product `(a - a_zero_point) * (b - b_zero_point)`."""

    opcode = Opcode.MULTIPLY
    runs_on = Unit.ACTIVATION
    accesses = Pairwise.accesses
    a_zero_point: int = operand(kind.INT8, "Taken from `a` first.", 0)
    b_repeats: int = operand(kind.FLAG, "The first byte of `b` serves all channels.", 0)
    round_once: int = operand(kind.FLAG, "Rounds the exact product once, with ties up.", 0)

    @property
    def repeats(self) -> tuple[int, int]:
        return 0, self.b_repeats


@dataclass(frozen=True, kw_only=True)
class LoadTable(Form):
    """Fills the activation table with 256 bytes from the parameter FIFO, for -128 first."""

    opcode = Opcode.LOAD_TABLE
    runs_on = Unit.ACTIVATION
    accesses = _nothing


@dataclass(frozen=True, kw_only=True)
class ReadAddends(Fetch):
    """Appends vectors of sums to the addend FIFO, for an `mma` to start from."""

    opcode = Opcode.READ_ADDENDS
    runs_on = Unit.PARAMETERS
    memory: int = operand(kind.SUMS_ADDRESS, "First byte in memory.")
    length: int = operand(kind.SUMS_LENGTH, "Bytes to fetch.")

    def accesses(self, config: Config) -> list[Access]:
        return [MEMORY.read(self.memory, self.length)]


@dataclass(frozen=True, kw_only=True)
class Mma(Form):
    """Multiplies a matrix in the unified buffer by tiles from the weight FIFO, and accumulates.

    Its loops, outermost first, are `groups`, `chunks` and `rows`. Each turn of `chunks` takes one
    tile, and moves on by a vector's bytes. A row's sums pass through the array once for each tile,
    in order, and go to the result FIFO with the last of a group.
    """

    opcode = Opcode.MMA
    runs_on = Unit.MATRIX
    address: int = operand(kind.ADDRESS, "The matrix's first byte.")
    rows: int = operand(kind.VECTORS, "Its rows.")
    row_step: int = operand(kind.ADDRESS, "Bytes from row to row.", 0)
    chunks: int = operand(kind.COUNT, "Vectors in each row.", 1)
    groups: int = operand(kind.COUNT, "Groups of `cols` columns in the result.", 1)
    add: int = operand(kind.FLAG, "Starts the sums from the addend FIFO, and not from +0.", 0)

    @property
    def vectors(self) -> int:
        return self.groups * self.chunks * self.rows

    def accesses(self, config: Config) -> list[Access]:
        length = self.chunks * config.vector_bytes
        return [BUFFER.read(self.address, length, (self.groups, 0), (self.rows, self.row_step))]


@dataclass(frozen=True, kw_only=True)
class WriteSums(Form):
    """Moves vectors of sums from the result FIFO to memory, one after another."""

    opcode = Opcode.WRITE_SUMS
    runs_on = Unit.STORE
    memory: int = operand(kind.SUMS_ADDRESS, "First byte in memory.")
    length: int = operand(kind.SUMS_LENGTH, "Bytes to write.")

    def accesses(self, config: Config) -> list[Access]:
        return [MEMORY.write(self.memory, self.length)]


InferenceJob = (
    ReadHostMemory
    | ReadWeights
    | ReadMatrix
    | ReadParameters
    | Matmul
    | Matmul16
    | Stencil
    | Activate
    | Activate16
    | Add
    | AddRepeating
    | Multiply
    | LoadTable
    | WriteHostMemory
    | Vector
    | LoadVectorTable
    | Movement
)
"""What the units of an inference core run."""
TensorJob = ReadHostMemory | ReadWeights | ReadAddends | Mma | WriteSums
"""What the units of a tensor core run."""
Job = InferenceJob | TensorJob
Control = Sync | Tag | Interrupt | Nop | Halt
"""What the sequencer and the queues run themselves."""
Instruction = Job | Control

INSTRUCTIONS: tuple[type[Instruction], ...] = get_args(Instruction)
if sorted(form.opcode.value for form in INSTRUCTIONS) != list(range(1, len(Opcode))):
    raise TypeError("Opcodes must count up from 1, each with one class in the unions above")

_OF_INFERENCE, _OF_TENSOR = get_args(InferenceJob | Control), get_args(TensorJob | Control)
OPTIONAL: dict[type[Instruction], str] = {
    **dict.fromkeys((Matmul16, Activate16), "int16_activations"),
    **dict.fromkeys((AddRepeating, Multiply, Vector, LoadVectorTable), "vector_lanes"),
    **dict.fromkeys((ReadMatrix, *get_args(Movement)), "data_movement"),
    Stencil: "banked",
}
"""The setting, or the property of a configuration, without which a core lacks each of these."""


@cache
def instructions_of(config: Config) -> tuple[type[Instruction], ...]:
    """Those that a core has. It takes any other as illegal."""
    if config.format:
        return _OF_TENSOR
    return tuple(
        form for form in _OF_INFERENCE if form not in OPTIONAL or getattr(config, OPTIONAL[form])
    )
