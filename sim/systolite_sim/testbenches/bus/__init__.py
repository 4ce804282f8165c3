"""Testbenches for the blocks of ``systolite_hdl.bus``."""
