"""Turns operations into instructions."""
