"""Records how a launcher's children ended, since one that is killed cannot say so itself."""

import functools
import itertools
from typing import Any, Callable

from .recorder import Recorder
from .startup import after_import

_MOST_RECORDED = 1024  # a tape never lets go of a fact


def record_child_ends(_torch: Any, recorder: Recorder) -> None:
    count = itertools.count()

    def record(child: Any) -> None:
        # A child that ended well has written that on its own tape.
        if child.returncode and next(count) < _MOST_RECORDED:
            key = "signal" if child.returncode < 0 else "status"
            recorder.fact("child", pid=child.pid, **{key: abs(child.returncode)})

    after_import("subprocess", lambda it: _after_end(it.Popen, "_handle_exitstatus", record))
    for module in ("multiprocessing.popen_fork", "multiprocessing.popen_forkserver"):
        after_import(module, lambda it: _after_end(it.Popen, "poll", record))


def _after_end(owner: Any, method: str, record: Callable[[Any], None]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def watched(child: Any, *args: Any, **kwargs: Any) -> Any:
        had_ended = getattr(child, "returncode", None) is not None
        result = original(child, *args, **kwargs)
        # Popen.__del__ may get here while the interpreter is taken apart, when globals are gone.
        try:
            if not had_ended:
                record(child)
        except Exception:
            pass
        return result

    setattr(owner, method, watched)
