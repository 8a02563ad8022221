"""When a thread was seen to be at work. A collective blocked it only while it was not."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray, as_arrays, groups_of, numbered
from ranktape.arrays.intervals import NOTHING, Intervals, joined, union
from ranktape.model.steps.phases import by_process
from ranktape.store.run import Run
from ranktape.util.queries import load_query

SHORTEST_WAIT_NS = 50_000  # a shorter pause is Python at work
_ROWS_PER_BATCH = 250_000

Thread = tuple[int, int]  # a process id and a thread id


@dataclass(frozen=True)
class Activity:
    """Of one thread, in some of its ranges."""

    busy: Intervals = NOTHING  # merged
    # Operators that were under way when these ranges began, so a call in them may be elsewhere.
    undecided: Intervals = NOTHING


def read_activity(
    run: Run, condition: str, called: Mapping[int, IntArray]
) -> dict[Thread, Activity]:
    """`called` has the ordered starts of each process's collectives. The ranges stream past."""
    busy: dict[Thread, list[Intervals]] = {}
    undecided: dict[Thread, Intervals] = {}
    first_end_ns: dict[Thread, int] = {}
    called = _with_late_waits(run, condition, called)
    for thread, spans, is_work in _ranges_by_thread(run, condition):
        first_end_ns[thread] = min(int(spans.ends.min()), first_end_ns.get(thread, spans.ends[0]))
        work = joined(spans[is_work], undecided.get(thread, NOTHING))
        is_early = work.starts < first_end_ns[thread]
        undecided[thread] = work[is_early]
        found = _busy(work[~is_early], spans[~is_work], called.get(thread[0], NOTHING.starts))
        busy.setdefault(thread, []).append(found)
    return {
        thread: Activity(union(*parts, bridging_ns=SHORTEST_WAIT_NS), undecided[thread])
        for thread, parts in busy.items()
    }


def whole_activity(parts: list[Activity], called: IntArray) -> Intervals:
    """Of a thread whose ranges are all in `parts`."""
    early = _busy(joined(*(part.undecided for part in parts)), NOTHING, called)
    return union(early, *(part.busy for part in parts), bridging_ns=SHORTEST_WAIT_NS)


def _with_late_waits(
    run: Run, condition: str, called: Mapping[int, IntArray]
) -> dict[int, IntArray]:
    """A functional collective, such as DTensor's, is waited for in the operator that uses it."""
    waits = run.sql(
        "select process_id, start_ns from ranges "
        f"where name = '_c10d_functional::wait_tensor' and ({condition}) order by process_id"
    )
    found = dict(called)
    for owner, own in by_process(as_arrays(waits.to_arrow())).items():
        found[owner] = np.union1d(found.get(owner, NOTHING.starts), own["start_ns"])
    return found


def _ranges_by_thread(run: Run, condition: str) -> Iterator[tuple[Thread, Intervals, np.ndarray]]:
    query = load_query("model.breakdown", "activity", condition=condition)
    for batch in run.sql(query).arrow_batches(_ROWS_PER_BATCH):
        rows = as_arrays(batch)
        for own in groups_of(numbered(rows["process_id"], rows["tid"])):
            thread = int(rows["process_id"][own[0]]), int(rows["tid"][own[0]])
            yield thread, Intervals(rows["start_ns"], rows["end_ns"])[own], rows["is_work"][own]


def _busy(work: Intervals, others: Intervals, called: IntArray) -> Intervals:
    """A range in which a wait may hide shows work only at its start and its end."""
    makes_call = called.searchsorted(work.starts) < called.searchsorted(work.ends)
    others = joined(others, work[makes_call])
    signs = np.concatenate((others.starts, others.ends))
    return union(work[~makes_call], Intervals(signs, signs), bridging_ns=SHORTEST_WAIT_NS)
