"""Program files, and the running of them on a simulator, a board or a microcontroller."""
