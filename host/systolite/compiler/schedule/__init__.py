"""Decides what stays in the unified buffer, and how each operation is cut up.

``joins`` and ``layouts`` rewrite the operations first. The choice of residents counts bytes, and
gives no addresses. Once the allocator has given those, each operation is tiled for the gaps.
"""
