"""Records the exception that ends a process: its type and its frames. A message may be secret."""

import atexit
import os
import re
import sys
from typing import Any, Optional

from ..recorder import Recorder
from ..stacks import frame_text, place_of, stack_label

# What PyTorch, CUDA's libraries and NCCL say when they get no memory.
_SHORTAGES = {
    "/dev/shm": r"(</torch_|shared memory).*No space left on device|shared memory segment /dev/shm",
    "GPU": r"(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC_FAILED|Cuda failure.*out of memory",
    "host": r"DefaultCPUAllocator: |Cannot allocate memory",
}


def _shortage(error: Any) -> Optional[str]:
    if isinstance(error, MemoryError):
        return "host"
    text = "\n".join(part for part in getattr(error, "args", ()) if type(part) is str)
    return next((what for what, signs in _SHORTAGES.items() if re.search(signs, text)), None)


def record_exception(recorder: Recorder, error: BaseException, entry: Any) -> None:
    """`entry` is its traceback."""
    frames = []
    while entry is not None:
        place = place_of(entry.tb_frame, entry.tb_lineno)
        if place:
            frames.append(frame_text(place))
        entry = entry.tb_next
    if frames:
        recorder.stack(stack_label("exception", [*frames, type(error).__name__]), os.getpid(), 0)
        shortage = _shortage(error)
        if shortage:
            recorder.stack(stack_label("out_of_memory", [*frames, shortage]), os.getpid(), 0)


def record_uncaught_exception(_framework: Any, recorder: Recorder) -> None:
    """Python keeps it in `sys`, so the job's `excepthook` stays its own."""
    atexit.unregister(_record_last)  # a job may import several frameworks
    atexit.register(_record_last, recorder)


def _record_last(recorder: Recorder) -> None:
    error = getattr(sys, "last_value", None)
    if error is not None:
        record_exception(recorder, error, getattr(sys, "last_traceback", None))
