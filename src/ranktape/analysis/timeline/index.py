"""Keeps rows on the disk at several levels of detail, so that a query's cost follows its pixels."""

import contextlib
import threading
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ranktape.analysis.timeline.rows import (
    DEPTH_BITS,
    NO_ROWS,
    ROW,
    Rows,
    by_subtrack,
    concatenated,
    merged,
)

_CHUNK_ROWS = 50_000
_WORTH_KEEPING = 2.5  # times fewer rows than the level below
_FEW_ROWS = 64


@dataclass(frozen=True)
class _Chunk:
    """The rows of one process that start in one stretch of time."""

    first_ns: int
    last_ns: int
    # Coarsest first, each with its place in the file and its number of rows.
    levels: list[tuple[int, int, int]]


class RowIndex:
    def __init__(self, path: Path) -> None:
        self._file = path.open("w+b")
        self._lock = threading.Lock()
        self._chunks: dict[int, list[_Chunk]] = defaultdict(list)
        # Those that outlast their chunk would have it read for every later window.
        self._long: dict[int, Rows] = {}

    def close(self) -> None:
        with contextlib.suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def add(self, process_id: int, rows: Rows) -> None:
        order = np.argsort(rows["start"], kind="stable")
        for own in np.array_split(order, len(rows) // _CHUNK_ROWS + 1) if len(rows) else ():
            first, last = rows["start"][own[[0, -1]]].tolist()
            chunk = rows.take(own[np.argsort(rows["subtrack"][own], kind="stable")])
            is_long = chunk["end"] - chunk["start"] > last - first
            self._long[process_id] = concatenated(
                [self._long.get(process_id, NO_ROWS), chunk[is_long]]
            )
            if len(chunk := chunk.compress(~is_long)):
                levels = self._write_levels(chunk, last - first)
                self._chunks[process_id].append(_Chunk(first, int(chunk["end"].max()), levels))

    def _write_levels(self, rows: Rows, span_ns: int) -> list[tuple[int, int, int]]:
        levels = [self._write(0, rows)]
        finest = (span_ns // len(rows)).bit_length() + 2
        for level in range(finest, span_ns.bit_length() + 3, 2):
            if len(rows) <= _FEW_ROWS:
                break
            rows = merged(rows, level)
            if len(rows) * _WORTH_KEEPING <= levels[-1][2]:
                levels.append(self._write(level, rows))
        return levels[::-1]

    def _write(self, level: int, rows: Rows) -> tuple[int, int, int]:
        with self._lock:
            place = self._file.seek(0, 2)
            self._file.write(rows.view(np.uint8).data)
            self._file.flush()
        return level, place, len(rows)

    def read(
        self,
        process_id: int,
        start_ns: int,
        end_ns: int,
        level: int,
        tracks: list[int],
        stand_ins: Rows = NO_ROWS,
    ) -> Rows:
        """`stand_ins` are shown as if they were in the index."""
        pieces = [self._long.get(process_id, NO_ROWS).tobytes(), stand_ins.tobytes()]
        with self._lock:
            for chunk in self._chunks.get(process_id, ()):
                if chunk.first_ns <= end_ns and chunk.last_ns >= start_ns:
                    _, place, count = next(stored for stored in chunk.levels if stored[0] <= level)
                    self._file.seek(place)
                    pieces.append(self._file.read(count * ROW.itemsize))
        rows = np.frombuffer(b"".join(pieces), ROW)
        is_seen = (rows["start"] <= end_ns) & (rows["end"] >= start_ns)
        return merged(
            by_subtrack(rows.compress(is_seen & np.isin(rows["subtrack"] >> DEPTH_BITS, tracks))),
            level,
        )
