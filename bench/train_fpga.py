"""Places and routes the 4×4 training core on a ULX3S 85F, and fails below 40 MHz."""

import dataclasses
import sys
from pathlib import Path

from systolite_hdl.board.boards import BOARDS
from systolite_hdl.board.memories.on_chip import OnChip
from systolite_hdl.errors import SystoliteError
from systolite_hdl.spec.training.config import PRESETS
from systolite_synth.fpga import bitstream

CORE = PRESETS["train-4x4"]
BOARD = dataclasses.replace(
    BOARDS["ulx3s-85f"],
    clock_mhz=40,
    memory=OnChip(8 << 10),
    lut_ram_bits=0,
    block_ram_bits=32 * 32 * CORE.words,  # The vector registers.
    for_area=True,
)


def main() -> None:
    try:
        built = bitstream.build(
            BOARD, Path("build/train-4x4"), native=False, progress=print, core=CORE
        )
    except SystoliteError as error:
        sys.exit(f"error: {error}")
    print(
        f"{CORE} meets {built.clock_mhz:g} MHz. Fmax is {built.fmax_mhz:.1f} MHz, with "
        f"{built.luts:,} LUTs, {built.dsps} DSPs and {built.brams} block RAMs."
    )


if __name__ == "__main__":
    main()
