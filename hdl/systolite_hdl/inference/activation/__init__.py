"""The activation unit, and its lanes."""
