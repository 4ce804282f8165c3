"""Listings for the whole core's testbench, and the memory that they work on."""

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.isa import CHANNEL_ROWS, TABLE_BYTES

from .reference import Bytes
from .stimulus import Random

PROGRAM, IMAGE, WEIGHTS, TABLE, RECORDS, OUTPUT, MEMORY_BYTES = 8, 768, 1024, 1280, 1536, 2048, 2560
"""Offsets in memory."""
_ROW_SUMS = """
    ; The image's rows of int16, each summed through a table.
    sync unit=vector on=matrix count=4
    sync unit=vector on=activation count=5
    load_vector_table address=3 words=4
    vector address=101 stored=int16 step=3 length=4 rows=3 a=3 a_stored=int16 a_step=8 \
        alu=and b=3 table=lookup shift=20 rounding=ties_even reduce=sum
    sync unit=store on=vector count=2
"""
_A_NUMBER = """
    sync unit=vector on=activation count=1
    vector address=32 stored=int8 length=1 a=7
    sync unit=store on=vector count=1
"""


def memory_image(config: Config, random: Random) -> Bytes:
    """Random bytes, with parameter records that suit the sums in :func:`every_instruction`."""
    memory = random.octets(MEMORY_BYTES)
    for number, bits in enumerate((16, 16, 15, 28, 16, 16)):
        record = random.records(1, config.cols, value_bits=bits).ravel()
        memory[RECORDS + number * len(record) :][: len(record)] = record
    return memory


def every_instruction(config: Config) -> str:
    """A little network. Each layer's output is stored, so a wrong byte shows where it arose."""
    rows, cols, taps = config.rows, config.cols, config.taps
    record, channels = CHANNEL_ROWS * cols, cols + 1
    line = 4 * channels
    return f"""
        tag value=1
        ; A 3x4 image of two channels, from unaligned rows, and a background for the outputs.
        read_host_memory memory={IMAGE + 1} buffer=3 length=8 rows=3 memory_step=11 buffer_step=8
        read_host_memory memory={IMAGE + 64} buffer=100 length=150
        read_weights memory={WEIGHTS} length={2 * 4 * 2 * cols} depth=2
        read_parameters memory={RECORDS} length={2 * record}

        ; A padded 2x2 convolution, with one channel more than the array has columns.
        sync unit=matrix on=load count=1
        matmul address=3 width=8 height=24 x=-2 y=-8 pad=-7 depth=2 groups=2 \
            kernel_rows=2 kernel_row_step=8 kernel_cols=2 kernel_col_step=2 \
            rows=3 row_step=8 cols=4 col_step=2
        sync unit=activation on=load count=2
        activate address=101 channels={channels} outer=3 outer_step={line} \
            inner=4 inner_step={channels} zero_point=5 low=-100
        interrupt

        ; Depthwise down its output with a stride of two, the larger of two tiles, and a table.
        tag value=2
        read_weights memory={WEIGHTS + 64} length={2 * taps * cols} depth={taps}
        read_parameters memory={TABLE} length={TABLE_BYTES}
        read_parameters memory={RECORDS + 2 * record} length={4 * record}
        load_table
        matmul address=101 width={line} height={3 * line} y=-{line} depth={taps} \
            kernel_cols=2 kernel_col_step={channels} rows=5 row_step={line} \
            cols=2 col_step={2 * channels} downward=1 depthwise=1 skip=1 maximum=1
        activate address=165 channels={cols} outer=2 outer_step={cols} \
            inner=2 inner_step={2 * cols} round_once=1 table=1
        nop

        ; The sum of the two.
        sync unit=activation on=activation count=3
        add address=190 channels={cols} inner=4 inner_step={cols} a=101 a_inner_step={channels} \
            b=165 b_inner_step={cols} b_zero_point=-3 b_multiplier=1500000000 b_shift=1 high=120

        ; A dense layer in two instructions, stored as int32.
        tag value=3
        read_weights memory={WEIGHTS + 128} length={3 * rows * cols} depth={rows}
        matmul address=3 width=24 depth={rows} chunks=2 cols=2 col_step=9 hold=1
        sync unit=matrix on=activation count=4
        matmul address=190 width={4 * cols} depth={rows} cols=2 col_step=3 resume=1
        activate address=211 channels={cols} inner=2 inner_step={4 * cols + 1} wide=1 each_vector=1

        {_ROW_SUMS if config.vector_unit else "sync unit=store on=activation count=5"}
        write_host_memory memory={OUTPUT + 3} buffer=100 length=75 rows=2 \
            memory_step=90 buffer_step=75
        halt
    """


def one_product(config: Config) -> str:
    """The shortest program that gives work to every unit."""
    rows, cols = config.rows, config.cols
    return f"""
        read_host_memory memory={IMAGE} buffer=0 length={rows}
        read_weights memory={WEIGHTS} length={rows * cols} depth={rows}
        read_parameters memory={RECORDS} length={CHANNEL_ROWS * cols}
        sync unit=matrix on=load count=1
        matmul address=0 width={rows} depth={rows}
        activate address=32 channels={cols} wide=1
        {_A_NUMBER if config.vector_unit else "sync unit=store on=activation count=1"}
        write_host_memory memory={OUTPUT} buffer=32 length={4 * cols}
        halt
    """
