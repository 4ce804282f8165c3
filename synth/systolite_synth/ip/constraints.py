"""Timing constraints, in the SDC that synthesis and timing tools read."""

from collections.abc import Sequence

CLOCKS = ("aclk", "user_clk", "clk")
"""The names that a top's one clock can have."""
OUTSIDE_SHARE = 0.2
"""Of a cycle, for the logic beyond each port."""


def sdc(title: str, inputs: Sequence[str], period_ns: float) -> str:
    return (
        f"# {title}: timing constraints, in nanoseconds.\n"
        "# It has one clock, its reset is synchronous, and no path is false or takes two cycles.\n"
        f"set period {period_ns:g}\n{rules(inputs)}"
    )


def rules(inputs: Sequence[str]) -> str:
    """For a ``period`` that is already set. A block with no registers gets a virtual clock."""
    clock = "".join(f" [get_ports {name}]" for name in inputs if name in CLOCKS)
    others = "".join(f"\n  {name}" for name in inputs if name not in CLOCKS)
    return (
        f"create_clock -name clock -period $period{clock}\n"
        f"set outside [expr {{{OUTSIDE_SHARE} * $period}}]\n"
        f"set_input_delay -clock clock $outside [get_ports {{{others}\n}}]\n"
        "set_output_delay -clock clock $outside [all_outputs]\n"
    )
