"""From Amaranth to Verilog, and the outside tools that take it further."""
