"""Records the exception that ends a process: its type and its frames. A message may be secret."""

import atexit
import os
import re
import sys
from typing import Any, Optional

from ...recorder import Recorder
from ...stacks import frame_text, place_of, stack_label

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


def record_uncaught_exception(_torch: Any, recorder: Recorder) -> None:
    """Python keeps it in `sys`, so the job's `excepthook` stays its own."""

    def record() -> None:
        entry, frames = getattr(sys, "last_traceback", None), []
        while entry is not None:
            place = place_of(entry.tb_frame, entry.tb_lineno)
            if place:
                frames.append(frame_text(place))
            entry = entry.tb_next
        raised = getattr(sys, "last_type", None)
        if frames and raised:
            recorder.stack(stack_label("exception", [*frames, raised.__name__]), os.getpid(), 0)
            shortage = _shortage(getattr(sys, "last_value", None))
            if shortage:
                recorder.stack(stack_label("out_of_memory", [*frames, shortage]), os.getpid(), 0)

    atexit.register(record)
