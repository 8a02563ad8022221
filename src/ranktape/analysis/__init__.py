"""Queries on a run's tables. They return rows and print nothing."""
