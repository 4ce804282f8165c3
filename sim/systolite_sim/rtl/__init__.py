"""The whole core, compiled from its Verilog into a fast simulator."""
