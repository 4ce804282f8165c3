"""Counts what a design can hold, to compare it with another that has as much."""

import re


def storage_bytes(rtlil: str) -> int:
    """Those in all of its memories and registers, from Amaranth's RTLIL."""
    memories = re.findall(r"memory width (\d+) size (\d+)", rtlil)
    registers = re.findall(r"cell \$dff .*\n\s*parameter \\WIDTH (\d+)", rtlil)
    bits = sum(int(width) * int(size) for width, size in memories) + sum(map(int, registers))
    return -(-bits // 8)
