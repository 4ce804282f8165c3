"""When a bundle can issue. The gateware is built to these figures, and the compiler plans by them.

A bundle issues in the first cycle in which all of this holds, and the next one no sooner than the
cycle after:

- No register that it reads or writes has a result on its way.
- No earlier result needs the same write port in the same cycle. ``pop`` and the misc slot share
  one.
- Each unit that it uses has ended its ``occupancy``. DMA and ``halt`` also wait for ``memory``.
- A push has room in its FIFO, a ``pop`` has its rows, and a DMA has room in its queue.
- A `wait` was already next, and met, in the cycle before.
"""

from amaranth.utils import exact_log2

from .config import TrainingConfig
from .isa import COMPARING, FUNCTIONS, INTEGER, PASSING, ROUNDED, Op, number

SCALAR_CYCLES = 3
"""From an operation's issue to that of one that uses its result, as are the next four."""
INTEGER_CYCLES = 4
ROUNDED_CYCLES = 9
LOAD_CYCLES = 7
POP_CYCLES = 2
FUNCTION_STAGES = 11
BRANCH_BUBBLES = (1, 3)
"""Empty cycles after a branch that is not taken, and after one that is."""
DMA_QUEUE = 16
"""Transfers that can wait in each direction."""
_FIXED_CYCLES = {
    **dict.fromkeys((*INTEGER, *COMPARING, *PASSING, "clz"), INTEGER_CYCLES),
    **dict.fromkeys(ROUNDED, ROUNDED_CYCLES),
    "pop": POP_CYCLES,
}
"""The vector results whose latency is the same on every core. There is no default."""


def is_slow(op: Op, config: TrainingConfig) -> bool:
    """Whether a load or store takes a cycle for each of the register's sublanes.

    It takes only one if its sublanes lie in different banks, as they do if ``stride`` is an odd
    multiple of ``lanes``. So does one of a single sublane, and a load with a stride of 0.
    """
    stride = number(op, "stride", config)
    together = stride % (2 * config.lanes) == config.lanes or (not stride and op.name == "vload")
    return number(op, "sublanes", config) > 1 and not together


def occupancy(op: Op, config: TrainingConfig) -> tuple[str, int] | None:
    """The unit that an operation needs, and the cycles until that can take another bundle."""
    if op.name in ("vload", "vstore"):
        return "memory", config.sublanes if is_slow(op, config) else 1
    if op.name in (*FUNCTIONS, "reduce", "permute"):
        return "rows", config.sublanes  # These units take a sublane each cycle.
    return None


def misc_cycles(name: str, config: TrainingConfig) -> int:
    if name == "transpose_out":
        return POP_CYCLES + 1
    stages = {"reduce": exact_log2(config.lanes) * (ROUNDED_CYCLES - 3), "permute": 1}
    return 3 + config.sublanes + (FUNCTION_STAGES if name in FUNCTIONS else stages[name])


def latency(op: Op, config: TrainingConfig) -> int:
    """Of an operation that writes a register. It uses its write port in the cycle before."""
    if op.d and op.d.file == "s":
        return SCALAR_CYCLES
    if op.name == "vload":
        return LOAD_CYCLES + (config.sublanes - 1) * is_slow(op, config)
    if op.name in (*FUNCTIONS, "reduce", "permute", "transpose_out"):
        return misc_cycles(op.name, config)
    return _FIXED_CYCLES[op.name]


def push_fifo_registers(config: TrainingConfig) -> tuple[int, int]:
    """How many ``weights`` and how many ``push`` can wait for the array: four tiles, two blocks."""
    return 4 * config.lanes // config.sublanes, 2 * config.block_registers


def result_fifo_registers(config: TrainingConfig) -> int:
    """Finished sums that can wait for ``pop``, at the least: two blocks."""
    return 2 * config.block_registers
