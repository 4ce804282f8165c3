"""What a board adds around the core: on-chip memory, and a serial link to the host."""
