"""Single events, as the timeline's page names them."""

from typing import Any

from ranktape.analysis.timeline.catalog import TrackKey
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.util.queries import Row


def as_event(timeline: Timeline, row: Row) -> Row:
    """`Event` in types.js, from a row like those of events.sql."""
    owner = row["process_id"]
    end_ns = timeline.last_signs[owner] if row["end_ns"] is None else row["end_ns"]
    return {
        "process": timeline.ids[owner],
        "track": str(TrackKey(row["track"], row["a"], row["b"])),
        "name": row["name"] or "",
        "start": row["start_ns"] - timeline.origin_ns,
        "end": max(end_ns, row["start_ns"]) - timeline.origin_ns,
    }


def events_of(timeline: Timeline, query: str, **values: Any) -> list[Row]:
    rows = timeline.run.sql(query, values or None).to_pylist()
    return [as_event(timeline, row) for row in rows]
