import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from support.tools import needs
from systolite_hdl.emit.tools import run_tool
from systolite_hdl.emit.verilog import emit

BITS = 32768


class Turn(wiring.Component):
    """Gives each input to the next output, through as many blocks as ``depth``."""

    def __init__(self, depth):
        self._depth = depth
        super().__init__({"i": In(BITS).array(3), "o": Out(BITS).array(3)})

    def elaborate(self, platform):
        m = Module()
        words = self.i
        if self._depth > 1:
            m.submodules.inner = inner = Turn(self._depth - 1)
            m.d.comb += [port.eq(word) for port, word in zip(inner.i, words, strict=True)]
            words = inner.o
        m.d.comb += [self.o[(n + 1) % 3].eq(word) for n, word in enumerate(words)]
        return m


@needs("iverilog")
@pytest.mark.parametrize(("depth", "expected"), [(1, "333 111 222"), (2, "222 333 111")])
def test_ports_of_more_than_65536_bits_in_all(tmp_path, depth, expected):
    (tmp_path / "tb.v").write_text(f"""
        module tb;
          wire [{BITS - 1}:0] a, b, c;
          turn turn(.i_0({{{BITS // 4}{{4'h1}}}}), .i_1({{{BITS // 4}{{4'h2}}}}),
                    .i_2({{{BITS // 4}{{4'h3}}}}), .o_0(a), .o_1(b), .o_2(c));
          initial #1 $display("%h %h %h", a[{BITS - 1}-:12], b[11:0], c[{BITS - 1}-:12]);
        endmodule
        {emit(Turn(depth), name="turn")}
    """)
    run_tool("iverilog", ["iverilog", "-o", "tb", "tb.v"], folder=tmp_path)
    assert run_tool("vvp", ["vvp", "tb"], folder=tmp_path).strip() == expected
