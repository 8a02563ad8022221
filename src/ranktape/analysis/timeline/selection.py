"""Sums up an area of a timeline. All times are cut to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ranktape.analysis.timeline.catalog import TrackGroup, TrackKey
from ranktape.analysis.timeline.fetching import timeline_query, waits_end_ns
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.arrays.grouping import groups_of
from ranktape.model.collectives.calls import NAMES
from ranktape.store.pushdown import narrowed, of_processes
from ranktape.util.frames import user_frames
from ranktape.util.queries import Row

Tracks = Mapping[int, list[TrackKey] | None]  # None stands for all of a process's tracks

_MAX_ROWS = 500
_MAX_STACKS = 3000


def selection(timeline: Timeline, tracks: Tracks, start: int, end: int) -> Row:
    first, last = timeline.origin_ns + start, timeline.origin_ns + end
    whole = [owner for owner, keys in tracks.items() if keys is None]
    single = [(0,), *((owner, *key) for owner, keys in tracks.items() for key in keys or ())]
    listed = ", ".join(f"'{' '.join(map(str, track))}'" for track in single)
    chosen = f"({of_processes(whole)} or concat_ws(' ', process_id, track, a, b) in ({listed}))"
    events = narrowed(timeline.run, timeline_query("events"), list(tracks), first, last + 1, True)
    callers = [
        owner
        for owner, keys in tracks.items()
        if keys is None or any(key.group == TrackGroup.COLLECTIVES for key in keys)
    ]
    return {
        **name_totals(timeline, events, chosen, first, last),
        "gpus": _gpu_times(timeline, tracks, events, first, last),
        "collectives": _collective_totals(timeline, callers, first, last),
        "metrics": _metric_levels(timeline, list(tracks), chosen, first, last),
        "flames": _flames(timeline, chosen, first, last),
    }


def name_totals(
    timeline: Timeline, source: str, condition: str, first: int, last: int, **values: Any
) -> Row:
    timeline.define_last_signs()
    within = {"first": first, "last": last, "most": _MAX_ROWS}
    query = timeline_query("totals", source=source, condition=condition, **within)
    rows = timeline.run.sql(query, values or None).to_pylist()
    return {
        "rows": rows,
        **{total: rows[0][f"all_{total}"] if rows else 0 for total in ("count", "names")},
    }


def _gpu_times(timeline: Timeline, tracks: Tracks, events: str, first: int, last: int) -> list[Row]:
    """One of a GPU's streams stands for all. It is known to be idle only while it was recorded."""
    run = timeline.run
    query = timeline_query("gpu_busy", events=events, first=first, last=last)
    busy = {(owner, device): times for owner, device, *times in run.sql(query)}
    query = f"""select process_id,
            sum(greatest(least(end_ns, {last}) - greatest(start_ns, {first}), 0))::bigint
        from coverage group by all"""
    recorded = dict(run.sql(query).fetchall())
    rows = []
    for owner, keys in tracks.items():
        own = [track.key for track in timeline.tracks(owner)] if keys is None else keys
        devices = {key.a for key in own if key.group == TrackGroup.STREAM}
        devices |= {device for other, device in busy if other == owner and keys is None}
        for device in sorted(devices):
            busy_ns, working_ns = busy.get((owner, device), (0, 0))
            idle_ns = max(min(recorded.get(owner, last - first), last - first) - busy_ns, 0)
            times = {"busy": busy_ns, "communication": busy_ns - working_ns, "idle": idle_ns}
            rows.append({"process": timeline.ids[owner], "device": device, **times})
    return rows


def _collective_totals(timeline: Timeline, owners: list[int], first: int, last: int) -> list[Row]:
    matched = timeline.fetcher.matched
    calls = matched.calls
    rows = np.flatnonzero(
        np.isin(calls.process_id, owners) & (calls.start_ns <= last) & (calls.end_ns >= first)
    )
    times = [own[rows] for own in (calls.start_ns, waits_end_ns(matched), calls.end_ns)]
    is_split = matched.depends[rows] | (times[1] > times[0])
    starts, latest, ends = (own.clip(first, last) for own in times)
    parts = (
        ("wait", latest - starts, is_split),
        ("transfer", ends - latest, is_split),
        ("either", ends - starts, ~is_split),
    )
    totals: dict[str, Row] = {}
    for own in groups_of(calls.name[rows]):
        totals[NAMES[calls.name[rows[own[0]]]]] = {
            "count": len(own),
            **{
                part: int(ns[own][kept[own]].sum()) if kept[own].any() else None
                for part, ns, kept in parts
            },
        }
    query = f"""select name, count(*),
            sum(least(last_ns, {last}) - greatest(start_ns, {first}))::bigint
        from collectives join last_signs using (process_id)
        where end_ns is null and {of_processes(owners)}
            and start_ns <= {last} and last_ns >= {first}
        group by all order by all"""
    for name, count, wait_ns in timeline.run.sql(query):
        unknown = dict.fromkeys(("transfer", "either"))
        totals[f"{name} (unfinished)"] = {"count": count, "wait": wait_ns, **unknown}
    return [{"name": name, **total} for name, total in totals.items()]


def _metric_levels(
    timeline: Timeline, owners: list[int], chosen: str, first: int, last: int
) -> list[Row]:
    metrics = timeline_query("metrics", near=of_processes(owners), condition=chosen)
    within = {"first": first, "last": last, "most": _MAX_ROWS}
    query = timeline_query("metric_levels", metrics=metrics, processes=[0, *owners], **within)
    rows = timeline.run.sql(query).to_pylist()
    return [{"process": timeline.ids[row.pop("process_id")], **row} for row in rows]


def _flames(timeline: Timeline, chosen: str, first: int, last: int) -> list[Row]:
    """`Flame` in types.js: one of the Python samples, and one of the native ones."""
    query = timeline_query("stacks", condition=chosen, first=first, last=last, most=_MAX_STACKS)
    found = timeline.run.sql(query).to_pylist()
    flames = []
    for is_native in (False, True):
        if rows := [row for row in found if row["is_native"] == is_native]:
            numbers: dict[str, int] = {}
            stacks = [
                [
                    row["samples"],
                    *(
                        numbers.setdefault(it, len(numbers))
                        for it in (row["thread"], *row["stack"])
                    ),
                ]
                for row in rows
            ]
            own = set() if is_native else {it for row in rows for it in user_frames(row["stack"])}
            flames.append(
                {
                    "kind": "native" if is_native else "Python",
                    "samples": rows[0]["all_samples"],
                    "frames": list(numbers),
                    "own": sorted(numbers[frame] for frame in own),
                    "stacks": stacks,
                }
            )
    return flames
