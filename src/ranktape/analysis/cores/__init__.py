"""Tells ranks that wait for a core, and what takes their cores."""
