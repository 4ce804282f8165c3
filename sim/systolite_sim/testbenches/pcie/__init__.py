"""The testbench of a core on PCIe."""
