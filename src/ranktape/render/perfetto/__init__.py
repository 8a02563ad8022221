"""Exports a job as a Perfetto trace."""
