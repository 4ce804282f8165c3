"""Small parts that know nothing of a TPU: pipelines, FIFOs, memories, loops and floats."""
