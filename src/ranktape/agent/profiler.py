"""Lends CUPTI, which serves one profiler at a time, to a profiler that the job starts itself.

Otherwise that profiler would get no GPU work, or would raise, as Proton and JAX's PGLE do.
"""

import contextlib
import ctypes
import functools
import os
import tempfile
from typing import Any, Callable, Iterator, Optional, Set

from .recorder import Recorder
from .wrapping import replace

_PROTON_CUPTI_FOLDERS = ("TRITON_CUPTI_LIB_PATH", "TRITON_CUPTI_LIB_BLACKWELL_PATH")


class _Loan:
    """Lasts while any session of one profiler does."""

    def __init__(self, recorder: Recorder) -> None:
        self._lend, self._reclaim = map(recorder.blocking, ("lend_cupti", "reclaim_cupti"))
        self._sessions: Set[object] = set()

    def begin(
        self, start: Callable[[], Any], name: Callable[[Any], object] = lambda _: None
    ) -> Any:
        """`name` tells the session from what `start` returns."""
        if not self._sessions:
            self._lend()
        try:
            started = start()
            self._sessions.add(name(started))
            return started
        finally:
            if not self._sessions:
                self._reclaim()

    def end(self, stop: Callable[[], Any], session: object = None) -> Any:
        """Ends one profiler session, or with None all of them."""
        try:
            return stop()
        finally:
            was_lent = bool(self._sessions)
            self._sessions -= self._sessions if session is None else {session}
            if was_lent and not self._sessions:
                self._reclaim()


def _around(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the call, and then its positional arguments."""
    original = getattr(owner, name)

    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(functools.partial(original, *args, **kwargs), *args)

    replace(owner, name, wrapped)


def share_with_pytorch(torch: Any, recorder: Recorder) -> None:
    module = torch.autograd.profiler
    if not hasattr(module, "_prepare_profiler"):
        return  # before 1.9, or built without Kineto
    loan, was_lent = _Loan(recorder), False

    def prepare(call: Callable[[], Any], _config: Any = None, activities: Any = (), *_: Any) -> Any:
        nonlocal was_lent
        # In a CUDA build Kineto takes CUPTI whatever the activities are.
        if not torch.version.cuda and all(
            getattr(activity, "name", "") != "CUDA" for activity in activities
        ):
            return call()
        if not was_lent:
            was_lent = True
            _announce_cuda_calls(torch, recorder)
        return loan.begin(call)

    _around(module, "_prepare_profiler", prepare)
    _around(module, "_disable_profiler", lambda call, *_: loan.end(call))


def _announce_cuda_calls(torch: Any, recorder: Recorder) -> None:
    """Kineto keeps CUPTI's callbacks, and the recorder must hear of these calls as they happen."""
    before = recorder.blocking("before_cuda_call", ctypes.c_char_p)
    after = recorder.blocking("after_cuda_call", ctypes.c_char_p, ctypes.c_int)

    def announce(symbol: bytes, call: Callable[[], Any], *_: Any) -> Any:
        before(symbol)
        has_failed = True
        try:
            result, has_failed = call(), False
            return result
        finally:
            after(symbol, has_failed)

    graph, runtime = getattr(torch.cuda, "CUDAGraph", None), getattr(torch._C, "_cudart", None)
    for owner, name, symbol in (
        (graph, "capture_begin", b"cudaStreamBeginCapture"),
        (graph, "capture_end", b"cudaStreamEndCapture"),
        (runtime, "cudaProfilerStart", b"cudaProfilerStart"),
        (runtime, "cudaProfilerStop", b"cudaProfilerStop"),
    ):
        if hasattr(owner, name):
            _around(owner, name, functools.partial(announce, symbol))


@contextlib.contextmanager
def _our_cupti_for_proton(recorder: Recorder) -> Iterator[Optional[str]]:
    """Yields a folder in which Proton finds the recorder's libcupti, in place of Triton's own.

    The driver serves the first copy that used it, even after that copy has unsubscribed.
    """
    path = ctypes.create_string_buffer(4096)
    find = recorder.function("find_cupti", ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
    before = {name: os.environ.get(name) for name in _PROTON_CUPTI_FOLDERS}
    with contextlib.ExitStack() as stack:
        folder = None
        if find(path, len(path)):
            with contextlib.suppress(OSError):
                made = stack.enter_context(tempfile.TemporaryDirectory(prefix="ranktape-"))
                os.symlink(os.path.abspath(os.fsdecode(path.value)), made + "/libcupti.so")
                folder = made
                os.environ.update(dict.fromkeys(before, made))
        try:
            yield folder
        finally:
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value


def share_with_proton(module: Any, recorder: Recorder) -> None:
    """`module` is triton.profiler.profile."""
    loan, library = _Loan(recorder), module.libproton

    def start(call: "functools.partial[Any]", *arguments: Any) -> Any:
        if not {"cupti", "cupti_pcsampling"} & set(map(str, arguments[3:])):
            return call()
        with _our_cupti_for_proton(recorder) as folder:
            # Before Triton 3.6 the folder is the last argument.
            if folder and os.path.exists(f"{arguments[-1]}/libcupti.so"):
                call = functools.partial(call.func, *arguments[:-1], folder)
            return loan.begin(call, lambda session: session)

    _around(library, "start", start)
    _around(library, "finalize", lambda call, session, *_: loan.end(call, session))
    _around(library, "finalize_all", lambda call, *_: loan.end(call))


def share_with_jax(module: Any, recorder: Recorder) -> None:
    """`module` is jax._src.profiler, whose traces and PGLE both make such a session."""
    loan, base = _Loan(recorder), module._profiler.ProfilerSession

    # A subclass, since calling the native class passes over an __init__ that is set on it.
    session = type(base.__name__, (base,), {"__module__": base.__module__})
    _around(session, "__init__", lambda call, *_: loan.begin(call))
    for name in dir(base):
        if name.startswith("stop"):
            _around(session, name, lambda call, *_: loan.end(call))
    module._profiler.ProfilerSession = session


def share_with_tensorflow(module: Any, recorder: Recorder) -> None:
    """`module` is tensorflow.python.profiler.profiler_v2."""
    loan = _Loan(recorder)
    _around(module, "start", lambda call, *_: loan.begin(call))
    _around(module, "stop", lambda call, *_: loan.end(call))
