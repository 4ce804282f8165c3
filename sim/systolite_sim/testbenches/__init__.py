"""cocotb testbenches for each block of the gateware, run on the Verilog that is exported.

The folders mirror the gateware's, and ``kit`` holds what they share. Each module of the others is
one testbench, named after its block. It has ``DESIGN``, the component under test; ``VARIANTS``, the
named sets of arguments to build it with; and tests marked with :func:`.kit.bench.testbench`.
"""
