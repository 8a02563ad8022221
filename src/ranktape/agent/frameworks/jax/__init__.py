"""Records JAX's ranks, steps, compiles and checkpoints. Nothing here waits for a device."""

import sys
from typing import Any

from ...recorder import Recorder
from ...wrapping import FOLDER, Guard, replace
from ..exceptions import record_uncaught_exception
from ..step_calls import StepCalls
from .compiles import record_compiles
from .dispatches import DOMAIN, Dispatches
from .functions import follow_jit
from .libraries import follow_libraries

_CALLBACKS = {
    "jax._src.callback": ("pure_callback_impl", "io_callback_impl"),
    "jax._src.debugging": ("debug_callback_impl",),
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
    follow_libraries(recorder, guard)
    record_uncaught_exception(jax, recorder)


def _hide_frames() -> None:
    """JAX names the nearest frame that is not its own, in errors and in a program's metadata."""
    for name in ("jax._src.traceback_util", "jax._src.source_info_util"):
        sys.modules[name].register_exclusion(FOLDER)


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
