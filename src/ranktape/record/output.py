"""Chooses and creates the output before the job starts, or refuses it."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ranktape.runformat.identity import Identity, same_job
from ranktape.runformat.naming import OutputPattern, is_url
from ranktape.runformat.part import Part, list_parts
from ranktape.util.errors import RanktapeError

# Enough for a few processes' first chunks. With less, nothing could be recorded.
_MIN_FREE_BYTES = 16 << 10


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
        if probe.write(bytes(_MIN_FREE_BYTES)) != _MIN_FREE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def create_run(pattern: OutputPattern, identity: Identity) -> Path:
    if is_url(pattern.expanded()):
        raise RanktapeError(
            "-o takes a URL only on Kubernetes. Record into a folder, and give the URL to "
            "`ranktape copy`, during the job or after it."
        )
    run = pattern.choose(lambda folder: _claim(folder, identity))
    with refusing(run):
        (run / "parts").mkdir(parents=True, exist_ok=True)
        prove_writable(run / "parts")
    return run


def _claim(run: Path, identity: Identity) -> bool:
    """Whether %n may stop here. The supervisors of one job must all stop at the same number."""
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
    except FileNotFoundError:  # another rank has just made it, and may add `parts` at any moment
        return run.is_dir() and set(os.listdir(run)) <= {"parts"}
    except OSError:
        return False
    return all(_is_of_another_rank(part, identity) for part in parts)


def _is_of_another_rank(part: Part, identity: Identity) -> bool:
    # Looked at first, since a supervisor writes its facts before its job writes anything.
    has_events = (part.path / "tapes").exists() or (part.path / "tables").exists()
    if part.facts is None:
        return not has_events
    other = part.facts.identity
    return (
        same_job(other.job_key, identity.job_key)
        and other.world_size == identity.world_size
        and other.rank not in (None, identity.rank)
    )
