"""Derives `collectives` and `steps`: from the agent's ranges, or from names and patterns."""
