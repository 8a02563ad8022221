"""Converts one capture, of any format, into an entry of the cache."""

import contextlib
import shutil
from dataclasses import asdict
from pathlib import Path

import duckdb
import pyarrow as pa

from ranktape.importers.capture.cache import edition_of, make_room, path_key
from ranktape.importers.capture.formats import CutOff, Format, Unreadable, is_compressed, pieces_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto.convert import convert_trace
from ranktape.importers.nsys.convert import convert_export
from ranktape.importers.nsys.reports import export_report
from ranktape.store.staging import StagingDir
from ranktape.util.progress import Progress


def convert_capture(
    path: Path, format_: Format, entry: Path, progress: Progress, threads: int, afresh: bool
) -> None:
    unwanted = edition_of(entry) if afresh else None
    with contextlib.closing(StagingDir(entry.parent)) as draft:
        with contextlib.closing(Sink(draft, path_key(path), progress, threads)) as sink:
            try:
                _read(path, format_, sink)
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                raise OSError(str(error).partition("\n")[0]) from None
            except (duckdb.Error, pa.ArrowException, OverflowError) as error:
                cause = str(error).partition("\n")[0]
                raise Unreadable(
                    f"holds values that its format does not allow ({cause}). Export it again"
                ) from None
        # Tables that another command has made meanwhile are as fresh, and in its use.
        make_room(entry, path, afresh and edition_of(entry) == unwanted)
        draft.publish(entry.name, {"source": str(path.resolve()), "facts": asdict(sink.facts)})


def _read(path: Path, format_: Format, sink: Sink) -> None:
    if format_ is Format.KINETO:
        convert_trace(path, sink)
        return
    size = path.stat().st_size
    plain = _as_plain_file(path, sink)
    if format_ is not Format.SQLITE:
        plain = export_report(plain, format_, sink.scratch, sink.progress)
    convert_export(plain, sink, size)


def _as_plain_file(path: Path, sink: Sink) -> Path:
    """The user's file itself, if it can be read with no unpacking and nothing written beside it."""
    path = path.resolve()
    copy = sink.scratch / "input"
    journal = path.with_name(path.name + "-wal")
    has_journal = journal.is_file() and journal.stat().st_size > 0
    if not has_journal and not is_compressed(path):
        return path
    try:
        with copy.open("wb") as out:
            for piece in pieces_of(path, Progress()):
                out.write(piece)
                sink.progress.advance(0)
    except CutOff:
        sink.note_cut()
    if has_journal:
        shutil.copyfile(journal, sink.scratch / "input-wal")
    return copy
