"""Records the phases of a step other than forward. Steps are derived from them when read."""

import atexit
import functools
import gc
import itertools
import sys
import threading
import weakref
from typing import Any, Callable, Dict, List, Tuple

from .recorder import Recorder, label


def compiling_test(torch: Any) -> Callable[[], bool]:
    """A function that is true while torch.compile traces it, to keep hooks out of graphs."""
    for holder in (getattr(torch, "compiler", None), torch._utils):
        for name in ("is_dynamo_compiling", "is_compiling"):
            if hasattr(holder, name):
                test: Callable[[], bool] = getattr(holder, name)
                return test
    return lambda: False


def _wrap(
    torch: Any, recorder: Recorder, owner: Any, name: str, label_of: Callable[..., bytes]
) -> None:
    original = getattr(owner, name)
    is_compiling = compiling_test(torch)

    @functools.wraps(original)
    def recorded(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        range_id = recorder.start_range(label_of(args, kwargs))
        try:
            return original(*args, **kwargs)
        finally:
            recorder.end_range(range_id)

    setattr(owner, name, recorded)


def _fixed(kind: str, name: str) -> Callable[..., bytes]:
    fields = label(kind, name)
    return lambda _args, _kwargs: fields


def record_backward(torch: Any, recorder: Recorder) -> None:
    # From 2.3, backward() and grad() share one private call, and the public names stay PyTorch's.
    name = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"
    _wrap(torch, recorder, torch.autograd, name, _fixed("backward", "backward"))


def record_data_loaders(torch: Any, recorder: Recorder) -> None:
    loaders = torch.utils.data.dataloader
    _wrap(torch, recorder, loaders.DataLoader, "__iter__", _fixed("data", "DataLoader.start"))
    _wrap(
        torch, recorder, loaders._BaseDataLoaderIter, "__next__", _fixed("data", "DataLoader.next")
    )


class _Optimizers(threading.local):
    """Labels each optimizer with a number, and tracks the steps under way on a thread."""

    _labels: Dict[int, Tuple[bytes, Any]] = {}  # noqa: RUF012 (shared by all threads)
    _numbers = itertools.count()

    def __init__(self) -> None:
        self.stepping: List[Tuple[int, int]] = []

    def label_of(self, optimizer: Any) -> bytes:
        key, labels = id(optimizer), self._labels
        if key not in labels:
            name = type(optimizer).__name__ + ".step"
            try:
                reference = weakref.ref(optimizer, lambda _: labels.pop(key, None))
            except TypeError:
                reference = None
            labels[key] = label("optimizer", name, detail=str(next(self._numbers))), reference
        return labels[key][0]


def record_optimizers(torch: Any, recorder: Recorder) -> None:
    optimizers = _Optimizers()

    def label_of_method(args: Any, _kwargs: Any) -> bytes:
        return optimizers.label_of(args[0] if args else None)

    def label_of_scaled(args: Any, kwargs: Any) -> bytes:
        return optimizers.label_of(args[1] if len(args) > 1 else kwargs.get("optimizer"))

    # A step that the scaler skips never reaches the optimizer, and is a step all the same.
    scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    _wrap(torch, recorder, scaler, "step", label_of_scaled)

    base = sys.modules["torch.optim.optimizer"]
    if hasattr(base, "register_optimizer_step_pre_hook"):
        _hook_optimizers(torch, recorder, base, optimizers)
        return

    # Before 2.0 there are no hooks, but PyTorch wraps each class's step here, once.
    wrap_class = base.Optimizer._hook_for_profile

    def _hook_for_profile(self: Any) -> None:
        is_new = not getattr(type(self).step, "hooked", False)
        wrap_class(self)
        if is_new:
            _wrap(torch, recorder, type(self), "step", label_of_method)

    base.Optimizer._hook_for_profile = _hook_for_profile


def _hook_optimizers(torch: Any, recorder: Recorder, base: Any, optimizers: _Optimizers) -> None:
    is_compiling = compiling_test(torch)

    def before_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if not is_compiling():
            range_id = recorder.start_range(optimizers.label_of(optimizer))
            optimizers.stepping.append((id(optimizer), range_id))

    def after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if is_compiling():
            return
        # A step that raised never got here. Its range stays open, and it counts as no step.
        while optimizers.stepping:
            key, range_id = optimizers.stepping.pop()
            if key == id(optimizer):
                recorder.end_range(range_id)
                return

    base.register_optimizer_step_pre_hook(before_step)
    base.register_optimizer_step_post_hook(after_step)


def record_garbage_collection(_torch: Any, recorder: Recorder) -> None:
    labels = [label("gc", f"gc generation {generation}") for generation in range(3)]
    range_id = 0

    def on_collection(phase: str, info: Dict[str, int]) -> None:
        nonlocal range_id
        if phase == "start":
            range_id = recorder.start_range(labels[min(info["generation"], 2)])
        else:
            recorder.end_range(range_id)

    def stop() -> None:
        if on_collection in gc.callbacks:
            gc.callbacks.remove(on_collection)

    gc.callbacks.append(on_collection)
    atexit.register(stop)  # no code of ours runs while the interpreter is taken apart
