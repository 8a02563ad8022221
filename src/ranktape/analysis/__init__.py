"""Reads the model of a run, and returns typed results. `analysis.Analysis` is the way in."""
