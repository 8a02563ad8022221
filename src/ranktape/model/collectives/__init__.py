"""Finds calls of collectives, matches them across ranks, and fits the clocks by them."""
