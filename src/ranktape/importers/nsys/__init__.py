"""Reads Nsight Systems' SQLite exports, and its reports through an installed nsys."""
