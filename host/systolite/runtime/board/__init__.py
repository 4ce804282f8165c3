"""The driver for a board on a serial port."""
