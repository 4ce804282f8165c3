"""Runs an array with no core around it, and shows what each of its registers holds."""
