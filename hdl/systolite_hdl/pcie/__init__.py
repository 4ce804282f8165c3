"""A core on PCIe, by an adapter between its AXI ports and an UltraScale+ FPGA's hard block."""
