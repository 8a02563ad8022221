"""The questions that the timeline's page may ask. None of them names a file or holds a query."""

import math
from collections.abc import Callable
from typing import Any

from ranktape.analysis.timeline import lookups
from ranktape.analysis.timeline.catalog import TrackKey
from ranktape.analysis.timeline.indexer import Indexer
from ranktape.analysis.timeline.timeline import Timeline

Question = dict[str, Any]
Answer = Callable[[Indexer, Question], Any]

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


def _tracks(timeline: Timeline, question: Question) -> dict[int, list[str] | None]:
    """A rank that left no trace has an id too, but nothing to show."""
    known = {str(size): size for size in timeline.sizes}
    chosen = question["tracks"].items()
    return {known[key]: keys and list(map(str, keys)) for key, keys in chosen if key in known}


def _rows(indexer: Indexer, question: Question) -> Any:
    timeline = indexer.timeline
    wanted, stretch = _tracks(timeline, question), _stretch(question)
    pixels = min(max(int(question["pixels"]), 1), _MAX_PIXELS)
    share = indexer.wait_for_rows(list(wanted), _TIMEOUT_S)
    rows = timeline.rows(wanted, *stretch, pixels)
    return {**timeline.picture(list(wanted), rows), "share": share}


def _details(timeline: Timeline, question: Question) -> Any:
    owner, key = int(question["process"]), TrackKey.parse(question["track"])
    return lookups.details(timeline, owner, key, *_stretch(question), str(question["name"]))


def _search(timeline: Timeline, question: Question) -> Any:
    return lookups.search(timeline, str(question["text"]))


def _match(timeline: Timeline, question: Question) -> Any:
    after, backwards = _time(question["after"]), bool(question["backwards"])
    return lookups.next_match(timeline, str(question["text"]), after, backwards)


def _selection(timeline: Timeline, question: Question) -> Any:
    tracks = {
        owner: None if keys is None else list(map(TrackKey.parse, keys))
        for owner, keys in _tracks(timeline, question).items()
    }
    return lookups.selection(timeline, tracks, *_stretch(question))


def _querying(answer: Callable[[Timeline, Question], Any]) -> Answer:
    def in_turn(indexer: Indexer, question: Question) -> Any:
        with indexer.timeline.lock:
            return answer(indexer.timeline, question)

    return in_turn


ANSWERS: dict[str, Answer] = {
    "outline": lambda indexer, _: indexer.timeline.outline(),
    "rows": _rows,
    "details": _querying(_details),
    "search": _querying(_search),
    "match": _querying(_match),
    "selection": _querying(_selection),
}
