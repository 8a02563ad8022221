"""Samples every Python thread's stack, from a thread that the job cannot see or signal."""

import _thread
import atexit
import ctypes
import functools
import os
import sys
import time
from typing import Any, Dict, Optional, Tuple

from .import_hooks import after_import
from .recorder import Recorder, stack_label

SLOW_HZ = 1.0

_MAX_REMEMBERED = 4096
_DEEPEST = 300
_SECONDS_TO_JUDGE_RATE = 2

_Sample = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_ulong)

_sampler: "Optional[_Sampler]" = None


def sample_stacks(library: str, rate_hz: float) -> None:
    """Starts the sampler once in a process, and again in each child of multiprocessing."""
    global _sampler
    recorder = Recorder(library)
    if _sampler is not None or not recorder.start():
        return
    _sampler = sampler = _Sampler(recorder, rate_hz or SLOW_HZ)
    # It must be hashable, and no Python code: multiprocessing drops what that would raise.
    restart = functools.partial(recorder.blocking("restart_sampler", ctypes.py_object))
    after_import("multiprocessing.util", lambda it: it.register_after_fork(sampler, restart))
    atexit.register(recorder.blocking("end_sampler"))
    if sys.hexversion >= 0x030C0000:
        _hide_from_fork(recorder)
    threading = sys.modules.get("threading")
    main = threading.main_thread().ident if threading else _thread.get_ident()
    start = recorder.function("start_sampler", None, _Sample, ctypes.c_ulong, ctypes.c_double)
    start(sampler.callback, main, sampler.period_s)


def _hide_from_fork(recorder: Recorder) -> None:
    """A fork warns of other threads, and should do so only of the job's."""
    posix, anything = sys.modules["posix"], ctypes.py_object
    types = (ctypes.c_int, anything, ctypes.c_char_p, anything, anything)
    stand_in = recorder.function("fork_without_sampler", anything, *types)
    for is_pty, name in enumerate(("fork", "forkpty")):
        original = getattr(posix, name)
        doc = f"{name}($module, /)\n--\n\n{original.__doc__}".encode()
        setattr(posix, name, stand_in(is_pty, original, doc, posix, "posix"))
        if getattr(os, name) is original:
            setattr(os, name, getattr(posix, name))


class _Sampler:
    """Takes the samples, on a native thread where no signal handler runs."""

    def __init__(self, recorder: Recorder, rate_hz: float) -> None:
        self._recorder, self._rate_hz = recorder, rate_hz
        self._labels: Dict[Tuple[Any, ...], bytes] = {}
        self._began, self._rounds, self._is_judged = time.monotonic(), 0, rate_hz <= SLOW_HZ
        self.period_s = 1 / rate_hz
        self.callback = _Sample(self._take_turn)

    def _take_turn(self, main_thread: int) -> float:
        """Returns the seconds until the next turn, or 0 for never."""
        now = time.monotonic()
        if not self._recorder.is_recording():
            self._began, self._rounds = now, 0
            return max(self.period_s, 0.1)
        try:
            self._sample(main_thread)
            self._judge_rate(now)
        except Exception as error:
            self._recorder.diagnostic("python_sampling_failed", repr(error))
            return 0
        return max(now + self.period_s - time.monotonic(), self.period_s / 10)

    def _judge_rate(self, now: float) -> None:
        self._rounds += 1
        if not self._is_judged and now > self._began + _SECONDS_TO_JUDGE_RATE:
            self._is_judged, given_hz = True, self._rounds / (now - self._began)
            if given_hz < self._rate_hz / 2:
                detail = f"about {given_hz:.0f} times a second, not {self._rate_hz:g}"
                self._recorder.diagnostic("python_sampling_slowed", detail)

    def _sample(self, main_thread: int) -> None:
        threads = getattr(sys.modules.get("threading"), "_active", {})
        frames = sys._current_frames()
        del frames[_thread.get_ident()]
        for ident, frame in frames.items():
            is_main = ident == main_thread
            tid = os.getpid() if is_main else getattr(threads.get(ident), "native_id", 0)
            self._recorder.stack(self._label_of(frame), tid or 0, 0)

    def _label_of(self, frame: Any) -> bytes:
        places: list[Any] = []
        while frame is not None and len(places) < _DEEPEST:
            code = frame.f_code
            package = frame.f_globals.get("__package__")
            if type(package) is not str or not package.startswith(__package__):  # not the agent's
                places.append(
                    (getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno)
                )
            frame = frame.f_back
        key = tuple(places)
        if key not in self._labels:
            if len(self._labels) == _MAX_REMEMBERED:
                self._labels.clear()
            frames = ["{} ({}:{})".format(*place) for place in reversed(places)]
            self._labels[key] = stack_label("python", frames)
        return self._labels[key]
