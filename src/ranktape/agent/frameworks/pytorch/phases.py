"""Records the phases of a step other than forward. Steps are derived from them when read."""

import ctypes
import gc
import itertools
import sys
import threading
from typing import Any, Callable, Dict, List, Set, Tuple

from ...import_hooks import after_import
from ...recorder import Recorder, label
from ...wrapping import forget_with, replace


def compiling_test(torch: Any) -> Callable[[], bool]:
    """A function that is true while torch.compile traces it, to keep hooks out of graphs."""
    for holder in (getattr(torch, "compiler", None), torch._utils):
        for name in ("is_dynamo_compiling", "is_compiling"):
            if hasattr(holder, name):
                test: Callable[[], bool] = getattr(holder, name)
                return test
    return lambda: False


def _wrap(
    torch: Any, owner: Any, name: str, begin: Callable[..., Any], end: Callable[[Any], None]
) -> None:
    original = getattr(owner, name)
    is_compiling = compiling_test(torch)

    def recorded(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        begun = begin(args, kwargs)
        try:
            return original(*args, **kwargs)
        finally:
            end(begun)

    replace(owner, name, recorded)


def _record(torch: Any, recorder: Recorder, owner: Any, method: str, kind: str, name: str) -> None:
    fields, gate = label(kind, name), recorder.gate()

    def begin(_args: Any, _kwargs: Any) -> Any:
        return gate.value & 1 and recorder.start_range(fields)

    _wrap(torch, owner, method, begin, lambda begun: begun and recorder.end_range(begun))


def record_backward(torch: Any, recorder: Recorder) -> None:
    # From 2.3, backward() and grad() share one private call, and the public names stay PyTorch's.
    name = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"
    _record(torch, recorder, torch.autograd, name, "backward", "backward")


def record_data_loaders(torch: Any, recorder: Recorder) -> None:
    loaders = torch.utils.data.dataloader
    _record(torch, recorder, loaders.DataLoader, "__iter__", "data", "DataLoader.start")
    _record(torch, recorder, loaders._BaseDataLoaderIter, "__next__", "data", "DataLoader.next")


def record_checkpoints(torch: Any, recorder: Recorder) -> None:
    def record(owner: Any, function: str, name: str) -> None:
        if hasattr(owner, function):
            _record(torch, recorder, owner, function, "checkpoint", name)

    def record_distributed(saver: Any) -> None:
        for function in ("save", "async_save", "save_state_dict"):
            record(saver, function, "torch.distributed.checkpoint." + function)

    def record_safetensors(module: Any) -> None:
        if hasattr(module, "save_file"):
            record(module, "save_file", "safetensors.save_file")
        else:  # it is importing torch just now, and will take its writer from its package next
            record(sys.modules["safetensors"], "serialize_file", "safetensors.save_file")

    record(torch, "save", "torch.save")
    after_import("torch.distributed.checkpoint.state_dict_saver", record_distributed)
    after_import("safetensors.torch", record_safetensors)


class _StepCounter:
    """Counts the steps of one optimizer, the leader, so that several that take turns count once.

    A scaler's or a wrapper's step holds the optimizer's own, and only the first end counts.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._leader = 0
        self._is_under_way = False
        self._done_without_leader: Set[int] = set()

    def begin(self, key: int) -> None:
        if not self._leader or key in self._done_without_leader:
            self._leader = key
        if key == self._leader:
            self._is_under_way = True
            self._done_without_leader.clear()

    def end(self, key: int) -> None:
        if key != self._leader:
            self._done_without_leader.add(key)
        elif self._is_under_way:
            self._is_under_way = False
            self._recorder.end_step()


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
            has_references = hasattr(optimizer, "__weakref__")
            reference = forget_with(optimizer, labels) if has_references else None
            labels[key] = label("optimizer", name, detail=str(next(self._numbers))), reference
        return labels[key][0]


_Update = Tuple[int, int]  # an optimizer's id, and its range's


def record_optimizers(torch: Any, recorder: Recorder) -> None:
    optimizers, steps = _Optimizers(), _StepCounter(recorder)

    def begin(optimizer: Any) -> _Update:
        steps.begin(id(optimizer))
        return id(optimizer), recorder.start_update(optimizers.label_of(optimizer))

    def end(update: _Update) -> None:
        recorder.end_range(update[1])
        steps.end(update[0])

    def begin_method(args: Any, _kwargs: Any) -> _Update:
        return begin(args[0] if args else None)

    def begin_scaled(args: Any, kwargs: Any) -> _Update:
        return begin(args[1] if len(args) > 1 else kwargs.get("optimizer"))

    # A step that the scaler skips never reaches the optimizer, and is a step all the same.
    scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    _wrap(torch, scaler, "step", begin_scaled, end)

    base = sys.modules["torch.optim.optimizer"]
    if hasattr(base, "register_optimizer_step_pre_hook"):
        _hook_optimizers(torch, base, optimizers, begin, end)
        return

    # Before 2.0 there are no hooks, but PyTorch wraps each class's step here, once.
    wrap_class = base.Optimizer._hook_for_profile

    def _hook_for_profile(self: Any) -> None:
        is_new = not getattr(type(self).step, "hooked", False)
        wrap_class(self)
        if is_new:
            _wrap(torch, type(self), "step", begin_method, end)

    base.Optimizer._hook_for_profile = _hook_for_profile


def _hook_optimizers(
    torch: Any,
    base: Any,
    optimizers: _Optimizers,
    begin: Callable[[Any], _Update],
    end: Callable[[_Update], None],
) -> None:
    is_compiling = compiling_test(torch)

    def before_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if not is_compiling():
            optimizers.stepping.append(begin(optimizer))

    def after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if is_compiling():
            return
        # A step that raised never got here. Its range stays open, and it counts as no step.
        while optimizers.stepping:
            update = optimizers.stepping.pop()
            if update[0] == id(optimizer):
                end(update)
                return

    base.register_optimizer_step_pre_hook(before_step)
    base.register_optimizer_step_post_hook(after_step)


def record_garbage_collection(_torch: Any, recorder: Recorder) -> None:
    gc.callbacks.append(recorder.function("collection_callback", ctypes.py_object)())
