"""Decides how each operation is cut up."""
