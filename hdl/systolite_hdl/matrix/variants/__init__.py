"""Other cells and arrays: int4 weights, any number format, trees, and stationary sums."""
