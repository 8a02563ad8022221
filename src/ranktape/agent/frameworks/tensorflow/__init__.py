"""Records each call that makes TensorFlow train as a step. No hook takes part in tracing."""

import sys
import threading
from typing import Any, Callable, Dict, Hashable, NamedTuple, Optional, Set, Tuple

from ...import_hooks import after_import
from ...memory_use import memory_use
from ...recorder import Recorder, label
from ...wrapping import Guard, forget_with, replace
from . import graphs

_DOMAIN = "TensorFlow"
_MAX_REMEMBERED = 1024  # sets of fetches, for each session

# Where each class has been, newest first.
_CALLBACK_MODULES = (
    "keras.src.callbacks.callback_list",
    "tf_keras.src.callbacks",
    "keras.src.callbacks",
    "keras.callbacks",
    "tensorflow.python.keras.callbacks",
)
_FUNCTION_MODULES = (
    "tensorflow.python.eager.polymorphic_function.concrete_function",
    "tensorflow.python.eager.polymorphic_function.monomorphic_function",
    "tensorflow.python.eager.function",
)


class _Call(NamedTuple):
    kind: str
    label: bytes
    key: Hashable  # the same for all that make the same update


class _Thread(threading.local):
    """What Keras has under way. A range's id is 0 outside a window."""

    step: Optional[int] = None
    evaluation: Optional[int] = None
    step_name: Optional[str] = None  # None where a batch of `fit` is no step
    is_first = False


class _Hooks:
    def __init__(self, tensorflow: Any, recorder: Recorder) -> None:
        self._tensorflow, self._recorder = tensorflow, recorder
        self._thread = _Thread()
        self._leader: Hashable = None
        self._since_leader: Set[Hashable] = set()
        self._hooked: Set[type] = set()
        version = getattr(tensorflow, "__version__", "")
        self.guard = Guard(recorder, "tensorflow_hook_failed", f"on TensorFlow {version}")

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
                kind = graphs.purpose(session.graph, needed)
                if kind:
                    fields = label(kind, "Session.run", domain=_DOMAIN)
                    calls[fetched] = _Call(kind, fields, graphs.updates_among(needed))
            return calls[fetched]

        self._follow(owner, "_do_run", "Session.run", describe)

    def follow_functions(self) -> None:
        modules = (sys.modules.get(function_module) for function_module in _FUNCTION_MODULES)
        owner = next(
            filter(None, (getattr(module, "ConcreteFunction", None) for module in modules)), None
        )
        is_eager = getattr(self._tensorflow, "executing_eagerly", None)
        known: Dict[int, Tuple[Any, Optional[_Call]]] = {}
        if owner is None or is_eager is None:
            return  # too old to have tf.function

        def describe(function: Any, *_: Any) -> Optional[_Call]:
            if not is_eager():
                return None  # another function is being traced, and this one becomes part of it
            if id(function) not in known:
                reference, graph = forget_with(function, known), function.graph
                known[id(function)] = reference, None
                kind = graphs.purpose(graph, graph.get_operations())
                if kind:
                    fields = label(kind, graph.name, domain=_DOMAIN)
                    known[id(function)] = reference, _Call(kind, fields, graph.name)
            return known[id(function)][1]

        self._follow(owner, "_call_flat", "tf.function", describe)

    def _follow(self, owner: Any, method: str, subject: str, describe: Callable[..., Any]) -> None:
        original, recorder, thread = getattr(owner, method), self._recorder, self._thread

        def recorded(*args: Any, **kwargs: Any) -> Any:
            is_in_keras = thread.step is not None or thread.evaluation is not None
            call = None if is_in_keras else self.guard.call(subject, describe, args)
            if call is None or (call.kind == "step" and not self._leads(call.key)):
                return original(*args, **kwargs)
            begun, has_stepped = recorder.start_range(call.label), False
            try:
                result = original(*args, **kwargs)
                has_stepped = call.kind == "step"
                return result
            finally:
                self._end(begun, has_stepped)

        replace(owner, method, recorded)

    def _leads(self, key: Hashable) -> bool:
        """Whether this update marks the steps. Of those that alternate, as in a GAN, one does."""
        if self._leader is None or key == self._leader or key in self._since_leader:
            self._leader = key
            self._since_leader.clear()
            return True
        self._since_leader.add(key)
        return False

    def _end(self, begun: Optional[int], has_stepped: bool = False) -> None:
        if begun is not None and has_stepped:
            memory_use(self._recorder).end_step()
            self._recorder.end_step_range(begun)
        elif begun:
            self._recorder.end_range(begun)

    def follow_keras(self, module: Any) -> None:
        """`fit` tells its list of callbacks of each batch, whichever callbacks are in it."""
        owner = getattr(module, "CallbackList", None)
        if owner is None or owner in self._hooked or not hasattr(owner, "on_train_batch_end"):
            return
        self._hooked.add(owner)
        for method, before, after in (
            ("on_train_begin", None, self._begin_fit),
            ("on_train_batch_begin", self._drop_step, self._begin_step),
            ("on_train_batch_end", self._end_step, None),
            ("on_epoch_end", self._drop_step, None),
            ("on_test_begin", self._drop_step, self._begin_evaluation),
            ("on_test_end", None, self._end_evaluation),
        ):
            self._surround(owner, method, before, after)

    def _surround(self, owner: Any, method: str, before: Any, after: Any) -> None:
        original = getattr(owner, method)

        def recorded(callbacks: Any, *args: Any, **kwargs: Any) -> Any:
            if before:
                self.guard.call("Keras", before, (callbacks,))
            result = original(callbacks, *args, **kwargs)
            if after:
                self.guard.call("Keras", after, (callbacks,))
            return result

        replace(owner, method, recorded)

    def _begin_fit(self, callbacks: Any) -> None:
        self._drop_step(callbacks)
        self._end_evaluation(callbacks)
        thread, model = self._thread, getattr(callbacks, "model", None)
        thread.step_name, thread.is_first = None, True
        if not _runs_on_tensorflow(callbacks):
            return
        if getattr(model, "_cluster_coordinator", None) is not None:
            self.guard.give_up("ParameterServerStrategy", "`fit` only queues its steps")
            return
        thread.step_name = "Model.fit batch"
        batches = getattr(model, "steps_per_execution", None)
        batches = getattr(model, "_steps_per_execution", None) if batches is None else batches
        if batches is not None and int(batches) > 1:
            thread.step_name = f"Model.fit execution of {int(batches)} batches"

    def _begin_step(self, _callbacks: Any) -> None:
        thread = self._thread
        if thread.step_name:
            detail = "first" if thread.is_first else ""
            fields = label("step", thread.step_name, domain=_DOMAIN, detail=detail)
            thread.step, thread.is_first = self._recorder.start_range(fields), False

    def _end_step(self, _callbacks: Any) -> None:
        begun, self._thread.step = self._thread.step, None
        self._end(begun, has_stepped=True)

    def _drop_step(self, _callbacks: Any) -> None:
        """Keras finds the end of its data by beginning a batch that fails."""
        begun, self._thread.step = self._thread.step, None
        self._end(begun)

    def _begin_evaluation(self, callbacks: Any) -> None:
        self._end_evaluation(callbacks)
        if _runs_on_tensorflow(callbacks):
            fields = label("evaluation", "Model.evaluate", domain=_DOMAIN)
            self._thread.evaluation = self._recorder.start_range(fields)

    def _end_evaluation(self, _callbacks: Any) -> None:
        begun, self._thread.evaluation = self._thread.evaluation, None
        self._end(begun)


def _runs_on_tensorflow(callbacks: Any) -> bool:
    """Keras 3 may run on PyTorch or JAX, and import TensorFlow only for its data."""
    backend = sys.modules.get(type(callbacks).__module__.partition(".callbacks")[0] + ".backend")
    return backend is None or bool(backend.backend() == "tensorflow")


def attach(tensorflow: Any, recorder: Recorder, _level: str) -> None:
    hooks = _Hooks(tensorflow, recorder)
    hooks.guard.call("Session.run", hooks.follow_sessions)
    hooks.guard.call("tf.function", hooks.follow_functions)
    for name in _CALLBACK_MODULES:
        after_import(name, lambda module: hooks.guard.call("Keras", hooks.follow_keras, (module,)))
