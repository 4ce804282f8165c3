"""Blocks that know nothing of inference: memories, queues, the array and the bus."""
