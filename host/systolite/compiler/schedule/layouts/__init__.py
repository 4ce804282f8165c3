"""Passes that lay a filter's input or its weights out anew, so that more of the array is busy."""
