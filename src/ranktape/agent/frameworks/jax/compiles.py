"""Records each of JAX's compiles, with its function and the argument that changed."""

import itertools
import json
import threading
from typing import Any, List, Optional, Tuple

from ...recorder import Recorder, label
from ...wrapping import Guard
from .dispatches import DOMAIN, Dispatches, Function

# A compile's first stage is `forward`, as it is in PyTorch.
_STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "forward",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering",
    "/jax/core/compile/backend_compile_duration": "backend",
}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.begun: List[int] = []


def record_compiles(jax: Any, recorder: Recorder, dispatches: Dispatches, guard: Guard) -> None:
    thread, numbers = _Thread(), itertools.count(1)

    def label_of(stage: str, name: str) -> bytes:
        function = dispatches.thread.function
        if function is None:  # one of JAX's own, as each operator outside `jit` is
            name = name[4:-1] if name.startswith("jit(") else name
            return label("compile", name, domain=DOMAIN, detail=name, mode=stage)
        function.number = function.number or next(numbers)
        compile_id, reason = f"{function.number}/{function.compiles}", None
        if stage == "forward":
            reason = _change(jax, function, dispatches.thread.arguments)
        function.compiles += stage == "backend"
        arguments = json.dumps({"reason": reason})
        return label(
            "compile",
            function.place,
            domain=DOMAIN,
            detail=compile_id,
            mode=stage,
            arguments=arguments,
        )

    def begin(event: str, _start: float, **facts: Any) -> None:
        if event in _STAGES:
            given = _STAGES[event], str(facts.get("fun_name"))
            fields = None if thread.begun else guard.call("compiles", label_of, given)
            thread.begun.append(recorder.start_range(fields) if fields else 0)

    def end(event: str, *_times: float, **_facts: Any) -> None:
        if event in _STAGES and thread.begun:
            recorder.end_range(thread.begun.pop())

    if hasattr(jax.monitoring, "register_scalar_listener"):  # older versions tell only of the end
        jax.monitoring.register_event_time_span_listener(end)
        jax.monitoring.register_scalar_listener(begin)


def _change(jax: Any, function: Function, arguments: Any) -> Optional[str]:
    """The first array among the arguments whose shape or type differs from the last compile's."""
    args, kwargs = arguments
    before = function.shapes
    shapes: List[Tuple[Any, str]] = [
        (name, f"{leaf.dtype}{list(leaf.shape)}")
        for name, argument in (*enumerate(args), *kwargs.items())
        for leaf in jax.tree_util.tree_leaves(argument)
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape")
    ]
    function.shapes = shapes
    for (name, new), (_, old) in zip(shapes, before if function.compiles and before else ()):
        if new != old:
            return f"argument {name} has the shape {new}, and had {old}"
    return None
