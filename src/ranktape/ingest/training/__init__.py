"""Derives `collectives` and `steps` from the ranges that the PyTorch agent records."""
