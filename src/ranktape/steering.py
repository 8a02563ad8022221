"""`ranktape.start`, `stop` and `range`, for use inside a job. With no profiler they do nothing."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _attached_recorder() -> Any:
    path = os.environ.get("RANKTAPE_RECORDER")
    if path and (os.environ.get("RANKTAPE_OUTPUT") or os.environ.get("RANKTAPE_CONTROL")):
        import ctypes

        with contextlib.suppress(OSError):
            return ctypes.PyDLL(path)
    return None


_recorder = _attached_recorder()


def start() -> None:
    """Opens a window, under `--capture-range cudaProfilerApi` or `--start-later true`."""
    if _recorder:
        _recorder.ranktape_begin_window()


def stop() -> None:
    """Ends this process's window. The job goes on."""
    if _recorder:
        _recorder.ranktape_end_window()


class Range:
    """An NVTX range, as `with ranktape.range("load"):` or as a function's decorator."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        if _recorder:
            text = str(self._name).replace("\0", "\\x00").encode(errors="backslashreplace")
            _recorder.ranktape_push_range(text)

    def __exit__(self, *_: object) -> None:
        if _recorder:
            _recorder.ranktape_pop_range()

    def __call__(self, function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
        if not _recorder:
            return function

        @functools.wraps(function)
        def in_range(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
            with self:
                return function(*args, **kwargs)

        return in_range
