"""Samples one thread's call stacks while it runs on a CPU, through the kernel's perf events."""

import ctypes
import mmap
import os
import platform
import struct
import time
from collections.abc import Iterator

_SYSTEM_CALLS = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _CPU_CLOCK = 1, 0  # virtual machines have no hardware counters
_TIME_AND_CALLCHAIN = 1 << 2 | 1 << 5
# exclude_kernel, exclude_hv, exclude_callchain_kernel, use_clockid: what any user may have.
_FLAGS = 1 << 5 | 1 << 6 | 1 << 21 | 1 << 25
_CLOSE_ON_EXEC = 8
_ATTRIBUTES = struct.Struct("=IIQQQQQ44xi")
_RECORD = struct.Struct("=IHH")
_LOST, _SAMPLE = 2, 9
_HEAD_AT, _TAIL_AT = 1024, 1032
_DATA_BYTES = max(32 << 10, mmap.PAGESIZE)
_CONTEXT_MARKS = 2**64 - 4096

_libc = ctypes.CDLL(None, use_errno=True)


class ThreadSampler:
    def __init__(self, tid: int, rate_hz: float) -> None:
        """Raises OSError where the kernel does not permit it."""
        period_ns = int(1e9 / rate_hz)
        attributes = _ATTRIBUTES.pack(
            _SOFTWARE,
            _ATTRIBUTES.size,
            _CPU_CLOCK,
            period_ns,
            _TIME_AND_CALLCHAIN,
            0,
            _FLAGS,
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

    def take(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each new sample's time on the monotonic clock, and its addresses, innermost first."""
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
            kind, _, size = _RECORD.unpack_from(data, at)
            words = struct.unpack_from(f"={max(size // 8 - 1, 0)}Q", data, at + _RECORD.size)
            if kind == _SAMPLE:
                yield words[0], tuple(word for word in words[2:] if 0 < word < _CONTEXT_MARKS)
            elif kind == _LOST:
                self.lost += words[1]
            at += size or len(data)

    def close(self) -> None:
        self._ring.close()
