"""Derives `collectives` and `steps`: from the PyTorch agent's ranges, or from names and patterns."""
