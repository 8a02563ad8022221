"""Reads the process's memory at the end of some steps, and of each phase in a few of those."""

import ctypes
import os
import threading
import time
from typing import Any, Callable, Dict, Optional

from .recorder import Recorder, label
from .wrapping import Guard

# A short trial needs every step. After so many, readings take only a share of the time.
_FIRST_READINGS = 32
_SHARE, _MONITORED_SHARE = 0.001, 0.0002
_LONGEST_PAUSE_S = 5  # the thread may have lost its core during a reading
_BY_PHASE = 8  # after one reading in so many, the next step is read by phase
_MAX_PHASES = 32  # in a step; with more, it accumulates gradients or evaluates

Counters = Dict[str, float]


class MemoryUse:
    def __init__(self, recorder: Recorder) -> None:
        text, double = ctypes.c_char_p, ctypes.c_double
        self._sample = recorder.function("sample", None, text, double)
        self._read_host = recorder.function("read_memory", None, ctypes.POINTER(double), double)
        self._host = (double * 2)()
        self._guard = Guard(recorder, "pytorch_hook_failed", "of the GPU")
        self._share = _MONITORED_SHARE if recorder.is_monitored else _SHARE
        self._labels: Dict[Any, bytes] = {}
        self._readings = self._phases = 0
        self._loop, self._outer = (0, 0), "other"
        self._due_s = self._spent_s = 0.0
        self.device: Optional[int] = None
        self.read_gpu: Callable[[int], Counters] = lambda _: {}
        self.phase = ""  # the one that is under way, in a step that is read by phase

    def enter(self, phase: str) -> None:
        """Only while `phase` is set, which callers test first, since that is cheaper."""
        if phase != self.phase and self._loop == (os.getpid(), threading.get_ident()):
            # An update may run a closure, which is the job's own code.
            is_in_closure = self.phase == "optimizer" and phase != "other"
            self._read("other" if is_in_closure else self.phase)
            self._phases += 1
            self._outer = phase if phase in ("optimizer", "other") else self._outer
            self.phase = phase if self._phases < _MAX_PHASES else ""

    def leave(self) -> None:
        self.enter(self._outer)

    def end_step(self) -> None:
        now_s = time.monotonic()
        if now_s < self._due_s and not self.phase:
            return
        self._loop = os.getpid(), threading.get_ident()  # a loader's worker has no phases
        if self.phase:
            self._read(self.phase, "step")
        else:
            self._read("step")
        self._readings, self._outer = self._readings + 1, "other"
        is_early = self._readings < _FIRST_READINGS
        self.phase, self._phases = "other" * (is_early or self._readings % _BY_PHASE == 0), 0
        if not (is_early or self.phase):
            self._due_s = now_s + min(self._spent_s / self._share, _LONGEST_PAUSE_S)
        if is_early or not self.phase:
            self._spent_s = 0

    def _read(self, *phases: str) -> None:
        began_s, gpu = time.monotonic(), None
        if self.device is not None:
            gpu = self._guard.call("reading the memory", self.read_gpu, (self.device,))
        self._read_host(self._host, gpu["PyTorch Allocated"] if gpu else 0)
        for phase in phases:
            if self._host[0]:
                self.write(
                    {"Anonymous Memory": self._host[0], "Shared Memory": self._host[1]}, phase
                )
            self.write(gpu or {}, phase, self.device)
        self._spent_s += time.monotonic() - began_s

    def write(self, counters: Counters, phase: str, device: Optional[int] = None) -> None:
        for name, value in counters.items():
            key = name, phase, device
            if key not in self._labels:
                domain = "" if device is None else str(device)
                self._labels[key] = label("metric", name, domain=domain, detail="B", mode=phase)
            self._sample(self._labels[key], value)


_use: Optional[MemoryUse] = None


def memory_use(recorder: Recorder) -> MemoryUse:
    """The process's one reader, which all adapters share."""
    global _use
    if _use is None:
        _use = MemoryUse(recorder)
    return _use
