"""All that is known of one event: its row, what it launched, and the user's line."""

import json
from collections import Counter
from typing import Any

import numpy as np

from ranktape.analysis.timeline.catalog import TrackGroup, TrackKey
from ranktape.analysis.timeline.events import as_event, events_of
from ranktape.analysis.timeline.fetching import samples_query, timeline_query, waits_end_ns
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.store.pushdown import narrowed
from ranktape.util.frames import user_frame, user_frames
from ranktape.util.queries import Row
from ranktape.util.times import NEVER
from ranktape.util.wording import counted

_MAX_AROUND = 12
_MAX_LAUNCHED = 100
_MAX_STACKS = 500
_LONGEST_VALUE = 4000
_ON_A_THREAD = (TrackGroup.THREAD, TrackGroup.PYTHON)
_HIDDEN = ("start_ns", "end_ns", "enqueued_ns", "gpu_start_ns")
# The thread whose id is the process's runs the loop.
_ON_MAIN_THREAD = "tid = pid"


def details(timeline: Timeline, owner: int, key: TrackKey, start: int, end: int, name: str) -> Row:
    """`Details` in types.js."""
    start_ns, end_ns = timeline.origin_ns + start, timeline.origin_ns + end
    if key.group == TrackGroup.SAMPLES:
        return {
            "fields": {},
            "related": [],
            "stack": _stack(timeline, owner, key, start_ns, end_ns, name),
        }
    call = key.group == TrackGroup.COLLECTIVES and _collective(timeline, owner, start_ns, end_ns)
    row = call or _stored_row(timeline, owner, key, start_ns, end_ns, name)
    fields, related = _shown(row), list[Row]()
    if key.group in _ON_A_THREAD:
        related, totals = _launched(timeline, owner, key.a, start_ns, end_ns, row)
        fields |= totals
    elif key.group == TrackGroup.STREAM and row.get("correlation_id") is not None:
        related = _launch_and_callers(timeline, owner, row["correlation_id"])
    if key.group in (*_ON_A_THREAD, TrackGroup.PHASES, TrackGroup.COLLECTIVES):
        thread = f"tid = {key.a}" if key.group in _ON_A_THREAD else _ON_MAIN_THREAD
        fields = _sampled_line(timeline, owner, thread, start_ns, end_ns) | fields
    return {"fields": fields, "related": related, "isUnfinished": row.get("end_ns", 0) is None}


def _stored_row(
    timeline: Timeline, owner: int, key: TrackKey, start_ns: int, end_ns: int, name: str
) -> Row:
    on_stream = f"coalesce(device, 0) = {key.a} and coalesce(stream, 0) = {key.b}"
    sources: dict[int, list[tuple[str, str]]] = {
        **{group: [("ranges", f"coalesce(tid, 0) = {key.a}")] for group in _ON_A_THREAD},
        TrackGroup.STREAM: [(table, on_stream) for table in ("kernels", "memops", "gpu_ranges")],
        TrackGroup.NOTES: [("gpu_ranges", on_stream)],
        TrackGroup.STEPS: [("steps", "true")],
        TrackGroup.COLLECTIVES: [("collectives", "true")],
    }
    where = {"process_id": owner, "start_ns": start_ns, "end_ns": end_ns}
    for table, place in sources.get(key.group, ()):
        query = timeline_query("details", table=table, place=place, **where)
        for row in timeline.run.sql(query, {"label": name}).to_pylist():
            return row
    return {}


def _shown(row: Row) -> Row:
    """A number too large for JavaScript travels as text."""
    return {
        name: value if isinstance(value, int) and abs(value) < 2**53 else _text(value)
        for name, value in row.items()
        if value is not None and name not in _HIDDEN
    }


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _launched(
    timeline: Timeline, owner: int, tid: int, start_ns: int, end_ns: int, row: Row
) -> tuple[list[Row], Row]:
    """The first GPU work that a call or the calls in a range launched, and its totals."""
    run = timeline.run
    calls = f"""select correlation_id from ranges
        where coalesce(tid, 0) = {tid} and end_ns <= {end_ns} and correlation_id is not null"""
    calls = narrowed(run, calls, [owner], start_ns, end_ns + 1)
    if row.get("correlation_id") is not None:
        calls = f"select {int(row['correlation_id'])} union all from ({calls})"
    work = narrowed(run, timeline_query("events", on_hosts="false"), [owner], -NEVER, NEVER)
    query = f"""select *, count(*) over () as launched, sum(end_ns - start_ns) over () as gpu_ns
        from ({work}) where track = {TrackGroup.STREAM} and correlation_id in ({calls})
        order by start_ns limit {_MAX_LAUNCHED}"""
    rows = run.sql(query).to_pylist()
    totals = rows and {"launched": rows[0]["launched"], "GPU time_ns": rows[0]["gpu_ns"]}
    related = [{**as_event(timeline, own), "relation": "launches"} for own in rows]
    return related, _shown(totals or {})


def _launch_and_callers(timeline: Timeline, owner: int, correlation: int) -> list[Row]:
    on_threads = f"""from ({timeline_query("events")})
        where process_id = {owner} and track = {TrackGroup.THREAD}"""
    query = f"{on_threads} and correlation_id = {correlation} order by start_ns limit 1"
    for launch in events_of(timeline, query):
        first, last = (timeline.origin_ns + launch[edge] for edge in ("start", "end"))
        query = f"""{on_threads} and a = {TrackKey.parse(launch["track"]).a}
            and start_ns <= {first} and end_ns >= {last} and correlation_id is null
            order by start_ns desc, end_ns limit {_MAX_AROUND}"""
        around = ({**row, "relation": "within"} for row in events_of(timeline, query))
        return [{**launch, "relation": "launched by"}, *around]
    return []


def _collective(timeline: Timeline, owner: int, start_ns: int, end_ns: int) -> Row | None:
    matched = timeline.fetcher.matched
    calls, latest = matched.calls, waits_end_ns(matched)
    is_wait = (calls.start_ns == start_ns) & (latest == end_ns)
    is_transfer = (latest == start_ns) & (calls.end_ns == end_ns)
    for row in np.flatnonzero((calls.process_id == owner) & (is_wait | is_transfer)):
        is_last = (matched.collective == matched.collective[row]) & matched.is_last
        is_last &= latest == matched.latest_ns  # else the one that they awaited never came
        split = {
            "wait_ns": latest[row] - calls.start_ns[row],
            "transfer_ns": calls.end_ns[row] - latest[row],
        }
        known = {
            **{name: time_ns for name, time_ns in split.items() if matched.depends[row]},
            "ranks": matched.members[row],
            "last rank to enter": calls.rank[is_last].max(initial=-1),
            "bytes": calls.bytes[row],
            "seq": calls.seq[row],
        }
        return {name: int(value) for name, value in known.items() if value >= 0}
    return None


def _sampled_line(timeline: Timeline, owner: int, thread: str, start_ns: int, end_ns: int) -> Row:
    """The user's line that most of the Python samples within an event were on."""
    query = f"""select stack, count(*), sum(count(*)) over ()::bigint from samples
        where process_id = {owner} and {thread} and kind = 'python'
            and start_ns >= {start_ns} and start_ns < {end_ns}
        group by stack order by 2 desc, 1 limit {_MAX_STACKS}"""
    rows = timeline.run.sql(query).fetchall()
    lines: Counter[str] = Counter()
    for stack, samples, _ in rows:
        if line := user_frame(stack):
            lines[line] += samples
    for line, samples in lines.most_common(1):
        return {"line": f"{line}, in {samples:,} of {counted(rows[0][2], 'sample')}"}
    return {}


def _stack(
    timeline: Timeline, owner: int, key: TrackKey, start_ns: int, end_ns: int, frame: str
) -> list[Row]:
    """The last sample in a frame's bar, innermost first."""
    query = f"""select stack, kind from samples
        where process_id = {owner} and coalesce(tid, 0) = {key.a} and (kind = 'cpu') = {bool(key.b)}
            and start_ns between {start_ns} and {max(end_ns - 1, start_ns)}
            and list_contains(stack, $frame)
        order by start_ns desc limit 1"""
    for stack, kind in timeline.run.sql(query, {"frame": frame}):
        own = [] if kind == "cpu" else user_frames(stack)
        return [{"frame": it, "isOwn": it in own} for it in reversed(stack)]
    return []


def last_frame(timeline: Timeline, owner: int, where: str | None) -> Row | None:
    """The bar in which a process was last seen at the user's line `where`, or else last seen."""
    own = f"process_id = {owner} and kind <> 'cpu'"
    query = f"""select stack, coalesce(tid, 0), {_ON_MAIN_THREAD}, max(start_ns) from samples
        where {own} and len(stack) > 0 group by all order by 4 desc limit {_MAX_STACKS}"""
    stacks = timeline.run.sql(query).fetchall()
    if not stacks:
        return None
    stack, tid, _, seen_ns = max(
        stacks, key=lambda row: (bool(where) and user_frame(row[0]) == where, bool(row[2]), row[3])
    )
    frame = (user_frames(stack) or stack)[-1]
    bars = samples_query(own, "frames", test="name = $frame")
    query = f"from ({bars}) where a = {tid} and {seen_ns} between start_ns and end_ns limit 1"
    # A sample from outside a window has no bar.
    sample = {
        "process_id": owner,
        "track": int(TrackGroup.SAMPLES),
        "a": tid,
        "b": 0,
        "name": frame,
    }
    alone = as_event(timeline, sample | {"start_ns": seen_ns, "end_ns": seen_ns})
    return next(iter(events_of(timeline, query, frame=frame)), alone)
