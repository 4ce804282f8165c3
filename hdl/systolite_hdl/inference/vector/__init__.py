"""The vector unit: general integer arithmetic on tensors in the unified buffer."""
