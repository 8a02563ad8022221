"""Runs beside the job, on the standard library alone."""
