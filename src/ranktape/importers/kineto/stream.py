"""Cuts a trace into its events, a block at a time, and mends the ones that are not valid JSON."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.capture.files import CutOff, Unreadable, head_of, pieces_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto.depth import too_deep
from ranktape.importers.kineto.mending import Incomplete, as_json, decode_event, decode_text
from ranktape.util import limits

BLOCK_BYTES = 4 << 20
_OVERLAP_BYTES = 4096
_EVENTS_PER_BATCH = 4096

_EVENTS_KEY = b'"traceEvents"'
_EVENTS_BEGIN = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
# No count of brackets finds this, so a stray quote costs one event at most. Where it also matches
# within an event, the pieces are not valid alone, and are joined again.
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*\{(?=\s*")')
_PHASE = re.compile(rb'"ph"\s*+:')
_EVENT = re.compile(r'"ph"\s*+:\s*+"[A-Za-z]"\s*+,.*"(?:ts|pid)"\s*+:', re.DOTALL)
_HOLE = "\0" * 64  # what a crash or a broken copy leaves
_FILLER = re.compile(r"[\s,]*")


def in_batches(pieces: pa.Array) -> pa.Table:
    """DuckDB gives each batch to a thread."""
    table = pa.table({"piece": pieces})
    return pa.Table.from_batches(table.to_batches(_EVENTS_PER_BATCH), table.schema)


class EventStream:
    def __init__(self, path: Path, sink: Sink) -> None:
        self._sink = sink
        self._blocks = self._read_blocks(path)
        self._outside = ""  # the text before and after the events
        self._has_ended = False

    def setting(self, key: str) -> Any:
        """A value of the trace itself. Some follow the events, so ask when those are read."""
        if found := re.search(rf'"{key}"\s*:\s*', self._outside):
            with contextlib.suppress(ValueError, RecursionError):
                return json.JSONDecoder(strict=False).raw_decode(self._outside, found.end())[0]
            return self._outside[found.end() :]  # cut off or malformed, yet it may say something
        return None

    def _read_blocks(self, path: Path) -> Iterator[bytes]:
        pieces: Iterable[bytes] = pieces_of(path, self._sink.progress)
        if not (encoding := limits.encoding_of(head_of(path))).startswith("utf-8"):
            pieces = (it.encode() for it in codecs.iterdecode(pieces, encoding, "replace"))
        block = bytearray()
        try:
            for piece in pieces:
                block += piece
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except CutOff:
            self._sink.note_cut()
        yield bytes(block)

    def __iter__(self) -> Iterator[pa.Array]:
        """Each item holds valid JSON objects."""
        rest = self._skip_to_events()
        while rest is not None:
            block = next(self._blocks, None)
            events, rest = self._split(rest + (block or b""), is_last=block is None)
            yield events
            if self._has_ended:
                rest = self._skip_to_next_event(rest)
                if rest is None:
                    return
                self._has_ended = False  # it was a stray bracket
                self._sink.note("events_unreadable")
            elif block is None:
                break
            elif len(rest) > limits.RECORD_BYTES:
                self._sink.note("events_over_limit", limits.too_large(limits.RECORD_BYTES))
                rest = self._skip_to_next_event(b"")
        self._sink.note_cut()

    def _skip_to_next_event(self, rest: bytes) -> bytes | None:
        """With none, what was skipped is what follows the events."""
        skipped, text = bytearray(), b""
        for block in itertools.chain([rest], self._blocks):
            skipped += block[: limits.RECORD_BYTES - len(skipped)]
            text = text[-_OVERLAP_BYTES:] + block
            phase = _PHASE.search(text)
            end = phase.start() if phase else len(text)
            if _EVENTS_KEY in text[:end]:
                raise Unreadable("holds several traces in a row. Give each as a file of its own")
            if phase:
                gaps = _BETWEEN_EVENTS.finditer(text, max(end - _OVERLAP_BYTES, 0), end + 1)
                return text[max((gap.end() - 1 for gap in gaps), default=end) :]
        self._outside += decode_text(bytes(skipped))
        return None

    def _skip_to_events(self) -> bytes | None:
        header = b""
        for block in self._blocks:
            header = (header + block).removeprefix(codecs.BOM_UTF8)
            if found := _EVENTS_BEGIN.search(header):
                self._outside = decode_text(header[: found.start()])
                return header[found.end() :]
            if len(header) > limits.RECORD_BYTES:
                raise Unreadable(
                    f"has a header that is {limits.too_large(limits.RECORD_BYTES)}. "
                    "Give what `export_chrome_trace` wrote"
                )
        self._outside = decode_text(header)
        if _is_json(header):
            raise Unreadable("has no list of `traceEvents`. Give what `export_chrome_trace` wrote")
        return None

    def _split(self, text: bytes, is_last: bool) -> tuple[pa.Array, bytes]:
        """The whole events in `text`, and what must wait for the next block."""
        raw = _pieces_in(text)
        whole = raw if is_last else raw[:-1]
        try:
            pieces = whole.cast(pa.large_string())
        except pa.ArrowInvalid:
            texts = whole.to_pylist()
            decoded = list(map(decode_text, texts))
            mended = sum(new.encode() != old for new, old in zip(decoded, texts, strict=True))
            self._sink.note("name_not_utf8", count=mended)
            pieces = pa.array(decoded, pa.large_string())
        is_valid = self._sink.sql.from_arrow(in_batches(pieces)).project("json_valid(piece)")
        invalid = pc.indices_nonzero(pc.invert(is_valid.to_arrow_table()[0])).to_pylist()

        kept, done, waits_from, tail = [pieces[:0]], 0, len(pieces), ""
        for index in invalid:
            if index < done:
                continue
            kept.append(pieces[done:index])
            try:
                events, done, tail = self._decode_from(pieces, index, is_last)
            except Incomplete:
                done, waits_from = len(pieces), index
                break
            kept.append(pa.array(events, pa.large_string()))
            if tail:
                self._has_ended, done, waits_from = True, len(pieces), done
                break
        events = pa.concat_arrays([*kept, pieces[done:]])
        if deep := too_deep(events):
            self._sink.note("events_over_limit", limits.TOO_DEEP, len(deep))
            events = events.take(np.delete(np.arange(len(events)), deep))
        return events, b",".join(([tail.encode()] if tail else []) + raw[waits_from:].to_pylist())

    def _decode_from(
        self, pieces: pa.Array, first: int, is_last: bool
    ) -> tuple[list[str], int, str]:
        """The events that start in one piece, the next piece's index, and the list's end if met."""
        text, at, following = pieces[first].as_py(), 0, first + 1
        next_piece_at = {len(text): following}
        events: list[str] = []
        while (at := _FILLER.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "]":
                soon = pieces[following : following + 2].to_pylist()
                if _EVENTS_KEY.decode() in text or not any(map(_EVENT.search, soon)):
                    return events, following, text[at:]
                self._sink.note("events_unreadable")
                break
            try:
                event, end, was_mended = decode_event(text, at)
            except Incomplete:
                # Twice as many each time, so that a long list of objects is parsed few times.
                more = pieces[following : 2 * following - first].to_pylist()
                if inner := list(itertools.takewhile(_may_be_inner, more)):
                    ends = itertools.accumulate((len(it) + 1 for it in inner), initial=len(text))
                    next_piece_at.update(zip(ends, itertools.count(following)))
                    text, following = ",".join([text, *inner]), following + len(inner)
                    continue
                if not more and not is_last:
                    raise
                # Never closed. The last event of a cut file is not counted apart from the cut.
                self._sink.note("events_unreadable", count=int(first + 1 < len(pieces)))
                return events, following if more else first + 1, ""
            has_hole, at = _HOLE in text[at:end], end
            if has_hole:  # and what is left of it may be the halves of two events
                self._sink.note("events_unreadable", "any number, where the file holds only zeros")
            elif event is None:
                self._sink.note("events_unreadable")
            else:
                events.append(as_json(event))
                was_mended |= json.loads(events[-1]) != event  # half of a surrogate pair
                self._sink.note("events_mended", count=int(was_mended))
            if at in next_piece_at:
                return events, next_piece_at[at], ""
        return events, following, ""


def _pieces_in(text: bytes) -> pa.Array:
    spans = itertools.chain.from_iterable(map(re.Match.span, _BETWEEN_EVENTS.finditer(text)))
    gaps = np.fromiter(spans, np.int64).reshape(-1, 2) + np.array([1, -1])  # less their braces
    bounds = np.concatenate(([0], gaps.ravel(), [len(text)]))
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    with_gaps = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    return with_gaps.take(np.arange(0, len(with_gaps), 2))


def _may_be_inner(piece: str) -> bool:
    """An event that was never closed must not swallow those that follow it."""
    begins_one = piece[1:].lstrip().startswith('"ph"') or _is_json(piece)
    return not (begins_one and _EVENT.search(piece))


def _is_json(text: bytes | str) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return True
    return False
