"""Records backward passes, loaders and collections. Steps are derived from them when read."""

import gc
from typing import Any, Callable

from ...memory_use import memory_use
from ...recorder import Recorder, label
from ...wrapping import replace
from .gpu_times import gpu_timer
from .step_counter import step_counter


def compiling_test(torch: Any) -> Callable[[], bool]:
    """A function that is true while torch.compile traces it, to keep hooks out of graphs."""
    for holder in (getattr(torch, "compiler", None), torch._utils):
        for name in ("is_dynamo_compiling", "is_compiling"):
            if hasattr(holder, name):
                test: Callable[[], bool] = getattr(holder, name)
                return test
    return lambda: False


def wrap(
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


def record(torch: Any, recorder: Recorder, owner: Any, method: str, kind: str, name: str) -> None:
    fields, gate = label(kind, name), recorder.gate()
    gpu = gpu_timer(torch, recorder) if kind == "data" else None
    memory = memory_use(recorder)

    def begin(_args: Any, _kwargs: Any) -> Any:
        if memory.phase and kind == "data":
            memory.enter(kind)
        return gate.value & 1 and recorder.start_range(fields), gpu and gpu.mark()

    def end(begun: Any) -> None:
        if gpu:
            gpu.end_fetch(begun[1])
        if begun[0]:
            recorder.end_range(begun[0])
        if memory.phase == kind:
            memory.leave()

    wrap(torch, owner, method, recorder.timed(begin), recorder.timed(end))


def record_backward(torch: Any, recorder: Recorder) -> None:
    # From 2.3, backward() and grad() share one private call, and the public names stay PyTorch's.
    name = "_engine_run_backward" if hasattr(torch.autograd, "_engine_run_backward") else "backward"
    fields, gate, steps = label("backward", "backward"), recorder.gate(), step_counter(recorder)
    gpu, memory = gpu_timer(torch, recorder), memory_use(recorder)

    def begin(_args: Any, _kwargs: Any) -> Any:
        steps.updated = {}
        if memory.phase:
            memory.enter("backward")
        if gpu:
            gpu.begin_backward()
        return gate.value & 1 and recorder.start_range(fields)

    def end(begun: int) -> None:
        if gpu:
            gpu.end_backward()
        if begun:
            recorder.end_range(begun)
        if memory.phase:
            memory.leave()

    wrap(torch, torch.autograd, name, recorder.timed(begin), recorder.timed(end))


def record_data_loaders(torch: Any, recorder: Recorder) -> None:
    loaders = torch.utils.data.dataloader
    record(torch, recorder, loaders.DataLoader, "__iter__", "data", "DataLoader.start")
    record(torch, recorder, loaders._BaseDataLoaderIter, "__next__", "data", "DataLoader.next")


def record_garbage_collection(_torch: Any, recorder: Recorder) -> None:
    gc.callbacks.append(recorder.builtin("on_collection"))
