"""Records each call that makes TensorFlow train as a step. No hook takes part in tracing."""

from typing import Any

from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import FOLDER
from ..exceptions import record_uncaught_exception
from . import keras
from .calls import Calls

_COORDINATOR = "tensorflow.python.distribute.coordinator.cluster_coordinator"

# Where each class has been, newest first.
_CALLBACK_MODULES = (
    "keras.src.callbacks.callback_list",
    "tf_keras.src.callbacks",
    "keras.src.callbacks",
    "keras.callbacks",
    "tensorflow.python.keras.callbacks",
)
_TRACEBACK_FILTERS = (
    "tensorflow.python.util.traceback_utils",
    "keras.src.utils.traceback_utils",
    "tf_keras.src.utils.traceback_utils",
)
_OPTIMIZERS = {
    "keras.src.optimizers.base_optimizer": ("BaseOptimizer", "apply"),
    "tf_keras.src.optimizers.optimizer": ("Optimizer", "apply_gradients"),
    "tf_keras.src.optimizers.legacy.optimizer_v2": ("OptimizerV2", "apply_gradients"),
    "keras.src.optimizers.optimizer": ("Optimizer", "apply_gradients"),
    "keras.src.optimizers.legacy.optimizer_v2": ("OptimizerV2", "apply_gradients"),
    "keras.optimizer_v2.optimizer_v2": ("OptimizerV2", "apply_gradients"),
    "tensorflow.python.training.optimizer": ("Optimizer", "apply_gradients"),
}


def attach(tensorflow: Any, recorder: Recorder, _level: str) -> None:
    calls = Calls(tensorflow, recorder)
    guarded, fit = calls.guard.call, keras.Fit(calls, recorder)
    guarded("Session.run", calls.follow_sessions)
    guarded("tf.function", calls.follow_functions)
    guarded("py_function", calls.follow_callbacks)
    after_import(_COORDINATOR, lambda it: guarded("the coordinator", calls.follow_workers, (it,)))
    for name in _CALLBACK_MODULES:
        after_import(name, lambda it: guarded("Keras", fit.follow, (it,)))

    def follow_optimizer(module: Any) -> None:
        name, method = _OPTIMIZERS[module.__name__]
        owner = getattr(module, name, None)
        if method in getattr(owner, "__dict__", ()) and keras.runs_on_tensorflow(owner):
            guarded(name, calls.follow_optimizer, (owner, method))

    for name in _OPTIMIZERS:
        after_import(name, follow_optimizer)
    for name in _TRACEBACK_FILTERS:
        after_import(name, _hide_frames)
    record_uncaught_exception(tensorflow, recorder)


def _hide_frames(module: Any) -> None:
    """A filtered traceback would end in the agent, as if the error were its own."""
    if type(getattr(module, "_EXCLUDED_PATHS", None)) is tuple:
        module._EXCLUDED_PATHS += (FOLDER,)
