"""The user's cache: where it is, who may read it, and which of its entries are in use."""

import contextlib
import os
import sys
import time
from pathlib import Path

from ranktape.runformat.files import write_json
from ranktape.util.limits import read_json
from ranktape.util.scratch import Scratch, remove_abandoned

_LEASE_PREFIX = ".lease-"
_LEASE_FILE = "entries.json"
_LEASE_LIFETIME_S = 7 * 86_400  # of another host's, whose lock cannot be seen


def cache_folder() -> Path:
    """Where users share XDG_CACHE_HOME, all but the first get a folder with their id."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ranktape")
    if sys.platform == "win32":
        return folder
    with contextlib.suppress(OSError):
        if folder.stat().st_uid != os.geteuid():
            folder = folder.with_name(f"ranktape-{os.geteuid()}")
        if folder.stat().st_mode & 0o077:  # as 0.1.0 left it; others could read the traces
            make_private(folder)
    return folder


def make_private(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.chmod(0o700)
        if folder.stat().st_mode & 0o077:  # the file system has no modes
            return
        for path in folder.rglob("*"):
            if not path.is_symlink():
                path.chmod(0o700 if path.is_dir() else 0o600)


def is_in_cache(path: Path) -> bool:
    return path.absolute().is_relative_to(cache_folder().absolute())


def make_private_folder(folder: Path) -> Path:
    """Unlike `mkdir(parents=True)`, it keeps the missing parents private too."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    return folder


def entry_of(path: Path) -> Path | None:
    """The entry, `KIND/NAME` in the cache, that holds this file."""
    cache = cache_folder().absolute()
    with contextlib.suppress(ValueError):
        return Path(cache, *path.absolute().relative_to(cache).parts[:2])
    return None


class Lease:
    """Keeps entries from being evicted, since queries open their files again and again.

    Until it names them, it covers every entry that is touched after it began.
    """

    def __init__(self) -> None:
        self._folder: Scratch | None = None
        with contextlib.suppress(OSError):
            self._folder = Scratch(make_private_folder(cache_folder()), _LEASE_PREFIX)

    def cover(self, entries: set[Path]) -> None:
        for entry in entries:
            mark_used(entry)
        if self._folder:
            with contextlib.suppress(OSError):
                write_json(self._folder.path / _LEASE_FILE, [entry.name for entry in entries])

    def release(self) -> None:
        if self._folder:
            self._folder.cleanup()


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def leased() -> tuple[set[str], float]:
    """The names of the entries in use, and the time since which any touched entry may be."""
    cache = cache_folder()
    remove_abandoned(cache, _LEASE_PREFIX, _LEASE_LIFETIME_S)
    names: set[str] = set()
    since_s = time.time()
    for lease in cache.glob(f"{_LEASE_PREFIX}*"):
        try:
            names.update(read_json(lease / _LEASE_FILE))
        except (OSError, ValueError, TypeError):
            with contextlib.suppress(OSError):
                since_s = min(since_s, lease.stat().st_mtime)
    return names, since_s
