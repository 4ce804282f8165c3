"""The code by which the cores of a pod exchange arrays."""
