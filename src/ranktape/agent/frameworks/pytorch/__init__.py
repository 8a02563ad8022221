"""Attaches each hook to a freshly imported PyTorch. One that fails costs only its own events."""

import os
import platform
import sys
import types
from typing import Any, Iterator

from ... import memory_use, profiler, wrapping
from ... import recorder as recorder_module
from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import raise_if_the_jobs, replace
from .. import exceptions
from . import (
    checkpoints,
    children,
    collectives,
    compiles,
    gpu_memory,
    gpu_times,
    module_hook,
    modules,
    operators,
    optimizers,
    phases,
    step_counter,
    tensors,
    usage,
)


def attach(torch: Any, recorder: Recorder, level: str) -> None:
    recorder.fact("pytorch", version=torch.__version__, python=platform.python_version())
    try:
        operators.record_operators(torch, recorder, level == "operators")
    except Exception as error:
        raise_if_the_jobs(error)
        recorder.diagnostic("pytorch_operators_unbound", f"PyTorch {torch.__version__}: {error}")

    hooks = {
        "modules": modules.record_modules,
        "backward passes": phases.record_backward,
        "optimizer steps": optimizers.record_optimizers,
        "optimizer states": optimizers.follow_optimizer_states,
        "tensors": tensors.record_tensors,
        "data loading": phases.record_data_loaders,
        "checkpoints": checkpoints.record_checkpoints,
        "garbage collection": phases.record_garbage_collection,
        "parallelism": usage.record_parallelism,
        "ranks": collectives.record_rank,
        "collectives": collectives.record_collectives,
        "compiles": compiles.record_compiles,
        "child processes": children.record_child_ends,
        "exceptions": exceptions.record_uncaught_exception,
        "GPU memory": gpu_memory.follow_gpu_memory,
        "torch.profiler": profiler.share_with_pytorch,
    }
    for subject, hook in hooks.items():
        try:
            hook(torch, recorder)
        except Exception as error:
            raise_if_the_jobs(error)
            detail = f"{subject} on PyTorch {torch.__version__}: {error!r}"
            recorder.diagnostic("pytorch_hook_failed", detail)
    _record_quick_exit(recorder)
    after_import("torch._dynamo.eval_frame", _hide_from_compiler)
    after_import("torch._dynamo.eval_frame", module_hook.follow_compiler)


def _record_quick_exit(recorder: Recorder) -> None:
    """multiprocessing ends its children with os._exit, which would otherwise look like a kill."""
    quick_exit = os._exit

    def _exit(status: int) -> Any:
        try:
            if isinstance(status, int):
                recorder.exit(status & 0xFF)
        finally:  # a signal that came during the last flush must not keep the process alive
            quick_exit(status)

    replace(os, "_exit", _exit)


def _code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _code_objects(constant)


def _hide_from_compiler(eval_frame: Any) -> None:
    """Hides the hooks from torch.compile, which would compile each after a graph break."""
    skip_code = getattr(eval_frame, "skip_code", None)
    if skip_code is None:
        return
    # The frame that calls an optimizer's hooks holds no tensor work, and the step below it is
    # still compiled. Were it traced, the hooks would be left out, and the step unseen.
    base = sys.modules["torch.optim.optimizer"].Optimizer
    if hasattr(base, "profile_hook_step"):
        skip_code(base.profile_hook_step(lambda: None).__code__)
    own = (checkpoints, collectives, compiles, modules, optimizers, phases, step_counter, usage)
    shared = (memory_use, recorder_module, wrapping)
    for module in (*own, gpu_memory, gpu_times, module_hook, tensors, *shared):
        for value in vars(module).values():
            if getattr(value, "__module__", None) != module.__name__:
                continue
            for function in vars(value).values() if isinstance(value, type) else [value]:
                if isinstance(function, types.FunctionType):
                    for code in _code_objects(function.__code__):
                        skip_code(code)
