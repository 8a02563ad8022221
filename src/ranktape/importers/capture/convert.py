"""Converts one capture, of any format, into an entry of the cache."""

import contextlib
from dataclasses import asdict
from pathlib import Path

import duckdb
import pyarrow as pa

from ranktape.importers.capture.cache import edition_of, make_room, path_key
from ranktape.importers.capture.files import CutOff, Unreadable
from ranktape.importers.capture.format import Format
from ranktape.importers.capture.sink import Sink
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
            except (duckdb.Error, pa.ArrowException, OverflowError, ValueError) as error:
                cause = str(error).partition("\n")[0]
                raise Unreadable(
                    f"holds values that its format does not allow ({cause}). Export it again"
                ) from None
        # Tables that another command has made meanwhile are as fresh, and in its use.
        make_room(entry, path, afresh and edition_of(entry) == unwanted)
        draft.publish(entry.name, {"source": str(path.resolve()), "facts": asdict(sink.facts)})


def _read(path: Path, format_: Format, sink: Sink) -> None:
    sink.facts.format, sink.facts.capabilities = format_.name, sorted(format_.capabilities)
    try:
        format_.read(path, sink)
    except CutOff:
        sink.note_cut()
    sink.conclude()
