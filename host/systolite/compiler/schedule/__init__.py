"""Decides what stays in the unified buffer, and how each operation is cut up.

The schedule counts bytes and gives no addresses. Nothing after it makes a choice that costs cycles.
"""
