"""What the inference and tensor cores share: units that take instructions from queues."""
