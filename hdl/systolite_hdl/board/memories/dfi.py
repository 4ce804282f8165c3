"""The signals on each side of a DRAM's PHY: the controller's DFI, and the chip's pads."""

from amaranth.utils import exact_log2

from systolite_hdl.spec.drams import Dram

CONTROLLER, PHY = "litedram_controller", "litedram_phy"
"""The names of their Verilog modules."""
DATA_PINS = 16


def is_ddr(dram: Dram) -> bool:
    return 8 * dram.word_bytes > DATA_PINS


def phases(dram: Dram) -> int:
    """The chip's clocks in one of the core's cycles."""
    return 2 if is_ddr(dram) else 1


def _row_bits(dram: Dram) -> int:
    return exact_log2(dram.size // dram.banks // dram.row_bytes)


def dfi_signals(dram: Dram) -> dict[str, int]:
    """Each one's width over all its phases. Only ``rddata`` goes to the controller."""
    each = {"address": _row_bits(dram), "bank": exact_log2(dram.banks)}
    each |= dict.fromkeys(("cs_n", "ras_n", "cas_n", "we_n", "cke", "odt", "reset_n"), 1)
    each |= {"wrdata_en": 1, "rddata_en": 1}
    data = {"wrdata": 8 * dram.word_bytes, "wrdata_mask": dram.word_bytes}
    widths = {name: width * phases(dram) for name, width in each.items()}
    return widths | data | {"rddata": data["wrdata"]}


def pad_widths(dram: Dram) -> dict[str, int]:
    """By LiteDRAM's names. The ECPIX-5 ties off its chip's select and reset."""
    pads = {"a": _row_bits(dram), "ba": exact_log2(dram.banks), "dq": DATA_PINS, "dm": 2}
    pads |= dict.fromkeys(("ras_n", "cas_n", "we_n", "cke"), 1)
    return pads | ({"clk_p": 1, "odt": 1, "dqs_p": 2} if is_ddr(dram) else {"cs_n": 1})
