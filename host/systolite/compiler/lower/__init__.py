"""Turns layers into the core's operations."""
