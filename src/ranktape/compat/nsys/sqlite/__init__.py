"""Exports a job as SQLite, in nsys's schema."""
