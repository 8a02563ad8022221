"""Reads the counters of memory: what grows, in which phase, and under which limit."""

from typing import Any

import numpy as np

from ranktape.analysis.memory import thresholds
from ranktape.analysis.memory.growth import IN_PHASE, Growth, Limit
from ranktape.analysis.memory.trend import find_trend
from ranktape.analysis.stored import stored_rows
from ranktape.store.run import Run
from ranktape.util.queries import load_query

Readings = dict[str, float]

_COUNTERS = {"host": "Anonymous Memory", "shared": "Shared Memory", "gpu": "PyTorch Allocated"}
_MAX_EXPLAINED = 8  # of each kind of memory, the fastest; only the first is told in full


def query(run: Run, file: str, **fragments: object) -> list[tuple[Any, ...]]:
    return stored_rows(run, load_query("analysis.memory", file, **fragments))


def find_growths(run: Run, attempt: int) -> list[Growth]:
    least_bytes = min(least for least, _ in thresholds.MIN_GROWTH.values())
    growths = []
    for process_id, rank, host, memory, *series in query(
        run, "levels", attempt=attempt, least_bytes=least_bytes
    ):
        steps, times_ns, levels = map(np.array, series)
        # By the last reading, some workers may have ended or been killed.
        end = len(levels) - (memory == "workers" and levels[-1] < levels[-2])
        if trend := find_trend(memory, steps[:end], times_ns[:end], levels[:end]):
            growths.append(Growth(memory, rank, process_id, host, trend))
    return growths


def explain(run: Run, growths: list[Growth]) -> None:
    """Gives the fastest of each kind their phases and their limits."""
    for memory in {growth.memory for growth in growths}:
        own = [growth for growth in growths if growth.memory == memory]
        for growth in sorted(own, key=lambda it: -it.trend.bytes_per_step)[:_MAX_EXPLAINED]:
            growth.phase = _phase_of(run, growth)
            readings = last_readings(run, growth.process_id, growth.trend.end_ns)
            growth.limit = limit_of(memory, readings)


def _phase_of(run: Run, growth: Growth) -> str | None:
    """Where activations come and go, a phase's change says little of what stays."""
    if growth.memory not in _COUNTERS:
        return None
    trend, name = growth.trend, _COUNTERS[growth.memory]
    changes = query(
        run, "phases", process_id=growth.process_id, counter=name, start_ns=trend.start_ns
    )
    margin = thresholds.PHASE_FITS * trend.bytes_per_step
    fitting = [
        phase
        for phase, change in changes
        if phase in IN_PHASE and abs((change or 0) - trend.bytes_per_step) <= margin
    ]
    return fitting[0] if len(fitting) == 1 else None


def last_readings(run: Run, process_id: int, until_ns: int) -> Readings:
    return dict(query(run, "last_readings", process_id=process_id, until_ns=until_ns))


def limit_of(memory: str, readings: Readings) -> Limit | None:
    """The nearest."""

    def limit(name: str, whole: str, used: str) -> Limit | None:
        if whole not in readings or used not in readings:
            return None
        return Limit(name, readings[whole], readings[whole] - readings[used])

    if memory == "gpu":
        return limit("the most that it may use", "PyTorch Limit", "PyTorch Peak Allocated")
    limits = [limit("its cgroup's limit", "Cgroup Memory Limit", "Cgroup Memory Used")]
    if "Node Memory Used" in readings and (free := readings.get("Node Memory Available")):
        limits.append(Limit("the node's memory", readings["Node Memory Used"] + free, free))
    if memory == "shared":
        limits.append(limit("the size of /dev/shm", "/dev/shm Size", "/dev/shm Used"))
    return min(filter(None, limits), key=lambda own: own.free_bytes, default=None)
