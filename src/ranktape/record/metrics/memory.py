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
_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_SHARE = 0.005  # of a core, at one sample a second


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
    copies that. Only the page tables tell, and those take long to read. So they are read seldom,
    and the change of the resident memory is added in between.
    """

    def __init__(self, period_s: float) -> None:
        self._share, self._due_s = _SHARE / period_s, 0.0
        self._shared_bytes: dict[int, float] = {}  # by worker: what is resident and not its own

    def read(self, pids: list[int]) -> dict[int, float]:
        """By the parent's pid."""
        began_s, is_due = time.thread_time(), time.monotonic() >= self._due_s
        earlier, self._shared_bytes = self._shared_bytes, {}
        totals = defaultdict[int, float](float)
        for pid in pids[1:]:
            with contextlib.suppress(OSError, ValueError, LookupError):
                fields = stat_fields(pid)
                is_fork = int(fields[6]) & _FORKED_WITHOUT_EXEC
                if not is_fork and Path(f"/proc/{pid}/comm").read_bytes() != _WORKERS_NAME:
                    continue
                _, resident, in_files, *_ = map(int, Path(f"/proc/{pid}/statm").read_text().split())
                anonymous = (resident - in_files) * _PAGE_BYTES
                shared = earlier.get(pid, anonymous if is_fork else 0)
                if is_due:
                    kib = read_pairs(Path(f"/proc/{pid}/smaps_rollup"), skip=1)["Private_Dirty"]
                    shared = anonymous - 1024 * kib
                self._shared_bytes[pid] = shared
                totals[int(fields[1])] += max(anonymous - shared, 0)
        if is_due and totals:
            self._due_s = time.monotonic() + (time.thread_time() - began_s) / self._share
        return {pid: total for pid, total in totals.items() if pid in pids}
