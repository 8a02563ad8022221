"""Records how a launcher's children ended, since one that is killed cannot say so itself."""

import itertools
import sys
from typing import Any, Callable

from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import replace

_MAX_RECORDED = 1024  # a tape never lets go of a fact


def record_child_ends(_torch: Any, recorder: Recorder) -> None:
    count, last = itertools.count(), None

    def record(child: Any) -> None:
        nonlocal last
        # A child that ended well has written that on its own tape. `wait` may call `poll`.
        if child.returncode and child.pid != last and next(count) < _MAX_RECORDED:
            last = child.pid
            key = "signal" if child.returncode < 0 else "status"
            recorder.fact("child", pid=child.pid, **{key: abs(child.returncode)})

    def follow(module: Any) -> None:
        # Not the private method below these, which `__del__` calls too.
        for method in {"poll", "wait"} & vars(module.Popen).keys():
            _after_end(module.Popen, method, record)

    for name in ("subprocess", "multiprocessing.popen_fork", "multiprocessing.popen_forkserver"):
        after_import(name, follow)


def _after_end(owner: Any, method: str, record: Callable[[Any], None]) -> None:
    original, is_finalizing = getattr(owner, method), sys.is_finalizing

    def watched(child: Any, *args: Any, **kwargs: Any) -> Any:
        had_ended = child.returncode is not None
        result = original(child, *args, **kwargs)
        if not had_ended and not is_finalizing():  # by then the agent's globals may be gone
            record(child)
        return result

    replace(owner, method, watched)
