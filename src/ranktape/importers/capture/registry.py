"""The formats of captures, and which of them a file has."""

import pkgutil
import re
from collections.abc import Iterable
from pathlib import Path

from ranktape.importers.capture import foreign
from ranktape.importers.capture.files import Unreadable, head_of, is_compressed
from ranktape.importers.capture.format import Format

# A line for each format. The first that recognises a file reads it, and where one recording is
# given in several forms, the first is preferred.
_REGISTERED = (
    "ranktape.importers.nsys.formats:SQLITE_EXPORT",
    "ranktape.importers.nsys.formats:REPORT",
    "ranktape.importers.nsys.formats:STREAM",
    "ranktape.importers.kineto.format:TRACE",
    "ranktape.importers.xplane.format:XPLANE",
    "ranktape.importers.snapshots.format:SNAPSHOT",
    "ranktape.importers.dumps.format:DUMP",
)
FORMATS: list[Format] = list(map(pkgutil.resolve_name, _REGISTERED))

COMPRESSED_SUFFIX = re.compile(r"\.(gz|zstd?)$", re.IGNORECASE)


class ForeignFormat(Unreadable):
    """The file is of a format that ranktape knows and does not read."""


def has_suffix(path: Path, suffixes: Iterable[str]) -> bool:
    """Compares the name in any case, and less any suffix of compression."""
    return COMPRESSED_SUFFIX.sub("", path.name).lower().endswith(tuple(map(str.lower, suffixes)))


def known_formats() -> str:
    *others, last = (format_.description for format_ in FORMATS)
    return f"{', '.join(others)} or {last}"


def identify_format(path: Path) -> Format:
    if not path.is_file():
        raise Unreadable("is not a regular file. Save it as one first")
    head = head_of(path)
    if not head and is_compressed(path):
        raise Unreadable("is compressed, and empty or damaged from its start. Copy it again")
    if other := foreign.by_content(head):
        raise ForeignFormat(other.refusal)
    for format_ in FORMATS:
        if format_.recognises(head, path):
            return format_
    if head and (other := foreign.by_name(path)):
        raise ForeignFormat(other.refusal)
    raise Unreadable(_what_it_is(head))


def _what_it_is(head: bytes) -> str:
    if not head.strip():
        return "is empty. If its profiler is still writing it, wait; if it is a copy, copy it again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the file itself with `git lfs pull`"
    if head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar":
        return "is an archive. Unpack it, and give the folder"
    return f"is no trace that ranktape reads. Give a NAME.ranktape folder, or any {known_formats()}"
