"""Records each of JAX's compiles, with its function and the argument that changed."""

import json
import sys
import threading
from typing import Any, Dict, List, Optional, Tuple

from ...recorder import Recorder, label
from ...stacks import frame_text, place_of
from ...wrapping import Guard
from .dispatches import DOMAIN, Dispatches

# A compile's first stage is `forward`, as it is in PyTorch.
_STAGES = {
    "/jax/core/compile/jaxpr_trace_duration": "forward",
    "/jax/core/compile/jaxpr_to_mlir_module_duration": "lowering",
    "/jax/core/compile/backend_compile_duration": "backend",
}
_MAX_CALLERS = 8


class _Thread(threading.local):
    def __init__(self) -> None:
        self.begun: List[int] = []


class _Compiled:
    """A function's compiles so far."""

    def __init__(self, number: int) -> None:
        self.number, self.count = number, 0
        self.shapes: List[Tuple[Any, str]] = []  # of its arguments, at the last one


def record_compiles(jax: Any, recorder: Recorder, dispatches: Dispatches, guard: Guard) -> None:
    thread = _Thread()
    by_place: Dict[str, _Compiled] = {}

    def label_of(stage: str, name: str) -> bytes:
        function = dispatches.thread.function
        name = name.partition("(")[2][:-1] if name.startswith(("jit(", "pmap(")) else name
        # Outside `jit`, and under `disable_jit`, each operator is compiled by itself.
        if function is None or name != function.jit_name:
            return label("compile", name, domain=DOMAIN, detail=name, mode=stage)
        compiled = by_place.setdefault(function.place, _Compiled(len(by_place)))
        compile_id, reason = f"{compiled.number}/{compiled.count}", None
        if stage == "forward":
            reason = _change(jax, compiled, dispatches.thread.arguments)
        compiled.count += stage == "backend"
        arguments = json.dumps({"reason": reason, "callers": _callers()})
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


def _callers() -> List[str]:
    """Outermost first, without JAX's own frames. A library may have wrapped the user's function."""
    places: List[str] = []
    frame = sys._getframe()
    while frame.f_back and len(places) < _MAX_CALLERS:
        frame = frame.f_back
        place = place_of(frame, frame.f_lineno)
        if place and "/jax/_src/" not in place[1]:
            places.append(frame_text(place))
    return places[::-1]


def _change(jax: Any, compiled: _Compiled, arguments: Any) -> Optional[str]:
    """The first array among the arguments whose shape or type differs from the last compile's."""
    args, kwargs = arguments
    before = compiled.shapes if compiled.count else []
    shapes: List[Tuple[Any, str]] = [
        (name, f"{leaf.dtype}{list(leaf.shape)}")
        for name, argument in (*enumerate(args), *kwargs.items())
        for leaf in jax.tree_util.tree_leaves(argument)
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape")
    ]
    compiled.shapes = shapes
    for (name, new), (_, old) in zip(shapes, before):
        if new != old:
            return f"argument {name} has the shape {new}, and had {old}"
    return None
