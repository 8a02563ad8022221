"""Finds events, frames and metrics by their names."""

from ranktape.analysis.timeline.events import events_of
from ranktape.analysis.timeline.fetching import samples_query, timeline_query
from ranktape.analysis.timeline.selection import name_totals
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.util.queries import Row
from ranktape.util.times import NEVER

_FOUND = "contains(lower(name), lower($text))"
_COLUMNS = "process_id, track, a, b, category, name"


def _hits(timeline: Timeline) -> str:
    """All under the names that they are drawn with. A metric's whole track is one hit."""
    drawn = timeline.fetcher.collectives(list(timeline.sizes), -NEVER, NEVER, is_first=True)
    timeline.run.add_table("drawn_collectives", drawn)
    metrics = timeline_query("metrics", near=_FOUND, condition="true")
    sources = (
        timeline_query("events"),
        "from drawn_collectives",
        *(timeline_query(name, condition="true") for name in ("steps", "unfinished_collectives")),
        samples_query("true", "frames", test=_FOUND),
        f"""select {_COLUMNS}, min(start_ns) as start_ns, max(end_ns) as end_ns
            from ({metrics}) group by all""",
    )
    every = " union all ".join(f"select {_COLUMNS}, start_ns, end_ns from ({it})" for it in sources)
    return f"from ({every}) where start_ns is not null and {_FOUND}"


def search(timeline: Timeline, text: str) -> Row:
    return name_totals(timeline, _hits(timeline), "true", -NEVER, NEVER, text=text)


def next_hit(
    timeline: Timeline, text: str, start: int, number: int | None, backwards: bool
) -> Row | None:
    """The hit next to that of `number`, which begins at `start`; or, with none, next to that time.

    Hits are numbered from 1 in order of time, and the search wraps round at the end.
    """
    hits, now_ns = _hits(timeline), timeline.origin_ns + start
    query = f"""select count(*), count(*) filter (start_ns < {now_ns}),
            count(*) filter (start_ns = {now_ns}),
            coalesce(max(start_ns) filter (start_ns < {now_ns}), max(start_ns)),
            coalesce(min(start_ns) filter (start_ns > {now_ns}), min(start_ns))
        from ({hits})"""
    [(count, earlier, now, previous_ns, next_ns)] = timeline.run.sql(query, {"text": text})
    if not count:
        return None
    if number is None or not earlier < number <= earlier + now:
        number = earlier + backwards
    number += -1 if backwards else 1
    if earlier < number <= earlier + now:
        start_ns, direction, skipped = now_ns, "asc", number - earlier - 1
    elif backwards:
        start_ns, direction, skipped = previous_ns, "desc", 0
    else:
        start_ns, direction, skipped = next_ns, "asc", 0
    keys = (
        f"list_position({list(timeline.ids)}, process_id)",
        "track",
        "a",
        "b",
        "-end_ns",
        "name",
    )
    order = ", ".join(
        f"{key} {direction} nulls {'last' if direction == 'desc' else 'first'}" for key in keys
    )
    query = f"from ({hits}) where start_ns = {start_ns} order by {order} limit 1 offset {skipped}"
    [event] = events_of(timeline, query, text=text)
    return {"event": event, "number": (number - 1) % count + 1, "count": count}
