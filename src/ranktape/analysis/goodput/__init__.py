"""Accounts for every second of a job. docs/slow.md gives the rules."""
