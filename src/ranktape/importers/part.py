"""Converts those of a part's tapes that are not tables yet, and deletes the ones it can."""

import contextlib
import hashlib
import os
import socket
from dataclasses import dataclass, replace
from pathlib import Path

from ranktape.diagnostics import Diagnostic
from ranktape.importers.tape.files import TapeFile, TapeVanished, find_tapes, stop_diagnostic
from ranktape.jobs.contents import PartContents, read_contents
from ranktape.parallel import OutOfReach, Workers
from ranktape.runformat.part import PARTIAL_SEGMENTS_FOLDER, Part
from ranktape.runformat.tape_format import FAILED_SUFFIX
from ranktape.store.cache import cache_folder
from ranktape.store.segments import Segment, list_segments
from ranktape.util.errors import RanktapeError
from ranktape.util.progress import Progress

_BATCH_BYTES = 64 << 20
_BYTES_IN_A_SECOND = 80 << 20


def unconverted_bytes(part: Part) -> int:
    with contextlib.suppress(OSError):
        tapes, _ = find_tapes(part)
        segments = [s for folder in _table_folders(part) for s in list_segments(folder)[0]]
        return sum(tape.size for tape in _outstanding(tapes, segments))
    return 0


@dataclass(frozen=True)
class _TapeBatch:
    """Some of a part's dead tapes, and the number of the segment that they are to become."""

    part: Path
    tapes: list[TapeFile]
    number: int

    @property
    def size(self) -> int:
        return sum(tape.size for tape in self.tapes)


def convert_in_parallel(parts: list[Part], progress: Progress, workers: Workers) -> None:
    """Does ahead of `load_part` what others can. That then finds out whatever went wrong."""
    batches = [batch for part in parts for batch in _batches_of(part)]
    seconds = sum(tape_batch.size for tape_batch in batches) / _BYTES_IN_A_SECOND
    if workers.would_share(len(batches), seconds):
        for size in workers.map(_convert_batch, batches, len(batches), seconds, here=lambda _: 0):
            progress.advance(size)


def _batches_of(part: Part) -> list[_TapeBatch]:
    try:
        tapes, _ = find_tapes(part)
        listed = [list_segments(folder) for folder in _table_folders(part)]
    except OSError:
        return []
    batches: list[_TapeBatch] = []
    for tape in _outstanding(tapes, [segment for found, _, _ in listed for segment in found]):
        if not tape.alive:
            if not batches or batches[-1].size >= _BATCH_BYTES:
                batches.append(_TapeBatch(part.path.absolute(), [], listed[0][2] + len(batches)))
            batches[-1].tapes.append(replace(tape, path=tape.path.absolute()))
    return batches


def _convert_batch(batch: _TapeBatch) -> int:
    if not batch.part.is_dir():
        raise OutOfReach(f"a worker cannot read {batch.part}")
    with contextlib.suppress(OSError, TapeVanished):
        _convert(Part(batch.part), batch.tapes, batch.part / "tables", batch.number, Progress())
        return batch.size
    return 0


def load_part(part: Part, scratch: Path, progress: Progress, *, live: bool = True) -> PartContents:
    """Dead writers' tapes become segments for good; live ones are converted in `scratch`."""
    own_scratch = scratch / part.path.name
    writable = [*_table_folders(part), own_scratch]
    live_segments: list[Segment] | None = None if live else []
    damaged: set[Path] | None = None
    while True:
        try:
            # Tapes before segments: one that is deleted in between is in a segment by then.
            tapes, unreadable = find_tapes(part)
            listed = {f: list_segments(f) for f in (*_table_folders(part), own_scratch)}
        except OSError as error:
            note = Diagnostic("part_damaged", f"{error.filename} ({error.strerror})")
            return PartContents(part, diagnostics=[note])
        segments = [segment for found, _, _ in listed.values() for segment in found]
        if damaged is None:  # only once, in case the disk damages whatever is written
            damaged = {segment.path for segment in segments if tapes and segment.damaged_tables}
        outstanding = _outstanding(
            tapes, [segment for segment in segments if segment.path not in damaged]
        )
        try:
            if dead := [tape for tape in outstanding if not tape.alive]:
                _convert(part, dead, writable[0], listed[writable[0]][2], progress)
                continue
            if outstanding and live_segments is None:
                _convert(part, outstanding, own_scratch / "live", 0, progress)
                live_segments = list_segments(own_scratch / "live")[0]
        except TapeVanished:
            continue
        except OSError as error:
            folder = writable.pop(0)
            if not writable:
                raise RanktapeError(
                    f"cannot convert {part.run} in {folder}: {error.strerror or error}. "
                    "Free some space, or set XDG_CACHE_HOME to a folder that has some."
                ) from None
            continue
        break

    unreadable += [reason for _, reasons, _ in listed.values() for reason in reasons]
    notes = [Diagnostic("part_damaged", reason) for reason in unreadable] + _failed_tapes(part)
    contents = read_contents(part, segments + (live_segments or []), notes, own_scratch)
    _delete_converted(tapes, listed[part.path / "tables"][0], contents)
    if os.path.isdir(part.path / PARTIAL_SEGMENTS_FOLDER):
        from ranktape.importers.tape.partial_segments import PartialSegments

        PartialSegments(part).keep_only(_outstanding(tapes, segments))
    return contents


def _table_folders(part: Part) -> list[Path]:
    """In the part itself, or else, when that is read-only or full, in the user's cache."""
    key = hashlib.sha256(os.fsencode(part.path)).hexdigest()[:24]
    in_cache = cache_folder() / "parts" / key
    usable = os.access(next(p for p in in_cache.absolute().parents if os.path.exists(p)), os.X_OK)
    return [part.path / "tables", in_cache] if usable else [part.path / "tables"]


def _outstanding(tapes: list[TapeFile], segments: list[Segment]) -> list[TapeFile]:
    def is_converted(tape: TapeFile) -> bool:
        return any(
            source.whole
            or (not tape.alive and (source.size, source.mtime_ns) == (tape.size, tape.mtime_ns))
            or (tape.partial_copy and not source.partial_copy)
            for segment in segments
            if (source := segment.sources.get(tape.name))
        )

    return [tape for tape in tapes if not is_converted(tape)]


def _convert(
    part: Part, tapes: list[TapeFile], folder: Path, number: int, progress: Progress
) -> None:
    # Imported late: a part that is converted opens without NumPy and Arrow.
    from ranktape.importers.tape.convert import convert_tapes
    from ranktape.importers.tape.partial_segments import PartialSegments
    from ranktape.store.segment_writer import SegmentWriter

    with contextlib.closing(SegmentWriter(folder)) as writer:
        sources, processes = convert_tapes(tapes, writer, progress, PartialSegments(part))
        writer.commit(number, sources, processes)


def _failed_tapes(part: Part) -> list[Diagnostic]:
    errors = [
        int(digits)
        for folder in filter(None, (part.path / "tapes", part.spool))
        for path in folder.glob("*" + FAILED_SUFFIX)
        if (digits := path.with_suffix("").suffix[1:]).isdecimal()
    ]
    notes = []
    for number in set(errors):
        code, cause = stop_diagnostic(number)
        count = errors.count(number)
        notes.append(Diagnostic(code, f"{cause}; processes that recorded nothing: {count}", count))
    return notes


def _delete_converted(
    tapes: list[TapeFile], segments: list[Segment], contents: PartContents
) -> None:
    """Only this node can be sure that a tape's writer is dead."""
    here = socket.gethostname()
    recorded = [process.recorded for process in contents.processes + contents.samplers]
    local = {facts.process_id for facts in recorded if facts.host == here}
    safe = {
        name
        for segment in segments
        if tapes and not segment.damaged_tables
        for name, source in segment.sources.items()
        if source.whole and source.process_id in local
    }
    folder = contents.part.path / "tapes"
    for tape in tapes:
        if tape.name in safe and tape.path.parent == folder and not tape.partial_copy:
            with contextlib.suppress(OSError):
                tape.path.unlink()
