"""The ways in which processes that share a run tell each other things."""

import contextlib
import errno
import json
import os
import secrets
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

if sys.platform != "win32":
    import fcntl

_FLOCK = struct.Struct("hhqqi4x")


def write_json(path: Path, content: Any, mode: int = 0o666) -> None:
    """Readers see the whole file or none."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w") as file:
            file.write(json.dumps(content))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def hold_as_alive(path: Path) -> int:
    """Locks a new file until this process ends. Its children do not inherit the lock."""
    draft = path.with_name("." + path.name)
    fd = os.open(draft, os.O_WRONLY | os.O_CREAT, 0o666)
    fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    draft.rename(path)
    return fd


def is_held(path: Path) -> bool:
    """Whether a live process holds the file's lock. Unlike a pid, this works across containers."""
    if sys.platform != "linux":
        path.stat()
        return False
    with path.open("rb") as file:
        try:
            answer = fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_RDLCK, 0, 0, 0, 0))
        except OSError as error:
            if error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL):
                return False  # no locks here, so no tape was mapped here either
            raise
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


@contextlib.contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Waits for whoever else has this file, where the system has locks."""
    with path.open("ab") as file:
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
        yield
