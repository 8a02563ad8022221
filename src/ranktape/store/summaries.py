"""Keeps what is derived from events, so that the events are read once.

A summary is found by the version of the code and by the content of its event files. So it is never
stale: it is absent, and is then made again.
"""

import contextlib
import hashlib
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from ranktape.store.cache import cache_folder, is_in_cache, make_private_folder, mark_used
from ranktape.store.checksums import checksum_of, has_checksum
from ranktape.store.layout import TableFile
from ranktape.store.serialization import deserialize, serialize
from ranktape.util.code_version import code_version
from ranktape.util.errors import RanktapeError

Summary = TypeVar("Summary")

FOLDER = "summaries"

_PACKAGES = ("analysis", "arrays", "model", "store", "util")  # whose code makes summaries
_UNUSED_LIFETIME_S = 7 * 86_400  # until then, another version or command may be reading it


def digest(*values: object) -> str:
    """Of values whose `repr` says all about them, as those of numbers, text and bytes do."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:24]


def fallback_home(home: Path) -> Path:
    """The entry of the cache that keeps the summaries of a part that cannot be written."""
    return cache_folder() / FOLDER / digest(os.fspath(home))


class Summaries:
    """Those of one process or one job. They are kept in the first folder that can be written."""

    def __init__(self, home: Path | None, scope: str, scratch: Path, persists: bool = True) -> None:
        """`home` is the part or the cache entry that has the events."""
        name = Path(FOLDER, code_version(*_PACKAGES), scope)
        homes = [home, fallback_home(home)] if home else []
        self._readable = [*(folder / name for folder in homes), scratch / name]
        self._writable = self._readable if persists else self._readable[-1:]

    @classmethod
    def of_files(cls, files: Iterable[TableFile], scope: str, scratch: Path) -> "Summaries":
        """What is made of a running process's events is of no use later, so it is not kept."""
        files = list(files)
        homes = sorted({file.home for file in files if file.home})
        # What comes of a capture too must not be passed on with a run.
        home = next(filter(is_in_cache, homes), None) or next(iter(homes), None)
        temporary = os.path.join(scratch, "")
        is_live = any(os.fspath(file.path).startswith(temporary) for file in files)
        return cls(home, scope, scratch, persists=not is_live)

    def get(self, name: str, compute: Callable[[], Summary]) -> Summary:
        found: list[Summary] = self.load(name)
        if not found:
            found = [compute()]
            self.save(name, found[0])
        return found[0]

    def load(self, name: str) -> list[Any]:
        """A list of the summary, or an empty one if it is absent or damaged."""
        for folder in self._readable:
            with (
                contextlib.suppress(OSError, ValueError, TypeError),
                (folder / name).open("rb") as file,
            ):
                stored_name, summary = deserialize(file)
                if stored_name == name:
                    _mark_used(folder)
                    return [summary]
        return []

    def save(self, name: str, summary: object) -> None:
        """With no room anywhere, the summary is made again the next time."""
        buffers = serialize([name, summary])
        with contextlib.suppress(RanktapeError):
            self._write(lambda file: file.writelines(buffers), lambda _: name)

    def file(self, name: str, write: Callable[[BinaryIO], None]) -> Path:
        """A file for queries to read. `write` makes it if it is absent or damaged.

        Its name has its checksum, so a racing command never replaces it under an open query.
        """
        for expected in self.load(name):
            for path in (folder / f"{name}-{expected}.parquet" for folder in self._readable):
                if has_checksum(path, expected):
                    return path
        path = self._write(write, lambda staged: f"{name}-{checksum_of(staged)}.parquet")
        self.save(name, int(path.stem.rpartition("-")[2]))
        return path

    def _write(self, write: Callable[[BinaryIO], None], name_of: Callable[[Path], str]) -> Path:
        """The file appears whole, by one rename."""
        failure = None
        for folder in self._writable:
            staged = folder / f".{uuid.uuid4().hex}"
            try:
                is_private = _prepare(folder)
                with staged.open("xb") as file:
                    write(file)
                if is_private:
                    staged.chmod(0o600)
                return staged.replace(folder / name_of(staged))
            except OSError as error:
                failure = error
            finally:
                with contextlib.suppress(OSError):
                    staged.unlink(missing_ok=True)
        raise RanktapeError(f"cannot write to {folder}: {failure}. Set TMPDIR elsewhere.")


def _prepare(folder: Path) -> bool:
    """Makes `HOME/summaries/VERSION/SCOPE`, and says whether it is in the user's own cache."""
    is_private = is_in_cache(folder)
    if not folder.is_dir():
        if is_private:
            make_private_folder(folder)
        else:  # not the home itself: a part that was removed must stay so
            for level in (folder.parents[1], folder.parent, folder):
                level.mkdir(exist_ok=True)
        _remove_unused([*folder.parents[1].iterdir(), *folder.parent.glob("job-*")])
    return is_private


def _mark_used(folder: Path) -> None:
    for level in (folder, folder.parent, *([folder.parents[2]] if is_in_cache(folder) else [])):
        mark_used(level)


def _remove_unused(folders: list[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _UNUSED_LIFETIME_S:
                shutil.rmtree(folder)
