"""Derives steps, matched collectives and time by category from events, and stores them."""
