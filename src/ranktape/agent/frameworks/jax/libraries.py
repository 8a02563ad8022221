"""Marks the checkpoints, evaluations and waits for data of libraries that JAX's jobs use."""

import sys
import threading
from typing import Any, List

from ...import_hooks import after_import
from ...recorder import Recorder, label
from ...wrapping import Guard, replace
from .dispatches import DOMAIN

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
_GRAIN_ITERATORS = {
    "grain._src.python.dataset.dataset": "DatasetIterator",
    "grain._src.python.data_loader": "DataLoaderIterator",
}


def follow_libraries(recorder: Recorder, guard: Guard) -> None:
    def mark(module: Any) -> None:
        for owner, name, kind in _MARKED[module.__name__]:
            guard.call(module.__name__, _mark, (recorder, module, owner, name, kind))

    for name in _MARKED:
        after_import(name, mark)
    after_import("grain", lambda _: guard.call("Grain", _follow_grain, (recorder,)))
    after_import(
        "keras.src.callbacks.callback_list",
        lambda module: guard.call("Keras", _follow_keras, (recorder, module.CallbackList)),
    )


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


def _follow_grain(recorder: Recorder) -> None:
    """A pipeline is iterators within iterators. The main thread's outermost is the job's wait."""
    main, fields = threading.main_thread().ident, label("data", "Grain's next batch", domain=DOMAIN)
    begun: List[int] = []

    def follow(owner: Any) -> None:
        original = owner.__next__

        def recorded(iterator: Any) -> Any:
            if begun or threading.get_ident() != main:
                return original(iterator)
            begun.append(recorder.start_range(fields))
            try:
                return original(iterator)
            finally:
                recorder.end_range(begun.pop())

        replace(owner, "__next__", recorded)

    classes = [getattr(sys.modules[module], name) for module, name in _GRAIN_ITERATORS.items()]
    for owner in classes:
        classes += set(owner.__subclasses__()) - set(classes)
        if "__next__" in vars(owner):
            follow(owner)


def _follow_keras(recorder: Recorder, owner: Any) -> None:
    if sys.modules["keras.src.backend"].backend() != "jax":
        return
    begin, end = owner.on_test_begin, owner.on_test_end
    fields = label("evaluation", "Model.evaluate", domain=DOMAIN)
    begun: List[int] = []

    def on_test_begin(*args: Any, **kwargs: Any) -> Any:
        while begun:  # the last one raised
            recorder.end_range(begun.pop())
        begun.append(recorder.start_range(fields))
        return begin(*args, **kwargs)

    def on_test_end(*args: Any, **kwargs: Any) -> Any:
        while begun:
            recorder.end_range(begun.pop())
        return end(*args, **kwargs)

    replace(owner, "on_test_begin", on_test_begin)
    replace(owner, "on_test_end", on_test_end)
