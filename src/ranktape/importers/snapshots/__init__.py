"""Reads the memory snapshots of PyTorch."""
