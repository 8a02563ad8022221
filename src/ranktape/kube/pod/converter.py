"""Turns dead processes' tapes into tables, a fraction of their size, where there is room to."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from ranktape.kube import layout
from ranktape.kube.pod.disk_quota import DiskQuota, is_short_of_memory
from ranktape.record.forked_call import Background
from ranktape.runformat.files import is_held
from ranktape.runformat.part import END_FILE, Part, list_parts
from ranktape.runformat.tape_format import TAPE_SUFFIX
from ranktape.util.progress import Progress

_PERIOD_S = 5
_WORTH_A_SEGMENT = 8 << 20
# Stays if a conversion dies, as when it passes the memory limit, so that it is not tried for ever.
_BEGUN = layout.OWN / "converting"


class Converter:
    def __init__(self, quota: DiskQuota) -> None:
        self._quota = quota
        self._work: Background | None = None
        self._tried: set[Path] = set()
        self._due = 0.0

    def tick(self, growth_bytes: int) -> None:
        if self._work and not self._work.is_done():
            if is_short_of_memory() or self._quota.is_full():
                self.call_off()
        elif time.monotonic() > self._due and not _BEGUN.exists():
            self._due = time.monotonic() + _PERIOD_S
            for part in list_parts(layout.RUN) if layout.RUN.exists() else ():
                dead = dict(tapes_of(part, alive=False))
                size = sum(dead.values())
                is_due = size > _WORTH_A_SEGMENT or (part.path / END_FILE).exists()
                if (
                    is_due
                    and dead.keys() - self._tried
                    and self._quota.can_convert(size, growth_bytes)
                ):
                    self._tried |= dead.keys()
                    self._work = Background(lambda: _convert(part.path))  # noqa: B023
                    return

    def call_off(self) -> None:
        if self._work and not self._work.is_done():
            self._work.signal(signal.SIGKILL)
            self._work.wait(1)
            for draft in (*layout.RUN.glob("parts/*/tables/.*"), *layout.OWN.glob("convert-*")):
                shutil.rmtree(draft, ignore_errors=True)


def tapes_of(part: Part, alive: bool) -> Iterator[tuple[Path, int]]:
    for tape in part.path.glob(f"tapes/*{TAPE_SUFFIX}"):
        with contextlib.suppress(OSError):
            if is_held(tape) == alive:
                yield tape, tape.stat().st_size


def _convert(part: Path) -> None:
    _BEGUN.touch()
    os.nice(10)
    from ranktape.importers.part import load_part

    with TemporaryDirectory(prefix="convert-", dir=layout.OWN) as scratch:
        load_part(Part(part), Path(scratch), Progress(), live=False)
    _BEGUN.unlink()
