"""NumPy helpers: grouping, time intervals and nesting."""
