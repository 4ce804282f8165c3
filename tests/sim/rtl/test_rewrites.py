"""The forms that Verilator is given. Every test of the RTL then holds them to the golden model."""

import pytest

from systolite_sim.rtl.rewrites import for_verilator

MODULE = """module m(clk);
  reg [7:0] \\$1 ;
  always @(posedge clk)
    held <= \\$1 ;
  always @* begin
    if (wake) begin end
    \\$1  = held;
    if (enable) begin
      \\$1 [3:0] = given;
    end
    if (keep) begin
      \\$1  = held;
    end
  end
{}endmodule
"""


def test_a_register_takes_in_its_block_and_loses_only_the_first_copy():
    lines = for_verilator(MODULE.format("")).splitlines()
    assert [line.strip() for line in lines[2:-2]] == [
        "always @(posedge clk) begin",
        *("if (enable) begin", "held[3:0] <= given;", "end"),
        *("if (keep) begin", "held <= held;", "end"),
    ]


@pytest.mark.parametrize(
    "use", ["  assign o = \\$1 [0];\n", "  always @(posedge clk)\n    twin <= \\$1 ;\n"]
)
def test_a_next_value_with_another_use_stays(use):
    assert for_verilator(MODULE.format(use)) == MODULE.format(use)


def test_only_neighbours_in_a_concatenation_are_replicated():
    given = "  assign o = f({ a[7], a[7], a[7], \\b.c , \\b.c , a[7], \\b.c  }, a, a);\n"
    made = "  assign o = f({ {3{a[7]}}, {2{\\b.c }}, a[7], \\b.c  }, a, a);\n"
    assert for_verilator(given) == made
