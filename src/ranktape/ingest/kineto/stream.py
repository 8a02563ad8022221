"""Cuts a trace into its events, a block at a time, and mends the ones that are not valid JSON."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.ingest.capture.formats import CutOff, Unreadable, encoding_of, head_of, pieces_of
from ranktape.ingest.capture.sink import Sink
from ranktape.ingest.kineto.mending import Incomplete, as_json, decode_event, decode_text

BLOCK_BYTES = 8 << 20
_LONGEST_PART = 64 << 20  # of an event, or of what stands before or after the events
_MOST_JOINED = 1000
_EVENTS_PER_BATCH = 4096

_EVENTS_BEGIN = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
# No count of brackets finds this, so a stray quote costs one event at most. Where it also matches
# within an event, the pieces are not valid alone, and are joined again.
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*\{(?=\s*")')
_MARK = b"\0\x1e\x1e\0"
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
        if (encoding := encoding_of(head_of(path))) != "utf-8-sig":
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
                for block in self._blocks:
                    self._outside += decode_text(block)[: _LONGEST_PART - len(self._outside)]
                return
            if block is None:
                break
            if len(rest) > _LONGEST_PART:
                self._sink.note("events_unreadable")
                rest = b""
        self._sink.note_cut()

    def _skip_to_events(self) -> bytes | None:
        header = b""
        for block in self._blocks:
            header = (header + block).removeprefix(codecs.BOM_UTF8)
            if found := _EVENTS_BEGIN.search(header):
                self._outside = decode_text(header[: found.start()])
                return header[found.end() :]
            if len(header) > _LONGEST_PART:
                break
        self._outside = decode_text(header)
        if len(header) > _LONGEST_PART or _is_json(header):
            raise Unreadable("has no list of `traceEvents`. Give what `export_chrome_trace` wrote")
        return None

    def _split(self, text: bytes, is_last: bool) -> tuple[pa.Array, bytes]:
        """The whole events in `text`, and what must wait for the next block."""
        marked = pa.array([_BETWEEN_EVENTS.sub(b"}" + _MARK + b"{", text)], pa.large_binary())
        raw = pc.split_pattern(marked, _MARK).values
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

        kept, done, waits_from = [pieces[:0]], 0, len(pieces)
        for index in invalid:
            if index < done:
                continue
            kept.append(pieces[done:index])
            try:
                events, done = self._decode_from(pieces, index, is_last)
            except Incomplete:
                done, waits_from = len(pieces), index
                break
            kept.append(pa.array(events, pa.large_string()))
            if self._has_ended:
                self._outside += decode_text(b",".join(raw[done:].to_pylist()))
                done = len(pieces)
                break
        events = pa.concat_arrays([*kept, pieces[done:]])
        return events, b",".join(raw[waits_from:].to_pylist())

    def _decode_from(self, pieces: pa.Array, first: int, is_last: bool) -> tuple[list[str], int]:
        """The events that start in one piece, and the index of the next piece to read."""
        text, at, following = pieces[first].as_py(), 0, first + 1
        events: list[str] = []
        while (at := _FILLER.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == "]":
                self._has_ended = True
                self._outside += text[at:] + ","
                break
            try:
                event, at, was_mended = decode_event(text, at)
            except Incomplete:
                if following < min(len(pieces), first + _MOST_JOINED):
                    text += "," + pieces[following].as_py()
                    following += 1
                    continue
                if following == len(pieces) and not is_last:
                    raise
                # Never closed. The last event of a cut file is not counted apart from the cut.
                self._sink.note("events_unreadable", count=int(first + 1 < len(pieces)))
                return events, first + 1
            if event is None:
                self._sink.note("events_unreadable")
            else:
                events.append(as_json(event))
                was_mended |= json.loads(events[-1]) != event  # half of a surrogate pair
                self._sink.note("events_mended", count=int(was_mended))
        return events, following


def _is_json(text: bytes) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        json.loads(text, strict=False)
        return True
    return False
