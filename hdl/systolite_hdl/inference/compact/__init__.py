"""The blocks with which a compact core trades speed for area."""
