"""Runs the work on each part: here, in local processes, or on a Dask cluster."""

from ranktape.parallel.mapping import OutOfReach, Workers
from ranktape.parallel.resources import Resources

__all__ = ["OutOfReach", "Resources", "Workers"]
