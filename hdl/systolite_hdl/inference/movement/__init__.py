"""The load and store units of a core that has ``data_movement``."""
