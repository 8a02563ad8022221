"""Reads the JSON traces of PyTorch's profiler, Kineto."""
