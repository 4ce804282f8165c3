"""The memories that a board can give its core."""
