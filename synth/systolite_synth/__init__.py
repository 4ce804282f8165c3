"""Taking the core out of Python: IP packaging, and FPGA builds with yosys and nextpnr."""
