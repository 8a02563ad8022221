"""Finds a slow link between hosts, and what it costs. See docs/slow.md."""
