"""What every core sits in: its registers, counters, memory port and faults."""
