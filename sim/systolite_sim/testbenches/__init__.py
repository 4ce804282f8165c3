"""cocotb testbenches for each block of the gateware, run on the Verilog that is exported."""
