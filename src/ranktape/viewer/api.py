"""The questions that the timeline's page may ask. None of them names a file or holds a query."""

import math
import time
from collections.abc import Callable
from typing import Any

from ranktape.analysis.timeline.catalog import TrackKey
from ranktape.analysis.timeline.details import details, last_frame
from ranktape.analysis.timeline.search import next_hit, search
from ranktape.analysis.timeline.selection import selection
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.viewer.viewing import Snapshot

Question = dict[str, Any]
Answer = Callable[[Snapshot, Question], Any]

_TIMEOUT_S = 1  # after which what has been read so far is shown
_MAX_PIXELS = 16_000
_FARTHEST_NS = 10**18


def _time(value: Any) -> int:
    if not math.isfinite(value) or abs(value) > _FARTHEST_NS:
        raise ValueError(f"{value} is no time")
    return round(float(value))


def _stretch(question: Question) -> tuple[int, int]:
    start, end = _time(question["start"]), _time(question["end"])
    return start, max(start, end)


def _owners(timeline: Timeline) -> dict[str, int]:
    """A rank that left no trace has an id too, but nothing to show."""
    return {name: owner for owner, name in timeline.ids.items() if owner in timeline.sizes}


def _tracks(timeline: Timeline, question: Question) -> dict[int, list[str] | None]:
    known, chosen = _owners(timeline), question["tracks"].items()
    return {known[key]: keys and list(map(str, keys)) for key, keys in chosen if key in known}


def _outline(snapshot: Snapshot, _: Question) -> Any:
    age = {"ageS": time.monotonic() - snapshot.read_s, "isRunning": snapshot.is_running}
    return {**snapshot.timeline.outline(), **age}


def _rows(snapshot: Snapshot, question: Question) -> Any:
    timeline = snapshot.timeline
    wanted, stretch = _tracks(timeline, question), _stretch(question)
    pixels = min(max(int(question["pixels"]), 1), _MAX_PIXELS)
    focus, in_full_detail = timeline.focus(*stretch), bool(question.get("inFullDetail"))
    share = snapshot.indexer.wait_for_rows(list(wanted), _TIMEOUT_S, focus, in_full_detail)
    is_whole = timeline.backlog.is_whole(list(wanted))
    rows = timeline.rows(wanted, *stretch, pixels)
    return {**timeline.picture(list(wanted), rows), "share": share, "isWhole": is_whole}


def _details(timeline: Timeline, question: Question) -> Any:
    owner, key = _owners(timeline)[question["process"]], TrackKey.parse(question["track"])
    return details(timeline, owner, key, *_stretch(question), str(question["name"]))


def _last_frame(timeline: Timeline, question: Question) -> Any:
    owner = _owners(timeline).get(question["process"])
    return owner and last_frame(timeline, owner, question.get("where"))


def _search(timeline: Timeline, question: Question) -> Any:
    return search(timeline, str(question["text"]))


def _hit(timeline: Timeline, question: Question) -> Any:
    number = None if question.get("number") is None else int(question["number"])
    start, backwards = _time(question["start"]), bool(question["backwards"])
    return next_hit(timeline, str(question["text"]), start, number, backwards)


def _selection(timeline: Timeline, question: Question) -> Any:
    tracks = {
        owner: None if keys is None else list(map(TrackKey.parse, keys))
        for owner, keys in _tracks(timeline, question).items()
    }
    return selection(timeline, tracks, *_stretch(question))


def _querying(answer: Callable[[Timeline, Question], Any]) -> Answer:
    def in_turn(snapshot: Snapshot, question: Question) -> Any:
        with snapshot.timeline.lock:
            return answer(snapshot.timeline, question)

    return in_turn


ANSWERS: dict[str, Answer] = {
    "outline": _outline,
    "rows": _rows,
    "details": _querying(_details),
    "frame": _querying(_last_frame),
    "search": _querying(_search),
    "hit": _querying(_hit),
    "selection": _querying(_selection),
}
