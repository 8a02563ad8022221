"""A few stretches of the timeline, small enough to go into the report's page."""

import contextlib
from dataclasses import astuple, replace

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.digest import is_episode
from ranktape.analysis.findings import Finding
from ranktape.analysis.timeline.catalog import TrackKey
from ranktape.analysis.timeline.details import details, last_frame
from ranktape.analysis.timeline.rows import level_for, merged
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.analysis.timeline.windows import ExcerptWindow, find_windows
from ranktape.store.run import Run
from ranktape.util.queries import Row

_MAX_ROWS = 90_000  # in all the places; about 3 MB
_MAX_EVENTS = 1_000_000  # that are read for one
_EVENTS_IF_SHORTENED = 100_000  # more could only be drawn merged, and the rest is cut off anyway
_MAX_NAMES = 50_000  # each costs far more than an event
_MAX_RANKS = 1024
_MAX_IN_FULL = 8
_FINEST_PIXELS = 1 << 17


def take_excerpts(analysis: Analysis) -> Row | None:
    """The data for `mountExcerpts` in excerpts.js. None if there is nothing to draw."""
    if not analysis.job:
        return None
    run, attempt, faults = analysis.run, analysis.attempt, faults_in_events(analysis)
    windows, links = find_windows(analysis, [*faults.values()])
    if not windows:
        return None
    by_place = dict(zip(faults, links["findings"], strict=True))
    links["findings"] = [by_place.get(place, "") for place in range(len(analysis.verdict.findings))]
    excerpts = [
        _stored_excerpt(run, window, attempt, _MAX_ROWS // len(windows)) for window in windows
    ]
    return {
        "origin_ns": excerpts[0]["outline"]["origin_ns"],
        "places": excerpts,
        "links": links,
        "roles": _roles(analysis),
    }


def _roles(analysis: Analysis) -> dict[str, int]:
    """By rank, its role's number from 1. Empty if all ranks make the same calls."""
    matrix, peers = analysis.matrix, analysis.peers
    if not matrix or not peers or not peers.roles.any():
        return {}
    return {
        str(rank): role + 1
        for role in np.unique(peers.roles).tolist()
        for rank in matrix.ranks(peers.roles == role)
    }


def faults_in_events(analysis: Analysis) -> dict[int, Finding]:
    """By their places in the verdict. Of the episodes, only those that last to the end are seen."""
    lasting = {
        episode.since_step
        for episode in (analysis.history.episodes if analysis.history else ())
        if episode.attempt == analysis.attempt and not episode.is_over
    }
    faults, matrix = {}, analysis.matrix
    for place, fault in enumerate(analysis.verdict.findings):
        if not is_episode(fault.details):
            faults[place] = fault
        elif matrix and (since := fault.details["since_step"]) in lasting:
            faults[place] = replace(
                fault, details={"steps": matrix.numbers[matrix.numbers >= since]}
            )
    return faults


def _stored_excerpt(run: Run, window: ExcerptWindow, attempt: int, max_rows: int) -> Row:
    key = astuple(window), attempt, max_rows
    return run.stored("excerpt", key, lambda: _excerpt(run, window, attempt, max_rows))


def _excerpt(run: Run, window: ExcerptWindow, attempt: int, max_rows: int) -> Row:
    with contextlib.closing(Timeline(run, (window.start_ns, window.end_ns))) as timeline:
        if (share := _share_that_fits(timeline)) < 1:
            return _excerpt(run, _shortened(run, window, share / 2), attempt, max_rows)
        own = [process for process in timeline.processes if process["attempt"] == attempt]
        ranks = [row for row in own if row["role"] == "main"]
        present = [row for row in ranks if row["process_id"]]
        by_interest = sorted(
            _chosen(present, window.ranks, timeline.sizes),
            key=lambda row: row["rank"] not in window.ranks,
        )
        ids = [row["process_id"] for row in by_interest]
        shown = {None, *ids}  # the missing ranks take one line between them
        timeline.processes = [row for row in ranks if row["process_id"] in shown]
        # A few culprits, and always some of their peers.
        in_full = list(dict.fromkeys([*ids[: _MAX_IN_FULL // 2], *ids[len(window.ranks) :], *ids]))
        in_full = in_full[: _MAX_IN_FULL if len(ids) <= _MAX_IN_FULL else _MAX_IN_FULL // 2 + 1]
        timeline.index(ids, in_full)

        start, end = (at_ns - timeline.origin_ns for at_ns in (window.start_ns, window.end_ns))
        wanted = {key: None if key in in_full else list[str]() for key in ids}
        rows = timeline.rows(wanted, start, end, _FINEST_PIXELS)
        for level in range(level_for(end - start, _FINEST_PIXELS), level_for(end - start, 1)):
            rows = merged(rows, level + 1) if len(rows) > max_rows else rows
        return {
            "id": window.id,
            "title": window.title,
            "start": start,
            "end": end,
            "ranks": window.ranks,
            "all_ranks": len(ranks),
            "last_seen": _last_seen(timeline, window),
            "in_full": [timeline.ids[owner] for owner in in_full],
            "outline": {**timeline.outline(), "start": start, "end": end},
            "picture": timeline.picture(ids, rows[:max_rows]),
        }


def _last_seen(timeline: Timeline, window: ExcerptWindow) -> Row | None:
    """The stack of the rank that stopped. Its sample is rarely within the window."""
    for row in timeline.processes if window.id == "stop" else ():
        owner = row["process_id"]
        if owner and row["rank"] in window.ranks[:1]:
            if not (event := last_frame(timeline, owner, window.where)):
                return None
            place = TrackKey.parse(event["track"]), event["start"], event["end"]
            return {"event": event, "details": details(timeline, owner, *place, event["name"])}
    return None


def _share_that_fits(timeline: Timeline) -> float:
    if (events := max(timeline.sizes.values(), default=0)) > _MAX_EVENTS:
        return _EVENTS_IF_SHORTENED / events
    if sum(timeline.sizes.values()) <= _MAX_NAMES:
        return 1
    return _MAX_NAMES / max(timeline.count_names(), 1)


def _shortened(run: Run, window: ExcerptWindow, share: float) -> ExcerptWindow:
    """The window's start, from its first range on: what comes before may be an empty margin."""
    [(start_ns,)] = run.sql(
        f"""select coalesce(min(start_ns), {window.start_ns}) from ranges
            where start_ns between {window.start_ns} and {window.end_ns}"""
    )
    length_ns = int((window.end_ns - start_ns) * share)
    title = window.title.removesuffix(" (its start)") + " (its start)"
    return replace(window, title=title, start_ns=start_ns, end_ns=start_ns + length_ns)


def _chosen(ranks: list[Row], culprits: list[int], sizes: dict[int, int]) -> list[Row]:
    """The culprits, and as many of the others as there is room for, evenly spread."""
    mean = max(sum(sizes.get(rank["process_id"], 0) for rank in ranks) / max(len(ranks), 1), 1)
    room = int(np.clip(_MAX_EVENTS / mean, 4, _MAX_RANKS))
    if len(ranks) <= room:
        return ranks
    first = set(culprits[: room // 2])
    others = set(np.linspace(0, len(ranks) - 1, room - len(first)).astype(int).tolist())
    return [row for place, row in enumerate(ranks) if row["rank"] in first or place in others]
