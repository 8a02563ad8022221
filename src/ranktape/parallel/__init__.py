"""Runs the work on each part: here, in local processes, or on a Dask cluster."""

from ranktape.parallel.mapping import Workers
from ranktape.parallel.resources import Resources
from ranktape.parallel.tasks import OutOfReach

__all__ = ["OutOfReach", "Resources", "Workers"]
