"""Chooses and creates the output before the job starts, or refuses it."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ranktape.errors import RanktapeError
from ranktape.record.identity import Identity, same_job
from ranktape.record.naming import OutputPattern
from ranktape.record.part import list_parts

# Enough for a few processes' first chunks. With less, nothing could be recorded.
_LEAST_FREE_BYTES = 16 << 10


@contextmanager
def refusing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror
        if error.errno in (errno.EEXIST, errno.ENOTDIR):
            cause = "a file is in the way of the folder"
        raise RanktapeError(
            f"cannot write {folder}: {cause}. Give -o a path that you can write to."
        ) from None


def prove_writable(folder: Path) -> None:
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        if probe.write(bytes(_LEAST_FREE_BYTES)) != _LEAST_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def create_run(pattern: OutputPattern, identity: Identity) -> Path:
    run = pattern.choose(lambda folder: _claim(folder, identity))
    with refusing(run):
        (run / "parts").mkdir(parents=True, exist_ok=True)
        prove_writable(run / "parts")
    return run


def _claim(run: Path, identity: Identity) -> bool:
    """Whether %n may stop here. The wrappers of one job must all stop at the same number."""
    try:
        run.mkdir(parents=True)
        return True
    except OSError:
        if not os.path.lexists(run):
            return True  # and is refused, with its cause, when it is made again
    if identity.rank is None or identity.is_batch_script:
        return False
    try:
        parts = list_parts(run)
    except OSError:
        return run.is_dir() and not any(run.iterdir())  # another rank has just made it
    return all(
        same_job(part.facts.identity.job_key, identity.job_key)
        and part.facts.identity.world_size == identity.world_size
        and part.facts.identity.rank not in (None, identity.rank)
        if part.facts
        else not (part.path / "tapes").exists() and not (part.path / "tables").exists()
        for part in parts
    )
