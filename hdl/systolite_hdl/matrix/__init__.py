"""The matrix unit: the processing element, the array, and what loads and feeds it."""
