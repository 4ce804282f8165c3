"""The compiler's description of a model: typed tensors, views of them, and layers."""
