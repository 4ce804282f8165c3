"""What the core computes, in numpy, written from the instruction set and not the gateware."""
