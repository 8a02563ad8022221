"""Follows Keras' `fit`, which tells its list of callbacks of each batch."""

import sys
import threading
from typing import Any, Optional, Set

from ...recorder import Recorder, label
from ...wrapping import replace
from .calls import DOMAIN, Calls, OpenCall


class _Thread(threading.local):
    step: Optional[OpenCall] = None
    evaluation: Optional[OpenCall] = None
    step_name: Optional[str] = None  # None where a batch of `fit` is no step
    is_first = False


class Fit:
    def __init__(self, calls: Calls, recorder: Recorder) -> None:
        self._calls, self._recorder = calls, recorder
        self._thread = _Thread()
        self._hooked: Set[type] = set()

    def follow(self, module: Any) -> None:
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
        original, guarded = getattr(owner, method), self._calls.guard.call

        def recorded(callbacks: Any, *args: Any, **kwargs: Any) -> Any:
            if before:
                guarded("Keras", before, (callbacks,))
            result = original(callbacks, *args, **kwargs)
            if after:
                guarded("Keras", after, (callbacks,))
            return result

        replace(owner, method, recorded)

    def _begin_fit(self, callbacks: Any) -> None:
        self._drop_step(callbacks)
        self._end_evaluation(callbacks)
        thread, model = self._thread, getattr(callbacks, "model", None)
        thread.step_name, thread.is_first = None, True
        # With a coordinator `fit` only queues its steps, and the workers' threads see them run.
        if getattr(model, "_cluster_coordinator", None) or not runs_on_tensorflow(type(callbacks)):
            return
        thread.step_name = "Model.fit batch"
        batches = getattr(model, "steps_per_execution", None)
        batches = getattr(model, "_steps_per_execution", None) if batches is None else batches
        count = int(
            batches.numpy() if batches is not None and hasattr(batches, "numpy") else batches or 1
        )
        if count > 1:
            thread.step_name = f"Model.fit execution of {count} batches"

    def _begin_step(self, _callbacks: Any) -> None:
        thread = self._thread
        if thread.step_name:
            detail = "first" if thread.is_first else ""
            fields = label("step", thread.step_name, domain=DOMAIN, detail=detail)
            thread.step, thread.is_first = self._calls.begin(fields), False

    def _end_step(self, _callbacks: Any) -> None:
        begun, self._thread.step = self._thread.step, None
        self._calls.end(begun, has_stepped=True)

    def _drop_step(self, _callbacks: Any) -> None:
        """Keras finds the end of its data by beginning a batch that fails."""
        begun, self._thread.step = self._thread.step, None
        self._calls.end(begun)

    def _begin_evaluation(self, callbacks: Any) -> None:
        self._end_evaluation(callbacks)
        if runs_on_tensorflow(type(callbacks)):
            fields = label("evaluation", "Model.evaluate", domain=DOMAIN)
            self._thread.evaluation = self._calls.begin(fields, is_sampled=False)

    def _end_evaluation(self, _callbacks: Any) -> None:
        begun, self._thread.evaluation = self._thread.evaluation, None
        self._calls.end(begun)


def runs_on_tensorflow(keras_class: Any) -> bool:
    """Keras 3 may run on PyTorch or JAX, and import TensorFlow only for its data."""
    is_keras = keras_class.__module__.startswith("keras.")
    backend = sys.modules.get("keras.src.backend") if is_keras else None
    return backend is None or bool(backend.backend() == "tensorflow")
