"""The slow path, for a block with pieces that are not valid JSON or with the end of the events."""

import contextlib
import itertools
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto.parsing import invalid_pieces
from ranktape.importers.kineto.repair import Incomplete, as_json, decode_event, decode_text
from ranktape.importers.kineto.splitting import count_openings, too_deep
from ranktape.util import limits

EVENTS_KEY = '"traceEvents"'

_EVENT = re.compile(r'"ph"\s*+:\s*+"[A-Za-z]"\s*+,.*"(?:ts|pid)"\s*+:', re.DOTALL)
_HOLE = "\0" * 64  # what a crash or a broken copy leaves
_FILLER = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Recovered:
    events: pa.Array  # each is valid JSON, and not nested too deeply
    waits_from: int  # the first piece that was not used, since more text must follow
    after_events: str  # from the bracket that ends the list of events, if that was met


def as_text(pieces: pa.Array, sink: Sink) -> pa.Array:
    """Bytes that are not UTF-8 are written as escapes."""
    try:
        return pieces.cast(pa.large_string())
    except pa.ArrowInvalid:
        raw = pieces.to_pylist()
        decoded = list(map(decode_text, raw))
        repaired = sum(new.encode() != old for new, old in zip(decoded, raw, strict=True))
        sink.note("name_not_utf8", count=repaired)
        return pa.array(decoded, pa.large_string())


def recover_events(pieces: pa.Array, is_last: bool, sink: Sink) -> Recovered:
    """Keeps the valid pieces, and makes what it can of the others. `is_last` is the file's end."""
    kept, done, waits_from, after_events = [pieces[:0]], 0, len(pieces), ""
    for index in invalid_pieces(pieces, sink.sql):
        if index < done:
            continue
        kept.append(pieces[done:index])
        try:
            decoded, done, after_events = _decode_from(pieces, index, is_last, sink)
        except Incomplete:
            done, waits_from = len(pieces), index
            break
        kept.append(pa.array(decoded, pa.large_string()))
        if after_events:
            done, waits_from = len(pieces), done
            break
    events = pa.concat_arrays([*kept, pieces[done:]])
    if deep := too_deep(events, count_openings(events)):
        sink.note("events_over_limit", limits.TOO_DEEP, len(deep))
        events = events.take(np.delete(np.arange(len(events)), deep))
    return Recovered(events, waits_from, after_events)


def _decode_from(
    pieces: pa.Array, first: int, is_last: bool, sink: Sink
) -> tuple[list[str], int, str]:
    """The events that start in one piece, the next piece's index, and the list's end if met."""
    text, at, following = pieces[first].as_py(), 0, first + 1
    next_piece_at = {len(text): following}
    events: list[str] = []
    while (at := _FILLER.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        if text[at] == "]":
            soon = pieces[following : following + 2].to_pylist()
            if EVENTS_KEY in text or not any(map(_EVENT.search, soon)):
                return events, following, text[at:]
            sink.note("events_unreadable")
            break
        try:
            event, end, was_repaired = decode_event(text, at)
        except Incomplete:
            # Twice as many each time, so that a long list of objects is parsed few times.
            more = pieces[following : 2 * following - first].to_pylist()
            if inner := list(itertools.takewhile(_may_be_inner, more)):
                ends = itertools.accumulate((len(piece) + 1 for piece in inner), initial=len(text))
                next_piece_at.update(zip(ends, itertools.count(following)))
                text, following = ",".join([text, *inner]), following + len(inner)
                continue
            if not more and not is_last:
                raise
            # Never closed. The last event of a cut file is not counted apart from the cut.
            sink.note("events_unreadable", count=int(first + 1 < len(pieces)))
            return events, following if more else first + 1, ""
        has_hole, at = _HOLE in text[at:end], end
        if has_hole:  # and what is left of it may be the halves of two events
            sink.note("events_unreadable", "any number, where the file holds only zeros")
        elif event is None:
            sink.note("events_unreadable")
        else:
            events.append(as_json(event))
            was_repaired |= json.loads(events[-1]) != event  # half of a surrogate pair
            sink.note("events_mended", count=int(was_repaired))
        if at in next_piece_at:
            return events, next_piece_at[at], ""
    return events, following, ""


def _may_be_inner(piece: str) -> bool:
    """An event that was never closed must not swallow those that follow it."""
    begins_one = piece[1:].lstrip().startswith('"ph"') or is_json(piece)
    return not (begins_one and _EVENT.search(piece))


def is_json(text: bytes | str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return True
    return False
