"""Follows the calls that run TensorFlow's graphs, and optimizers that run eagerly."""

import os
import sys
import threading
from typing import Any, Callable, Dict, Hashable, NamedTuple, Optional, Set, Tuple

from ...recorder import Recorder, label
from ...wrapping import Guard, forget_with, replace
from ..step_calls import StepCalls
from . import graphs

DOMAIN = "TensorFlow"
_MAX_REMEMBERED = 1024  # sets of fetches, for each session

# Where the class has been, newest first.
_FUNCTION_MODULES = (
    "tensorflow.python.eager.polymorphic_function.concrete_function",
    "tensorflow.python.eager.polymorphic_function.monomorphic_function",
    "tensorflow.python.eager.function",
)


class _Call(NamedTuple):
    kind: str  # of its range: `step`, `checkpoint` or `call`
    name: str
    key: Hashable  # the same for all that make the same update
    detail: str = ""
    loop_tid: str = ""


class OpenCall(NamedTuple):
    range_id: int  # 0 outside a window
    is_sampled: bool


class _Thread(threading.local):
    depth = 0
    has_stepped = False


class Calls:
    def __init__(self, tensorflow: Any, recorder: Recorder) -> None:
        self._recorder, self._steps = recorder, StepCalls(recorder)
        self._is_eager = getattr(tensorflow, "executing_eagerly", bool)
        self._thread = _Thread()
        self._functions: Dict[int, Tuple[Any, Optional[_Call]]] = {}
        self._labels: Dict[Any, bytes] = {}
        self._sampled = threading.Lock()  # held by the one thread whose call is sampled
        version = getattr(tensorflow, "__version__", "")
        self.guard = Guard(recorder, "tensorflow_hook_failed", f"on TensorFlow {version}")

    def begin(self, fields: bytes, is_sampled: bool = True) -> OpenCall:
        """Calls within this one are part of it."""
        self._thread.depth += 1
        begun = OpenCall(
            self._recorder.start_range(fields), is_sampled and self._sampled.acquire(False)
        )
        if begun.is_sampled:
            self._steps.enter()
        return begun

    def end(self, begun: Optional[OpenCall], has_stepped: bool = False) -> None:
        if begun is None:
            return
        self._thread.depth -= 1
        if begun.is_sampled:
            self._steps.leave()
            self._sampled.release()
            self._thread.has_stepped |= has_stepped
        self._steps.end_range(begun.range_id, has_stepped)

    def follow_sessions(self) -> None:
        owner = sys.modules["tensorflow.python.client.session"].BaseSession
        known: Dict[int, Tuple[Any, Dict[Any, Any]]] = {}

        def describe(session: Any, _handle: Any, targets: Any, tensors: Any, *_: Any) -> Any:
            fetched = (*targets, *(tensor.op for tensor in tensors))
            if id(session) not in known:
                known[id(session)] = forget_with(session, known), {}
            calls = known[id(session)][1]
            if fetched not in calls:
                if len(calls) == _MAX_REMEMBERED:
                    calls.clear()
                calls[fetched] = None
                needed = list(graphs.needed_by(fetched))
                kind = self._kind_of(session.graph, needed)
                calls[fetched] = _Call(kind, "Session.run", graphs.updates_among(needed))
            return calls[fetched]

        self._follow(owner, "_do_run", "Session.run", describe)

    def follow_functions(self) -> None:
        modules = (sys.modules.get(function_module) for function_module in _FUNCTION_MODULES)
        owner = next(
            filter(None, (getattr(module, "ConcreteFunction", None) for module in modules)), None
        )

        def describe(function: Any, *_: Any) -> Optional[_Call]:
            # Otherwise another function is being traced, and this one becomes part of it.
            return self._describe_function(function) if self._is_eager() else None

        if owner is not None:  # or it is too old to have tf.function
            self._follow(owner, "_call_flat", "tf.function", describe)

    def follow_workers(self, coordinator: Any) -> None:
        """ParameterServerStrategy's coordinator has a thread that waits for each worker."""

        def describe(worker: Any, closure: Any) -> Optional[_Call]:
            call = self._describe_function(getattr(closure, "_concrete_function", None))
            task = f"worker {worker.worker_index}"
            return call and call._replace(detail=task, loop_tid=str(os.getpid()))

        self._follow(coordinator.Worker, "_process_closure", "the coordinator", describe)

    def follow_optimizer(self, owner: Any, method: str) -> None:
        """In an eager loop the update ends the step, and holds its all-reduce."""

        def describe(optimizer: Any, *_: Any) -> Optional[_Call]:
            # A strategy gives each replica a new thread in each step.
            replica = getattr(threading.current_thread(), "replica_id", None)
            if replica or not self._is_eager():
                return None
            name = f"{type(optimizer).__name__}.{method}"
            return _Call(
                "step", name, id(optimizer), "", "" if replica is None else str(os.getpid())
            )

        self._follow(owner, method, "an optimizer", describe)

    def follow_callbacks(self) -> None:
        registry = sys.modules["tensorflow.python.ops.script_ops"].FuncRegistry
        insert = registry.insert
        in_datasets: Set[str] = set()  # they run ahead of the steps, and GetNext shows the wait

        def recorded(*args: Any, **kwargs: Any) -> Any:
            token = insert(*args, **kwargs)
            frame: Any = sys._getframe()
            while frame and "/python/data/" not in frame.f_code.co_filename:
                frame = frame.f_back
            if frame:
                in_datasets.add(token)
            return token

        replace(registry, "insert", recorded)
        self._steps.follow_callbacks(
            registry, "__call__", DOMAIN, lambda _, token, *__: token not in in_datasets
        )

    def _kind_of(self, graph: Any, operations: Any) -> str:
        found = graphs.purpose(graph, operations)
        self._steps.is_synchronous |= found.is_synchronous
        return found.kind

    def _describe_function(self, function: Any) -> Optional[_Call]:
        known = self._functions
        if function is not None and id(function) not in known:
            reference, graph = forget_with(function, known), function.graph
            known[id(function)] = reference, None
            kind = self._kind_of(graph, graph.get_operations())
            known[id(function)] = reference, _Call(kind, graph.name, graph.name)
        return None if function is None else known[id(function)][1]

    def _follow(self, owner: Any, method: str, subject: str, describe: Callable[..., Any]) -> None:
        original, thread = getattr(owner, method), self._thread

        def recorded(*args: Any, **kwargs: Any) -> Any:
            # Also within another call, since only its graph shows that Keras' step is synchronous.
            call = self.guard.call(subject, describe, args)
            if call is None or thread.depth or (call.kind == "call" and not thread.has_stepped):
                return original(*args, **kwargs)
            if call.kind == "step" and not self._steps.leads(call.key):
                call = call._replace(kind="call")
            is_sampled = call.kind != "checkpoint" and not call.detail
            begun, has_stepped = self.begin(self._label_of(call), is_sampled), False
            try:
                result = original(*args, **kwargs)
                has_stepped = call.kind == "step"
                return result
            finally:
                self.end(begun, has_stepped)

        replace(owner, method, recorded)
        recorded.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph leaves it alone

    def _label_of(self, call: _Call) -> bytes:
        key = call.kind, call.name, call.detail, call.loop_tid
        if key not in self._labels:
            self._labels[key] = label(
                call.kind, call.name, domain=DOMAIN, detail=call.detail, mode=call.loop_tid
            )
        return self._labels[key]
