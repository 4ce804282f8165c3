"""FPGA builds with yosys and nextpnr."""
