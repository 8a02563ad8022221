"""The three forms of an nsys recording: its SQLite export, its report and its raw stream."""

import functools
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ranktape.importers.capture.files import CutOff, head_of, is_compressed, pieces_of
from ranktape.importers.capture.format import Format
from ranktape.store.capabilities import Capability
from ranktape.util.progress import Progress

if TYPE_CHECKING:
    from ranktape.importers.capture.sink import Sink

# Marks our own SQLite exports, in the header's field for that purpose.
APPLICATION_ID = b"rktp"

_APPLICATION_ID_AT = 68
_REPORT_MAGIC, _STREAM_MAGIC = b"NVIDIA Tegra Profiler Report", b"NVIDIA Nsight Systems Stream"


def is_own_export(path: Path) -> bool:
    try:
        head = head_of(path) if path.is_file() else b""
    except OSError:
        return False
    return head[_APPLICATION_ID_AT:].startswith(APPLICATION_ID)


def _is_report(head: bytes, path: Path) -> bool:
    return head.startswith(_REPORT_MAGIC) or _may_be_old(head, path, ".qdrep")


def _is_stream(head: bytes, path: Path) -> bool:
    return _STREAM_MAGIC in head[:64] or _may_be_old(head, path, ".qdstrm")


def _may_be_old(head: bytes, path: Path, suffix: str) -> bool:
    """Old versions of nsys wrote other headers; whether they are readable is for nsys to say."""
    return path.suffix == suffix and b"\0" in head and _STREAM_MAGIC not in head[:64]


def _read(form: Literal["export", "report", "stream"], path: Path, sink: "Sink") -> None:
    from ranktape.importers.nsys.convert import convert_export
    from ranktape.importers.nsys.reports import export_report

    size = path.stat().st_size
    plain = _as_plain_file(path, sink)
    if form != "export":
        plain = export_report(plain, form == "stream", sink.scratch, sink.progress)
    convert_export(plain, sink, size)


def _as_plain_file(path: Path, sink: "Sink") -> Path:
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


SQLITE_EXPORT = Format(
    name="nsys",
    description="SQLite export",
    recognises=lambda head, _: head.startswith(b"SQLite format 3\0"),
    read=functools.partial(_read, "export"),
    suffixes=(".sqlite",),
    shared_suffixes=(".sqlite3",),
    capabilities={Capability.NSYS_ANSWERS},
)
REPORT = Format(
    name="nsys",
    description="nsys report",
    recognises=_is_report,
    read=functools.partial(_read, "report"),
    suffixes=(".nsys-rep", ".qdrep"),
    export_suffix=".sqlite",
    capabilities={Capability.NSYS_ANSWERS},
)
STREAM = Format(
    name="nsys",
    description="nsys stream",
    recognises=_is_stream,
    read=functools.partial(_read, "stream"),
    suffixes=(".qdstrm",),
    capabilities={Capability.NSYS_ANSWERS},
)
