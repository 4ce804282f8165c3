"""The configurations whose RTL the tests simulate.

Each one costs a build, so they are few, and each is unusual in several ways at once.
"""

from systolite_hdl.spec.config import Config
from systolite_hdl.spec.training.config import TrainingConfig

SQUARE = Config()
LARGE = Config(rows=16, cols=16)
TINY = Config(rows=2, cols=2, buffer_bytes=4096, accumulator_rows=16, result_fifo_rows=4)
TALL = Config(
    rows=8,
    cols=2,
    depthwise_rows=6,
    bus_bytes=16,
    buffer_bytes=3072,
    accumulator_rows=32,
    weight_fifo_rows=8,
    weight_port=True,
    adder_tree=True,
)
WIDE = Config(
    rows=2,
    cols=8,
    lanes=1,
    bus_bytes=4,
    buffer_bytes=2048,
    accumulator_rows=8,
    result_fifo_rows=2,
    int4_weights=True,
)
COMPACT = Config.parse("icebreaker")
AWKWARD = {"2x2": TINY, "8x2": TALL, "2x8": WIDE, "8x8": SQUARE, "compact": COMPACT}

CRAMPED = TrainingConfig(lanes=4, sublanes=2, vector_memory_bytes=8192, instruction_bundles=16)
NARROW = TrainingConfig(lanes=2, vector_memory_bytes=16384)
