"""The instruction that takes weights from the unified buffer, for products of computed tensors."""

from dataclasses import dataclass

from . import operands as kind
from .accesses import Access, Space
from .config import Config
from .form import Form, Opcode
from .operands import Unit, operand


@dataclass(frozen=True, kw_only=True)
class ReadMatrix(Form):
    """Gives the array tiles of a matrix in the unified buffer, in order with `read_weights`.

    The tiles are as large as the array: for each group of its columns, one for each chunk of its
    rows. Past the matrix's edges they hold the zero point. A `matmul` that uses them has the
    array's rows as its `depth`, and is neither `depthwise` nor `maximum`. Its sums are those of
    `(value - input_zero_point) * (weight - zero_point)`.

    An int16 is two bytes to the array: its low byte less 128, then its high byte. Its zero point
    is split in the same way. The instruction completes as its last tile enters the array.
    """

    opcode = Opcode.READ_MATRIX
    runs_on = Unit.WEIGHTS
    address: int = operand(kind.ADDRESS, "The matrix's first byte.")
    rows: int = operand(kind.LENGTH, "Its rows, which is the length of each sum.")
    cols: int = operand(kind.LENGTH, "Its columns.")
    step: int = operand(kind.ADDRESS, "Bytes from row to row.", 0)
    transposed: int = operand(
        kind.FLAG, "Each column lies as a run of bytes, and `step` is from column to column.", 0
    )
    zero_point: int = operand(kind.ZERO_POINT, "Taken from each weight.", 0)
    input_zero_point: int = operand(kind.ZERO_POINT, "Taken from each value of the vectors.", 0)
    int16: int = operand(kind.INT16_FLAG, "The weights are int16, and take two columns each.", 0)
    int16_input: int = operand(
        kind.INT16_FLAG, "Each tile's vectors come in pairs: low bytes, then high bytes.", 0
    )

    def tiles(self, config: Config) -> int:
        return -(-(self.cols << self.int16) // config.cols) * -(-self.rows // config.rows)

    def accesses(self, config: Config) -> list[Access]:
        runs, length = (self.cols, self.rows) if self.transposed else (self.rows, self.cols)
        return [Space.BUFFER.read(self.address, length << self.int16, (runs, self.step))]
