"""Records JAX's ranks, steps, compiles and checkpoints. Nothing here waits for a device."""

import os
import sys
from typing import Any

from ...import_hooks import after_import
from ...recorder import Recorder, label
from ...wrapping import Guard, replace
from ..step_calls import StepCalls
from .compiles import record_compiles
from .dispatches import DOMAIN, Dispatches
from .functions import follow_jit

_CALLBACKS = {
    "jax._src.callback": ("pure_callback_impl", "io_callback_impl"),
    "jax._src.debugging": ("debug_callback_impl",),
}
# By module: a class or none, a function, and the kind of its range.
_MARKED = {
    "orbax.checkpoint": (
        ("Checkpointer", "save", "checkpoint"),
        ("AsyncCheckpointer", "save", "checkpoint"),
        ("AsyncCheckpointer", "wait_until_finished", "checkpoint"),
        ("Checkpointer", "restore", "restore"),
    ),
    "flax.training.checkpoints": (
        ("", "save_checkpoint", "checkpoint"),
        ("", "save_checkpoint_multiprocess", "checkpoint"),
        ("", "restore_checkpoint", "restore"),
    ),
}


def attach(jax: Any, recorder: Recorder, _level: str) -> None:
    guard = Guard(recorder, "jax_hook_failed", f"on JAX {getattr(jax, '__version__', '')}")
    steps = StepCalls(recorder)
    dispatches = Dispatches(jax, recorder, steps, guard)
    guard.call("hiding the agent's frames", _hide_frames)
    guard.call("jax.distributed", _record_rank, (recorder, steps))
    guard.call("jax.jit", follow_jit, (dispatches,))
    guard.call("compiles", record_compiles, (jax, recorder, dispatches, guard))
    for module, names in _CALLBACKS.items():
        for name in names:
            guard.call(name, steps.follow_callbacks, (sys.modules.get(module), name, DOMAIN))

    def mark(module: Any) -> None:
        for owner, name, kind in _MARKED[module.__name__]:
            guard.call(module.__name__, _mark, (recorder, module, owner, name, kind))

    for name in _MARKED:
        after_import(name, mark)


def _hide_frames() -> None:
    """JAX names the nearest frame that is not its own, in errors and in a program's metadata."""
    agent = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    for name in ("jax._src.traceback_util", "jax._src.source_info_util"):
        sys.modules[name].register_exclusion(agent)


def _record_rank(recorder: Recorder, steps: StepCalls) -> None:
    owner = sys.modules["jax._src.distributed"].State
    original = owner.initialize

    def initialize(state: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(state, *args, **kwargs)
        rank, size = getattr(state, "process_id", None), getattr(state, "num_processes", None)
        if type(rank) is int and type(size) is int:
            steps.is_synchronous = size > 1
            recorder.set_rank(rank, size)
            recorder.fact("rank", rank=rank, world_size=size, source="jax.distributed")
        return result

    replace(owner, "initialize", initialize)


def _mark(recorder: Recorder, module: Any, class_name: str, name: str, kind: str) -> None:
    owner = getattr(module, class_name) if class_name else module
    original = getattr(owner, name)
    fields = label(kind, f"{class_name or module.__name__}.{name}", domain=DOMAIN)

    def recorded(*args: Any, **kwargs: Any) -> Any:
        begun = recorder.start_range(fields)
        try:
            return original(*args, **kwargs)
        finally:
            recorder.end_range(begun)

    replace(owner, name, recorded)
