"""Converts a running job's sealed chunks, so that little is left to do when it ends."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranktape.importers.tape.chunks import Chunk, Placed, read_chunk
from ranktape.importers.tape.convert import BYTES_PER_BATCH, Conversion
from ranktape.importers.tape.facts import Tape, read_facts
from ranktape.importers.tape.files import TapeFile, find_tapes
from ranktape.importers.tape.partial_segments import PartialSegments
from ranktape.importers.tape.pieces import Pieces
from ranktape.importers.tape.slots import Slots
from ranktape.record.plan import PARTIAL_SEGMENT_BYTES
from ranktape.runformat.part import Part
from ranktape.runformat.tape_format import Role
from ranktape.store.segment_writer import TableWriter

_POLL_S = 0.25
_MAX_SEGMENT_SIZE = 4  # times the least. One that is under way at the job's end is wasted.


# Is given a process id and a finished file of its ranges.
Summarise = Callable[[int, Path], None]


def follow(part: Part, goes_on: Callable[[], bool], summarise: Summarise) -> None:
    followers: dict[str, Follower] = {}
    while goes_on():
        is_idle = True
        for tape in find_tapes(part)[0]:
            if tape.size >= PARTIAL_SEGMENT_BYTES and not tape.partial_copy:
                follower = followers.setdefault(
                    tape.name, Follower(PartialSegments(part), summarise)
                )
                with contextlib.suppress(FileNotFoundError):  # moved out of the spool
                    is_idle &= not follower.catch_up(tape)
        if is_idle:
            time.sleep(_POLL_S)


class Follower:
    """Converts one live tape into partial segments."""

    def __init__(
        self,
        partial_segments: PartialSegments,
        summarise: Summarise,
        least_bytes: int = PARTIAL_SEGMENT_BYTES,
    ) -> None:
        self._partial_segments, self._least_bytes = partial_segments, least_bytes
        self._summarise = summarise
        self._done: set[int] = set()
        self._count, self._due_at_bytes = 0, least_bytes
        self._waiting = Pieces().waiting
        self._has_given_up = False

    def catch_up(self, source: TapeFile) -> bool:
        """Whether it made a partial segment."""
        if self._has_given_up or (source.alive and source.size < self._due_at_bytes):
            return False
        with source.path.open("rb", buffering=0) as file:
            tape = read_facts(source, file)
            # A tape that drops its oldest events must lose them in its tables too.
            if tape.windows.horizon_ns or tape.keep_ns:
                self._partial_segments.remove(source.name)
                self._has_given_up = True
                return False
            due = self._due(tape)
            lacking = self._least_bytes - sum(chunk.header.size for chunk in due)
            if lacking > 0:
                self._due_at_bytes = source.size + max(lacking, self._least_bytes // 16)
                self._has_given_up = not source.alive
                return False
            self._has_given_up = not self._convert(
                tape, due, lambda chunk: read_chunk(file, chunk, True)
            )
        return not self._has_given_up

    def _due(self, tape: Tape) -> list[Placed]:
        """Only chunks that another continues: its clock reading has fixed their times for good."""
        continued = {chunk.header.previous for chunk in tape.index.chunks} - self._done
        due, size = [], 0
        for placed in sorted(tape.index.chunks, key=lambda chunk: chunk.header.sequence):
            if (
                placed.header.role == Role.EVENTS
                and placed.header.sealed
                and placed.header.sequence in continued
            ):
                due.append(placed)
                if (size := size + placed.header.size) >= _MAX_SEGMENT_SIZE * self._least_bytes:
                    break
        return due

    def _convert(
        self, tape: Tape, due: list[Placed], read: Callable[[Placed], Chunk | None]
    ) -> bool:
        """False if something is amiss, which is left for the whole conversion to report."""
        with (
            contextlib.closing(self._partial_segments.begin(tape.file)) as draft,
            ThreadPoolExecutor(max_workers=1) as background,
        ):
            conversion = Conversion(TableWriter(draft), background)
            conversion.begin_partial(tape, self._waiting)
            chunks, size = [], 0
            for placed in due:
                if not (chunk := read(placed)):
                    return False
                chunks.append((tape, chunk))
                if (size := size + chunk.header.size) >= BYTES_PER_BATCH or placed is due[-1]:
                    conversion.add(Slots(chunks))
                    chunks, size = [], 0
            segment = conversion.end_partial(tape, [chunk.header.sequence for chunk in due])
            if tape.skipped_records:
                return False
            folder = self._partial_segments.add(draft, self._count, segment)
        # A GPU's time is attributed from all its events at once, and plain NVTX has landmarks.
        if segment.carried["loop_ranges"].num_rows and not tape.process.cupti_version:
            self._summarise(tape.process.process_id, folder / "ranges.parquet")
        self._done.update(segment.chunks.sequences)
        self._count, self._waiting = self._count + 1, segment.carried["waiting"]
        return True
