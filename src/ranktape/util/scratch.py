"""Folders for work in progress. One whose process was killed is removed when the next is made.

A folder is in use while its maker holds a lock on it. A folder's lock is not seen by other hosts
or through other mounts, so its name says where it was made.
"""

import contextlib
import functools
import os
import re
import secrets
import shutil
import socket
import sys
import tempfile
import time
import weakref
import zlib
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_TEMPORARY_PREFIX = "ranktape-scratch."
_ENDING = r"[0-9a-f]{8}\.[0-9a-f]{12}"  # where it was made, and a random token
_DRAFT_LIFETIME_S = 3600


class Scratch:
    """Lasts until it is cleaned up, renamed or collected."""

    def __init__(self, parent: Path, prefix: str, mode: int = 0o700) -> None:
        while True:
            self.path = parent / f"{prefix}{_place(parent)}.{secrets.token_hex(6)}"
            self.path.mkdir(mode)
            # Until it is locked, another process may take it for abandoned.
            with contextlib.ExitStack() as lock, contextlib.suppress(FileNotFoundError):
                lock.enter_context(_locked(self.path, wait=True))
                self.path.stat()
                self._remove = weakref.finalize(
                    self, _remove, self.path, lock.pop_all(), os.getpid()
                )
                return

    @property
    def name(self) -> str:
        return str(self.path)

    def cleanup(self) -> None:
        self._remove()

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.cleanup()


def temporary_folder() -> Scratch:
    """Private, in TMPDIR. It may lie unused for days, so its age never counts against it."""
    parent = Path(tempfile.gettempdir())
    remove_abandoned(parent, _TEMPORARY_PREFIX, lifetime_s=None)
    return Scratch(parent, _TEMPORARY_PREFIX)


def draft_folder(parent: Path, prefix: str, mode: int = 0o700) -> Scratch:
    """For what is to be renamed into its place, on the same file system.

    A folder that is itself renamed needs the `mode` that it is to keep.
    """
    remove_abandoned(parent, prefix)
    return Scratch(parent, prefix, mode)


def remove_abandoned(parent: Path, prefix: str, lifetime_s: int | None = _DRAFT_LIFETIME_S) -> None:
    """Those made elsewhere go only when nothing has been written in them for `lifetime_s`."""
    with contextlib.suppress(OSError):
        made_here = f"{prefix}{_place(parent)}."
        for name in filter(re.compile(re.escape(prefix) + _ENDING).fullmatch, os.listdir(parent)):
            folder = parent / name
            with contextlib.suppress(OSError), _locked(folder, wait=False) as is_locked:
                if (is_locked and name.startswith(made_here)) or _is_older(folder, lifetime_s):
                    shutil.rmtree(folder)


def _is_older(folder: Path, lifetime_s: int | None) -> bool:
    touched = (path.stat().st_mtime for path in (folder, *folder.rglob("*")))
    return lifetime_s is not None and time.time() - max(touched) > lifetime_s


def _remove(folder: Path, lock: contextlib.ExitStack, maker: int) -> None:
    with lock:
        if os.getpid() == maker:  # a forked child must leave it to its parent
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[bool]:
    """False where there are no locks. Raises BlockingIOError if another has it."""
    if sys.platform == "win32":
        yield False
        return
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield _lock(fd, wait)
    finally:
        os.close(fd)


def _lock(fd: int, wait: bool) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError:
        return False
    return True


def _place(parent: Path) -> str:
    return f"{zlib.crc32(f'{_kernel()} {parent.stat().st_dev}'.encode(errors='replace')):08x}"


@functools.cache
def _kernel() -> str:
    """Containers on one host share its locks, whatever their names."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return socket.gethostname()
