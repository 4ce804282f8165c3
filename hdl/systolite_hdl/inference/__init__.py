"""The inference core: one file for each box of the block diagram."""
