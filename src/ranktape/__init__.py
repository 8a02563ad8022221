"""A profiler for distributed training. `ranktape.open("run.ranktape").sql(...)` reads a run."""

from __future__ import annotations

import os
import warnings
from typing import TYPE_CHECKING

from ranktape.steering import Range, start, stop
from ranktape.util.errors import RanktapeError, RanktapeWarning

if TYPE_CHECKING:
    from ranktape.app.user_run import UserRun

# Not `range`, which would hide Python's.
__all__ = ["RanktapeError", "RanktapeWarning", "open", "start", "stop"]

range = Range


def open(
    *inputs: str | os.PathLike[str],
    job: int | str | None = None,
    step_range: str | None = None,
    memory_limit: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> UserRun:
    """Opens runs, nsys reports, PyTorch traces or folders of them as one set of tables.

    A run that is still being written, or was killed, opens like any other. Where the inputs hold
    several jobs the newest is taken, unless `job` gives the number or key of another. `step_range`
    names the range that marks each step. `memory_limit` is in bytes; `workers` bounds the local
    processes, and `scheduler` is the address of a Dask cluster to use in their place.

    Each kind of event that is dropped, damaged or unfinished gives a `RanktapeWarning`.
    """
    # Imported late, so that `ranktape profile` starts the job without loading Arrow or DuckDB.
    from ranktape.app.opening import open_for_queries
    from ranktape.parallel import Resources, Workers
    from ranktape.store.caveats import caveats_of

    resources = Resources(memory_limit, workers, scheduler)
    run = open_for_queries(inputs, job, step_range, workers=Workers(resources))
    for caveat in caveats_of(run):
        warnings.warn(f"in {os.fspath(inputs[0])}: {caveat}", RanktapeWarning, stacklevel=2)
    return run
