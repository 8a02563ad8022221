"""Runs inside the job's own Python, 3.6 or later, and so uses only the standard library."""
