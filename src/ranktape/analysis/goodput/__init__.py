"""Accounts for every second of a job. docs/goodput.md gives the rules."""
