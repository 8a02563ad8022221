"""The native recorder, as the agent calls it."""

import ctypes
import os
from typing import Any, Callable, Optional

_LONGEST_FIELD = 4096


def _encode(text: object) -> bytes:
    return str(text).replace("\0", "\\x00").encode("utf-8", "backslashreplace")


def label(
    kind: str,
    name: str,
    *,
    domain: str = "",
    detail: str = "",
    shapes: str = "",
    dtypes: str = "",
    mode: str = "",
    category: Optional[int] = None,
    arguments: str = "",
) -> bytes:
    """A label's fields in the tape's order; `mode` takes the place of a category's name."""
    fields = (kind, name, domain, detail, shapes, dtypes, category or "", mode, "", "", arguments)
    return b"\0".join(_encode(field)[:_LONGEST_FIELD] for field in fields).rstrip(b"\0") + b"\xff"


class Recorder:
    def __init__(self, path: str) -> None:
        # PyDLL keeps the GIL. Releasing it at every event would change how the job's threads run.
        self._library = ctypes.PyDLL(path)
        u64, text = ctypes.c_uint64, ctypes.c_char_p
        self.start = self.function("start", ctypes.c_int)
        self.exit = self.function("exit", None, ctypes.c_int)
        self.push_module = self.builtin("push_module")
        self.pop_module = self.builtin("pop_module")
        self.start_range = self.builtin("start_range")
        self.start_update = self.builtin("start_update")
        self.end_range = self.builtin("end_range")
        self.end_step = self.builtin("end_step")
        self.end_step_range = self.function("end_step_range", None, u64)
        self.reach_step = self.function("reach_step", u64, u64)
        self.end_range_with = self.function("end_range_with", None, u64, u64)
        self.stack = self.function("stack", None, text, ctypes.c_uint32, u64)
        self.is_recording = self.function("is_recording", ctypes.c_int)
        self.enter_collective = self.function(
            "enter_collective", u64, text, u64, u64, ctypes.c_int64
        )
        self.leave_collective = self.function("leave_collective", None, u64)
        self.awaits_range = self.function("awaits_range", ctypes.c_int)
        self.set_rank = self.function("set_rank", None, ctypes.c_int32, ctypes.c_int32)
        self.set_gpu_times = self.function("set_gpu_times", None, *[ctypes.c_float] * 3)
        self.is_monitored = "monitor" in os.environ.get("RANKTAPE_TRACE", "").split(",")
        self._fact = self.function("fact", None, text, ctypes.c_size_t)

    def function(self, name: str, result: Any, *arguments: Any) -> Any:
        """A native function. Without `arguments` ctypes checks none, and bytes are a pointer."""
        function = self._library["ranktape_" + name]
        function.restype = result
        if arguments:
            function.argtypes = arguments
        return function

    def builtin(self, name: str) -> Any:
        """One of the functions in native/python/builtins.cpp."""
        return self.function("builtin", ctypes.py_object)(name.encode())

    def blocking(self, name: str, *arguments: Any) -> Any:
        """A function that may wait for the GPU, and so lets the job's other threads run."""
        return ctypes.CFUNCTYPE(None, *arguments)(("ranktape_" + name, self._library))

    def gate(self) -> Any:
        """A shared counter whose `value` is odd while a window is open; cheaper than a call."""
        return ctypes.c_uint32.from_address(self.function("gate", ctypes.c_void_p)())

    def coarse(self) -> Any:
        """Likewise, a flag whose `value` is set while `monitor` wants only a step's phases."""
        return ctypes.c_uint32.from_address(self.function("coarse", ctypes.c_void_p)())

    def timed(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        """Under `monitor`, the hook's time counts towards the overhead that the report states."""
        return self.builtin("timed")(hook) if self.is_monitored else hook

    def fact(self, subject: str, **values: object) -> None:
        fields = [subject] + [f"{key}={value}" for key, value in values.items()]
        data = b"\0".join(map(_encode, fields))
        self._fact(data, len(data))

    def diagnostic(self, code: str, detail: object) -> None:
        self.fact("diagnostic", code=code, detail=str(detail)[:300])
