"""Lends CUPTI, which serves one profiler at a time, to a torch.profiler that the job starts."""

import functools
from typing import Any

from .recorder import Recorder


def share_cupti(torch: Any, recorder: Recorder) -> None:
    module = torch.autograd.profiler
    if not hasattr(module, "_prepare_profiler"):
        return  # before 1.9, or built without Kineto
    prepare, disable = module._prepare_profiler, module._disable_profiler
    lend, reclaim = recorder.function("lend_cupti", None), recorder.function("reclaim_cupti", None)
    is_lent = False

    def give_back() -> None:
        nonlocal is_lent
        if is_lent:
            is_lent = False
            reclaim()

    @functools.wraps(prepare)
    def _prepare_profiler(config: Any, activities: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal is_lent
        if not is_lent and any(getattr(it, "name", "") == "CUDA" for it in activities):
            is_lent = True
            lend()
        try:
            return prepare(config, activities, *args, **kwargs)
        except BaseException:
            give_back()
            raise

    @functools.wraps(disable)
    def _disable_profiler(*args: Any, **kwargs: Any) -> Any:
        try:
            return disable(*args, **kwargs)
        finally:
            give_back()

    module._prepare_profiler, module._disable_profiler = _prepare_profiler, _disable_profiler
