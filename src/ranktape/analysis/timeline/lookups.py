"""What a user asks of a timeline: an event's details, a search, and a selection's totals."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from ranktape.analysis.timeline.catalog import TrackGroup, TrackKey
from ranktape.analysis.timeline.fetching import timeline_query, waits_end_ns
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.arrays.grouping import groups_of
from ranktape.model.collectives.calls import NAMES
from ranktape.store.pushdown import of_processes
from ranktape.util.queries import Row
from ranktape.util.times import NEVER

_MAX_NAMES = 500
_MAX_RELATED = 12
_LONGEST_VALUE = 4000
_ON_A_THREAD = (TrackGroup.THREAD, TrackGroup.PYTHON)
_FOUND = "contains(lower(name), lower($text))"


def _events(
    timeline: Timeline, source: str, condition: str, order: str, most: int, **values: Any
) -> list[Row]:
    query = f"from ({source}) where {condition} order by {order} limit {most}"
    return [
        {
            "process": str(row["process_id"]),
            "track": str(TrackKey(row["track"], row["a"], row["b"])),
            "name": row["name"],
            "start": row["start_ns"] - timeline.origin_ns,
            "end": (row["end_ns"] or timeline.last_ns) - timeline.origin_ns,
        }
        for row in timeline.run.sql(query, values or None).to_pylist()
    ]


def details(
    timeline: Timeline, process_id: int, key: TrackKey, start: int, end: int, name: str
) -> Row:
    """`related` has what it launched, or else its launch and the ranges around that."""
    start_ns, end_ns = timeline.origin_ns + start, timeline.origin_ns + end
    if key.group == TrackGroup.COLLECTIVES and (
        call := _collective(timeline, process_id, start_ns, end_ns)
    ):
        return {"fields": call, "related": []}
    on_stream = f"coalesce(device, 0) = {key.a} and coalesce(stream, 0) = {key.b}"
    sources: dict[int, list[tuple[str, str]]] = {
        **{group: [("ranges", f"coalesce(tid, 0) = {key.a}")] for group in _ON_A_THREAD},
        TrackGroup.STREAM: [(table, on_stream) for table in ("kernels", "memops", "gpu_ranges")],
        TrackGroup.NOTES: [("gpu_ranges", on_stream)],
        TrackGroup.STEPS: [("steps", "true")],
        TrackGroup.COLLECTIVES: [("collectives", "true")],
    }
    where = {"process_id": process_id, "start_ns": start_ns, "end_ns": end_ns}
    for table, place in sources.get(key.group, ()):
        query = timeline_query("details", table=table, place=place, **where)
        for row in timeline.run.sql(query, {"label": name}).to_pylist():
            related = _related(timeline, process_id, key, row.get("correlation_id"))
            return {"fields": _shown(row), "related": related}
    return {"fields": {}, "related": []}


def _shown(row: Row) -> Row:
    """A number too large for JavaScript travels as text."""
    return {
        name: value if isinstance(value, int) and abs(value) < 2**53 else _text(value)
        for name, value in row.items()
        if value is not None and name not in ("start_ns", "end_ns", "enqueued_ns", "gpu_start_ns")
    }


def _text(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]


def _related(
    timeline: Timeline, process_id: int, key: TrackKey, correlation: int | None
) -> list[Row]:
    if correlation is None or key.group not in (TrackGroup.THREAD, TrackGroup.STREAM):
        return []
    own = f"process_id = {process_id}"
    other = TrackGroup.STREAM if key.group == TrackGroup.THREAD else TrackGroup.THREAD
    condition = f"{own} and track = {other} and correlation_id = {correlation}"
    found = _events(timeline, timeline_query("events"), condition, "start_ns", _MAX_RELATED)
    if other == TrackGroup.STREAM or not found:
        return [{**row, "relation": "launches"} for row in found]
    launch, tid = found[0], TrackKey.parse(found[0]["track"]).a
    first, last = (timeline.origin_ns + launch[edge] for edge in ("start", "end"))
    condition = f"""{own} and track = {TrackGroup.THREAD} and a = {tid} and start_ns <= {first}
                    and end_ns >= {last} and correlation_id is null"""
    around = _events(
        timeline, timeline_query("events"), condition, "start_ns desc, end_ns", _MAX_RELATED
    )
    return [
        {**launch, "relation": "launched by"},
        *({**row, "relation": "within"} for row in around),
    ]


def _collective(timeline: Timeline, process_id: int, start_ns: int, end_ns: int) -> Row | None:
    matched = timeline.fetcher.matched
    calls, latest = matched.calls, waits_end_ns(matched)
    is_wait = (calls.start_ns == start_ns) & (latest == end_ns)
    is_transfer = (latest == start_ns) & (calls.end_ns == end_ns)
    for row in np.flatnonzero((calls.process_id == process_id) & (is_wait | is_transfer)):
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


def _totals(timeline: Timeline, source: str, condition: str, **values: Any) -> Row:
    query = timeline_query("totals", source=source, condition=condition, most=_MAX_NAMES)
    rows = timeline.run.sql(query, values or None).to_pylist()
    return {
        "rows": rows,
        **{total: rows[0][f"all_{total}"] if rows else 0 for total in ("count", "names")},
    }


def _searched(timeline: Timeline) -> str:
    """The events, and the steps and collectives under the names that they are drawn with."""
    drawn = timeline.fetcher.collectives(list(timeline.sizes), -NEVER, NEVER, is_first=True)
    timeline.run.add_table("drawn_collectives", drawn)
    others = (
        timeline_query(query, condition="true") for query in ("steps", "unfinished_collectives")
    )
    sources = (timeline_query("events"), "from drawn_collectives", *others)
    return " union all by name ".join(f"({source})" for source in sources)


def search(timeline: Timeline, text: str) -> Row:
    return _totals(timeline, _searched(timeline), _FOUND, text=text)


def next_match(timeline: Timeline, text: str, after: int, backwards: bool) -> Row | None:
    """The next event whose name holds `text`. The search wraps round at the end."""
    beyond = f"start_ns {'<' if backwards else '>'} {timeline.origin_ns + after}"
    order = f"start_ns {'desc' if backwards else 'asc'}, process_id"
    source = _searched(timeline)
    for condition in (beyond, "start_ns is not null"):
        for found in _events(timeline, source, f"{_FOUND} and {condition}", order, 1, text=text):
            return found
    return None


def selection(
    timeline: Timeline, tracks: Mapping[int, list[TrackKey] | None], start: int, end: int
) -> Row:
    """Events that touch the stretch count whole. None stands for all of a process's tracks."""
    first, last = timeline.origin_ns + start, timeline.origin_ns + end
    whole = [owner for owner, keys in tracks.items() if keys is None]
    single = [
        (0, 0, 0, 0),
        *((owner, *key) for owner, keys in tracks.items() for key in keys or ()),
    ]
    listed = ", ".join(f"'{' '.join(map(str, track))}'" for track in single)
    condition = f"""start_ns <= {last} and (end_ns >= {first} or end_ns is null)
        and ({of_processes(whole)} or concat_ws(' ', process_id, track, a, b) in ({listed}))"""
    frames = timeline.run.sql(timeline_query("frames", condition=condition, most=_MAX_NAMES))
    owners = [
        owner
        for owner, keys in tracks.items()
        if keys is None or any(key.group == TrackGroup.COLLECTIVES for key in keys)
    ]
    return {
        **_totals(timeline, timeline_query("events"), condition),
        "frames": frames.to_pylist(),
        "collectives": _collective_totals(timeline, owners, first, last),
    }


def _collective_totals(timeline: Timeline, owners: list[int], first: int, last: int) -> list[Row]:
    matched = timeline.fetcher.matched
    calls, latest = matched.calls, waits_end_ns(matched)
    is_split = matched.depends | (latest > calls.start_ns)
    parts = (
        ("wait", latest - calls.start_ns, is_split),
        ("transfer", calls.end_ns - latest, is_split),
        ("either", calls.end_ns - calls.start_ns, ~is_split),
    )
    rows = np.flatnonzero(
        np.isin(calls.process_id, owners) & (calls.start_ns <= last) & (calls.end_ns >= first)
    )
    return [
        {
            "name": NAMES[calls.name[rows[own[0]]]],
            "count": len(own),
            **{
                part: int(ns[rows[own]][kept[rows[own]]].sum()) if kept[rows[own]].any() else None
                for part, ns, kept in parts
            },
        }
        for own in groups_of(calls.name[rows])
    ]
