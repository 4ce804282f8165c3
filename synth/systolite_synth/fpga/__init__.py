"""FPGA builds with yosys and nextpnr, and the estimate of a core's area."""
