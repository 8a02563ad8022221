"""The memory that a job has beside its ranks' own: its loaders' workers, and /dev/shm."""

import contextlib
import os
import time
from collections import defaultdict
from pathlib import Path

from ranktape.record.metrics.host import Readings, read_pairs
from ranktape.record.process_tree import stat_fields

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_WORKERS_NAME = b"pt_data_worker\n"  # from PyTorch 2.5, however it was started
_SHARE = 0.01  # of a core, at one sample a second


def read_shared_memory() -> Readings:
    with contextlib.suppress(OSError):
        space = os.statvfs("/dev/shm")
        if space.f_blocks:
            used, size = space.f_blocks - space.f_bfree, space.f_blocks
            return {"/dev/shm Used": used * space.f_frsize, "/dev/shm Size": size * space.f_frsize}
    return {}


class Workers:
    """Sums up the memory that each process's workers have for themselves.

    A fork's resident memory includes all that it shares with its parent, and does not grow as it
    copies that. Only the page tables tell, and those take long to read.
    """

    def __init__(self, period_s: float) -> None:
        self._share, self._due_s = _SHARE / period_s, 0.0

    def read(self, pids: list[int]) -> dict[int, Readings]:
        """By the parent's pid. It is empty between two readings."""
        if time.monotonic() < self._due_s:
            return {}
        began_s, totals = time.process_time(), defaultdict[int, float](float)
        for pid in pids[1:]:
            with contextlib.suppress(OSError, ValueError, LookupError):
                fields = stat_fields(pid)
                is_fork = int(fields[6]) & _FORKED_WITHOUT_EXEC
                if is_fork or Path(f"/proc/{pid}/comm").read_bytes() == _WORKERS_NAME:
                    kib = read_pairs(Path(f"/proc/{pid}/smaps_rollup"), skip=1)["Private_Dirty"]
                    totals[int(fields[1])] += 1024 * kib
        self._due_s = time.monotonic() + (time.process_time() - began_s) / self._share
        return {pid: {"Worker Memory": total} for pid, total in totals.items() if pid in pids}
