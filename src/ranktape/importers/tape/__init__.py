"""Reads tapes with NumPy and Arrow, so it needs no native code and runs on any system."""
