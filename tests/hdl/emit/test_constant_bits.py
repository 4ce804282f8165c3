"""Bits that no statement drives keep their initial value, beside others that a condition drives."""

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from support.tools import needs
from systolite_hdl.emit.tools import run_tool
from systolite_hdl.emit.verilog import emit


class Gap(wiring.Component):
    def __init__(self):
        super().__init__({"a": In(4), "other": In(1), "o": Out(12, init=0x050)})

    def elaborate(self, platform):
        m = Module()
        m.d.comb += [self.o[:4].eq(self.a), self.o[8:].eq(self.a)]
        with m.If(self.other):
            m.d.comb += [self.o[:4].eq(1), self.o[8:].eq(2)]
        return m


@needs("iverilog")
def test_a_field_that_nothing_drives_is_not_x(tmp_path):
    (tmp_path / "tb.v").write_text(f"""
        module tb;
          wire [11:0] o;
          gap gap(.a(4'h7), .other(1'b0), .o(o));
          initial #1 $display("%h", o);
        endmodule
        {emit(Gap(), name="gap")}
    """)
    run_tool("iverilog", ["iverilog", "-o", "tb", "tb.v"], folder=tmp_path)
    assert run_tool("vvp", ["vvp", "tb"], folder=tmp_path).strip() == "757"
