"""Reads a trace's events a block at a time. Only a block that fails to parse goes to recovery."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from ranktape.importers.capture.files import CutOff, Unreadable, head_of, pieces_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto.parsing import parse_events
from ranktape.importers.kineto.recovery import EVENTS_KEY, as_text, is_json, recover_events
from ranktape.importers.kineto.repair import decode_text
from ranktape.importers.kineto.splitting import split_events, too_deep
from ranktape.util import limits

BLOCK_BYTES = 4 << 20
_OVERLAP_BYTES = 4096

_EVENTS_BEGIN = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_BETWEEN_EVENTS = re.compile(rb'\}\s*,\s*\{(?=\s*")')
_PHASE = re.compile(rb'"ph"\s*+:')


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
            pieces = (text.encode() for text in codecs.iterdecode(pieces, encoding, "replace"))
        block: list[bytes] = []
        size = 0
        try:
            for piece in pieces:
                block.append(piece)
                if (size := size + len(piece)) >= BLOCK_BYTES:
                    whole, block, size = b"".join(block), [], 0
                    yield whole
        except CutOff:
            self._sink.note_cut()
        yield b"".join(block)

    def __iter__(self) -> Iterator[pa.Table]:
        """Each block's events, as `parse_events` gives them."""
        rest = self._skip_to_events()
        while rest is not None:
            block = next(self._blocks, None)
            events, rest = self._parse_block(rest + (block or b""), is_last=block is None)
            yield events
            del events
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
        """The text from the next event on. With none, what was skipped follows the events."""
        skipped, text = bytearray(), b""
        for block in itertools.chain([rest], self._blocks):
            skipped += block[: limits.RECORD_BYTES - len(skipped)]
            text = text[-_OVERLAP_BYTES:] + block
            phase = _PHASE.search(text)
            end = phase.start() if phase else len(text)
            if EVENTS_KEY.encode() in text[:end]:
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
        if is_json(header):
            raise Unreadable("has no list of `traceEvents`. Give what `export_chrome_trace` wrote")
        return None

    def _parse_block(self, text: bytes, is_last: bool) -> tuple[pa.Table, bytes]:
        """The whole events in `text`, and what must wait for the next block."""
        raw, openings = split_events(text)
        pieces = as_text(raw if is_last else raw[:-1], self._sink)
        # The last piece of all holds the end of the list, so it is never valid alone.
        if not is_last and not too_deep(pieces, openings):
            with contextlib.suppress(duckdb.InvalidInputException):
                return parse_events(pieces, self._sink.sql), raw[-1].as_py()
        recovered = recover_events(pieces, is_last, self._sink)
        self._has_ended = bool(recovered.after_events)
        rest = [recovered.after_events.encode()] if self._has_ended else []
        rest += raw[recovered.waits_from :].to_pylist()
        return parse_events(recovered.events, self._sink.sql), b",".join(rest)
