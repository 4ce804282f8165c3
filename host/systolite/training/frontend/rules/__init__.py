"""How each family of JAX's primitives is lowered."""
