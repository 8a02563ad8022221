"""The kernel's perf events for one thread: its stacks while it runs, and its context switches."""

import ctypes
import mmap
import os
import platform
import struct
import time
from collections.abc import Iterator

_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _CPU_CLOCK, _DUMMY = 1, 0, 9  # virtual machines have no hardware counters
_TIME, _CALLCHAIN, _CPU = 1 << 2, 1 << 5, 1 << 7
# exclude_kernel, exclude_hv, exclude_callchain_kernel, use_clockid: what any user may have.
_FLAGS = 1 << 5 | 1 << 6 | 1 << 21 | 1 << 25
_WITH_SWITCHES = 1 << 18 | 1 << 26  # sample_id_all, context_switch
_CLOSE_ON_EXEC = 8
_ATTRIBUTES = struct.Struct("=IIQQQQQ44xi")
_RECORD = struct.Struct("=IHH")
_LOST, _SAMPLE, _SWITCH = 2, 9, 14
_IS_OUT, _IS_PREEMPTED = 1 << 13, 1 << 14  # the second from Linux 4.17
_HEAD_AT, _TAIL_AT = 1024, 1032
_DATA_BYTES = max(32 << 10, mmap.PAGESIZE)
_CONTEXT_MARKS = 2**64 - 4096

_libc = ctypes.CDLL(None, use_errno=True)


class Ring:
    """The buffer into which the kernel writes one event's records."""

    def __init__(self, tid: int, event: int, period: int, fields: int, flags: int = 0) -> None:
        """Raises OSError where the kernel does not permit it."""
        attributes = _ATTRIBUTES.pack(
            _SOFTWARE,
            _ATTRIBUTES.size,
            event,
            period,
            fields,
            0,
            _FLAGS | flags,
            time.CLOCK_MONOTONIC,
        )
        number = _SYSTEM_CALLS.get(platform.machine(), -1)
        fd = _libc.syscall(number, attributes, tid, -1, -1, ctypes.c_ulong(_CLOSE_ON_EXEC))
        if fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        try:
            self._ring = mmap.mmap(fd, mmap.PAGESIZE + _DATA_BYTES)
        finally:
            os.close(fd)
        self._tail = 0
        self.lost = 0
        self.follows_gap = True  # for the reader to clear

    def take(self, wanted: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The flags and the words of each new record of that kind."""
        [head] = struct.unpack_from("=Q", self._ring, _HEAD_AT)
        if head == self._tail:
            return
        start = self._tail % _DATA_BYTES
        ring = self._ring[mmap.PAGESIZE :]
        data = (ring[start:] + ring[:start])[: head - self._tail]
        self._tail = head
        struct.pack_into("=Q", self._ring, _TAIL_AT, head)
        at = 0
        while at + _RECORD.size <= len(data):
            kind, flags, size = _RECORD.unpack_from(data, at)
            words = struct.unpack_from(f"={max(size // 8 - 1, 0)}Q", data, at + _RECORD.size)
            if kind == wanted:
                yield flags, words
            elif kind == _LOST:
                self.lost += words[1]
                self.follows_gap = True
            at += size or len(data)

    def close(self) -> None:
        self._ring.close()


def open_stacks(tid: int, rate_hz: float) -> Ring:
    return Ring(tid, _CPU_CLOCK, int(1e9 / rate_hz), _TIME | _CALLCHAIN)


def take_stacks(ring: Ring) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each new sample's time on the monotonic clock, and its addresses, innermost first."""
    for _, words in ring.take(_SAMPLE):
        yield words[0], tuple(word for word in words[2:] if 0 < word < _CONTEXT_MARKS)


def open_switches(tid: int) -> Ring:
    return Ring(tid, _DUMMY, 0, _TIME | _CPU, _WITH_SWITCHES)


def take_switches(ring: Ring) -> Iterator[tuple[int, int, str]]:
    """Each new switch's time on the monotonic clock, its core, and the thread's state after it."""
    for flags, (time_ns, core) in ring.take(_SWITCH):
        if ring.follows_gap:
            ring.follows_gap = False
            yield time_ns - 1000, core & 0xFFFFFFFF, "unknown"
        state = "preempted" if flags & _IS_PREEMPTED else "blocked"
        yield time_ns, core & 0xFFFFFFFF, state if flags & _IS_OUT else "running"
