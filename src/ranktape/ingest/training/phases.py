"""Which phase a host was in, at any time."""

from collections.abc import Iterable

import numpy as np

from ranktape.ingest.arrays import Ask, Numbers, as_arrays, runs_of
from ranktape.ingest.training.intervals import NOTHING, Intervals
from ranktape.queries import load_query

# Where two overlap, the earlier one here gets the time.
MARKED = (
    *("checkpoint", "evaluation", "gc", "data"),
    *("backward", "forward", "optimizer", "compiled", "autograd", "operator"),
)
_ON_ANY_THREAD = ("gc", "backward")
_BETWEEN_OPERATORS_NS = 1_000_000

PhaseRanges = dict[str, Numbers]


def of_processes(process_ids: Iterable[int]) -> str:
    """A condition for a query."""
    return f"process_id in ({', '.join(str(int(it)) for it in process_ids)})"


def read_phase_ranges(ask: Ask, condition: str) -> dict[int, PhaseRanges]:
    query = load_query("ingest.training", "phase_ranges", condition=condition, phases=list(MARKED))
    return by_process(as_arrays(ask(query)))


def by_process(rows: dict[str, Numbers]) -> dict[int, dict[str, Numbers]]:
    """`rows` are in order of process."""
    return {
        int(rows["process_id"][run.start]): {name: column[run] for name, column in rows.items()}
        for run in runs_of(rows["process_id"])
    }


def host_phases(ranges: PhaseRanges | None, tid: int | None, ends: Numbers) -> dict[str, Intervals]:
    """`tid` runs the loop, and `ends` are those of its steps."""
    phases = dict.fromkeys(MARKED, NOTHING)
    if ranges is None:
        return phases
    every = Intervals(ranges["start_ns"], ranges["end_ns"])
    for index, phase in enumerate(MARKED):
        is_own = ranges["phase"] == index
        if tid is not None and phase not in _ON_ANY_THREAD:
            is_own &= ranges["tid"] == tid
        own = every[is_own]
        # What holds several steps is no phase of one, whatever it is called.
        own = own[np.searchsorted(ends, own.ends) - np.searchsorted(ends, own.starts, "right") < 2]
        phases[phase] = own.merged(_BETWEEN_OPERATORS_NS * (phase == "operator"))
    phases["autograd"] = phases["backward"].merged(_BETWEEN_OPERATORS_NS)
    if len(phases["forward"]):
        phases["operator"] = NOTHING
    return phases


def counts_as(marked: str) -> str:
    return {"compiled": "forward", "operator": "forward", "autograd": "backward"}.get(
        marked, marked
    )
