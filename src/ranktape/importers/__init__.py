"""Turns inputs into the store's tables."""
