"""Estimates a program's cycles without running it: timing never depends on data."""

from .core import estimate

__all__ = ["estimate"]
