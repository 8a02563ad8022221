"""Finds a part's tapes, in its folder and in its spool."""

import contextlib
import errno
import os
from dataclasses import dataclass
from pathlib import Path

from ranktape.runformat.files import is_held
from ranktape.runformat.part import Part
from ranktape.runformat.tape_format import COPY_SUFFIX, TAPE_SUFFIX


@dataclass(frozen=True)
class TapeFile:
    path: Path
    size: int
    mtime_ns: int
    alive: bool
    stopped_at_ns: int = 0  # by `ranktape stop`
    wanted_from_ns: int = 0

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def partial_copy(self) -> bool:
        return self.path.suffix == COPY_SUFFIX


def find_tapes(part: Part) -> tuple[list[TapeFile], list[str]]:
    """Returns each tape from the best place that has it, and why any cannot be read."""
    while True:
        # A tape moves from the spool to the folder, so the spool is listed first.
        paths = _list(part.spool, TAPE_SUFFIX) if part.spool else {}
        in_folder = part.path / "tapes"
        paths = _list(in_folder, COPY_SUFFIX) | paths | _list(in_folder, TAPE_SUFFIX)
        tapes, unreadable = [], []
        try:
            for path in paths.values():
                try:
                    tapes.append(_look_at(path, part))
                except FileNotFoundError:
                    raise
                except OSError as error:
                    unreadable.append(f"{path} ({error.strerror})")
        except FileNotFoundError:
            continue  # moved or converted meanwhile
        return tapes, unreadable


def _list(folder: Path, suffix: str) -> dict[str, Path]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        names = [e.name for e in entries if e.is_file() and not e.name.startswith(".")]
        return {n.removesuffix(suffix): folder / n for n in sorted(names) if n.endswith(suffix)}
    return {}


def _look_at(path: Path, part: Part) -> TapeFile:
    # Liveness first: once the writer is known to be dead, the size is final.
    alive = is_held(path) or (path.suffix == COPY_SUFFIX and part.copier_is_alive)
    status = path.stat()
    end = part.end
    stopped_ns = end.end_ns if end and end.job_goes_on else 0
    wanted_ns = end.end_ns - end.keep_ns if end and end.keep_ns else 0
    return TapeFile(path, status.st_size, status.st_mtime_ns, alive, stopped_ns, wanted_ns)


class TapeVanished(Exception):
    """Another reader, or the copier, moved a tape after it was listed."""


def stop_diagnostic(error_number: int) -> tuple[str, str]:
    """The code and the cause of the diagnostic for a tape that could not be written."""
    is_full = error_number in (errno.ENOSPC, errno.EDQUOT)
    return "disk_full" if is_full else "recording_stopped", os.strerror(error_number & 0xFFFF)
