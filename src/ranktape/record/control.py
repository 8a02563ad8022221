"""The page through which a supervisor steers its job's recorders, as in native/control/page.h."""

import ctypes
import mmap
import os
import time
from ctypes import c_char, c_int64, c_uint32, c_uint64
from enum import IntEnum
from pathlib import Path

from ranktape.record.plan import LONGEST_DOMAIN, LONGEST_RANGE_NAME, Trigger
from ranktape.record.recorder import load_recorder
from ranktape.util.errors import RanktapeError

_MAGIC = int.from_bytes(b"RTCTRL01", "little")
_PATH_BYTES = 4096
_TRIGGERS = (None, "profiler_calls", "nvtx_range", "steps")


class _Change(IntEnum):
    OPEN = 2
    CLOSE = 3
    ANNOUNCE = 4


class _Page(ctypes.Structure):
    _fields_ = (
        ("magic", c_uint64),
        *((name, c_uint32) for name in ("gate", "holders")),
        ("changed_at_ns", c_int64 * 64),
        *((name, c_uint32) for name in ("arming", "trigger", "most_ranges", "ignores_ends")),
        *((name, c_uint64) for name in ("first_step", "end_step")),
        *((name, c_uint32) for name in ("ranges_begun", "most_ended")),
        ("range_name", c_char * (LONGEST_RANGE_NAME + 1)),
        ("range_domain", c_char * (LONGEST_DOMAIN + 1)),
        *((name, c_uint64) for name in ("most_bytes", "used_bytes")),
        ("keep_ns", c_int64),
        ("space_share_ppm", c_uint64),
        *((name, c_uint32) for name in ("writers", "destination")),
        *((name, c_char * _PATH_BYTES) for name in ("part", "spool")),
        *((name, c_uint64) for name in ("is_healthy", "first_detailed", "end_detailed")),
        ("detail_step", c_uint64),
        *((name, c_int64) for name in ("detail_began_ns", "detail_ended_ns")),
        ("sampled", c_uint32 * 5 * 64),
        ("progress", c_uint64),
    )


class Control:
    def __init__(self, path: Path, is_open: bool | None) -> None:
        """Maps the page. If `is_open` is None, the page exists and is left as it is."""
        self.path = path
        self._library = load_recorder()
        size = ctypes.sizeof(_Page)
        if self._library.ranktape_control_size() != size:
            raise RanktapeError("the recorder is of another version. Install ranktape again.")
        making = 0 if is_open is None else os.O_CREAT | os.O_EXCL
        with open(os.open(path, os.O_RDWR | making, 0o600), "r+b") as file:
            if making:
                file.write(bytes(size))  # so that no store into it can meet a full disk
                file.flush()
            self._mapping = mmap.mmap(file.fileno(), size)
        self.page = _Page.from_buffer(self._mapping)
        if making:
            self.page.changed_at_ns[0] = time.time_ns()
            self.page.gate, self.page.magic = is_open, _MAGIC

    @property
    def is_open(self) -> bool:
        return bool(self.page.gate & 1)

    def _change(self, how: _Change) -> None:
        self._library.ranktape_control_change(ctypes.byref(self.page), int(how))

    def open(self) -> None:
        self._change(_Change.OPEN)

    def close(self) -> None:
        """Closes the window. Nothing in the job can open one until a trigger is armed."""
        self.page.trigger = 0
        self.page.arming += 1
        self._change(_Change.CLOSE if self.is_open else _Change.ANNOUNCE)

    def arm(self, trigger: Trigger) -> None:
        page = self.page
        page.range_name, page.range_domain = map(
            os.fsencode, (trigger.range_name, trigger.range_domain)
        )
        page.most_ranges, page.ignores_ends = trigger.most_ranges, trigger.ignores_ends
        page.first_step, page.end_step = trigger.steps
        page.ranges_begun = page.most_ended = 0
        page.arming += 1
        page.trigger = _TRIGGERS.index(trigger.kind)
        # A process shows that it is in step 0 only by ending it.
        is_due = trigger.kind == "steps" and not trigger.steps[0] and not trigger.range_name
        self._change(_Change.OPEN if is_due else _Change.ANNOUNCE)

    def limit(self, most_bytes: int, keep_s: float, space_share_ppm: int = 0) -> None:
        self.page.space_share_ppm = space_share_ppm
        self.page.most_bytes, self.page.keep_ns = most_bytes, int(keep_s * 1e9)

    def count_bytes(self, added: int) -> None:
        self._library.ranktape_control_add_bytes(ctypes.byref(self.page), c_int64(added))

    def direct(self, part: Path | None, spool: Path | None) -> None:
        """Each process ends its tape, and begins another there. The window must be closed."""
        self.page.part, self.page.spool = (
            os.fsencode(path or "")[: _PATH_BYTES - 1] for path in (part, spool)
        )
        self.page.used_bytes = self.page.writers = 0
        self.page.destination += 1
        self._change(_Change.ANNOUNCE)
