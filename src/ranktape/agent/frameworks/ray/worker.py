"""A worker's name, and whether it is at work. Ray kills those that it no longer needs."""

import _thread
import contextlib
import ctypes
import functools
import os
import sys
import time
from typing import Any, Callable, Iterator, List, Optional

from ...import_hooks import after_import
from ...recorder import Recorder
from ...registry import FRAMEWORKS
from ...wrapping import Guard, replace

_WORKING, _RETURNED, _RAISED, _LEFT = range(1, 5)  # as in native/tape/format.h
_MOST_NAMES = 3
_OWN_CALLS = (".__ray_ready__", ".__ray_terminate__")
_POLL_S, _GRACE_S = 2, 2  # Ray ends most workers within a second of their driver


class _Work:
    def __init__(self, ray: Any, recorder: Recorder, guard: Guard) -> None:
        self._ray, self._recorder, self._guard = ray, recorder, guard
        self._set_state = recorder.function("set_work", None, ctypes.c_int)
        self._lock = _thread.allocate_lock()
        self._open, self._has_raised = 0, False
        self._names: List[str] = []
        self._is_actor = self._has_framework = False
        self._trains = False  # on a thread of Ray Train's, whose calls then only poll it

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        with self._lock:
            self._open += 1
            if self._open == 1:
                self._has_raised = False
                self._set_state(_WORKING)
        try:
            yield
        finally:
            with self._lock:
                self._open -= 1
                if not self._open:
                    self._set_state(_RAISED if self._has_raised else _RETURNED)

    def call(self, title: str) -> Any:
        """`title` is such as `ray::Learner.step`."""
        if not self._is_actor:
            self._guard.call("names", self._take_name, (title,))
        is_work = not self._trains and not title.endswith(_OWN_CALLS)
        return self._working() if is_work else contextlib.ExitStack()

    def _take_name(self, title: str) -> None:
        name = title.partition("::")[2]
        self._is_actor = name.endswith(".__init__")
        if self._is_actor:
            given, _, of_class = name[: -len(".__init__")].rpartition(":")
            name, self._names = f"{of_class.rpartition('.')[2]} {given}".strip(), []
        if name not in self._names and len(self._names) < _MOST_NAMES:
            self._names.append(name)
            self._write_name()

    def note_framework(self, _: Any) -> None:
        self._has_framework = True
        self._write_name()

    def _write_name(self) -> None:
        """A fact would make a rank of one of Ray's own actors, so it waits for a framework."""
        if self._has_framework and self._names:
            self._recorder.fact("worker", name=", ".join(self._names))

    def note_call_error(self) -> None:
        if not self._trains:
            self._note_error(sys.exc_info()[1])

    def _note_error(self, error: Optional[BaseException]) -> None:
        self._has_raised = True
        if error is not None and self._has_framework:
            from ..exceptions import record_exception

            record_exception(self._recorder, error, error.__traceback__)

    def training(self, target: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(target)
        def train(*args: Any, **kwargs: Any) -> Any:
            self._trains = True
            self._guard.call("Ray Train's ranks", self._note_rank)
            with self._working():
                try:
                    return target(*args, **kwargs)
                except StopIteration:  # how Ray Tune ends a trial
                    raise
                except Exception as error:
                    self._guard.call("errors", self._note_error, (error,))
                    raise

        return train

    def _note_rank(self) -> None:
        """Ray Train sets its variables after the tape has begun, and only for some frameworks."""
        module = sys.modules.get("ray.train.v2._internal.execution.context")
        if module and self._names[:1] == ["RayTrainWorker"]:
            context = module.get_train_context()
            rank, size = context.get_world_rank(), context.get_world_size()
            self._recorder.set_rank(rank, size)
            self._recorder.fact("rank", rank=rank, world_size=size, source="ray")
            # Each start of a group of workers has a new one of these actors.
            group = context.get_synchronization_actor()._actor_id.hex()
            self._recorder.fact("worker", name=self._names[0], group=group)


def follow_calls(ray: Any, recorder: Recorder, guard: Guard) -> None:
    """Ray runs each call under a process title, so the job's functions need no wrapper."""
    work = _Work(ray, recorder, guard)
    titled = ray._private.worker._changeproctitle
    format_error = ray._private.utils.format_error_message

    @contextlib.contextmanager
    def calling(title: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        with titled(title, *args, **kwargs), work.call(title):
            yield

    def formatting(*args: Any, **kwargs: Any) -> Any:
        guard.call("errors", work.note_call_error)
        return format_error(*args, **kwargs)

    def follow_runner(module: Any) -> None:
        run = module.ThreadRunner.run
        replace(module.ThreadRunner, "run", lambda self, target: run(self, work.training(target)))

    def follow_thread(module: Any) -> None:
        """That of Ray Tune, and of Ray Train before its second version."""
        run = module.RunnerThread.run

        def running(thread: Any) -> Any:
            thread._target = work.training(thread._target)
            return run(thread)

        replace(module.RunnerThread, "run", running)

    replace(ray._private.worker, "_changeproctitle", calling)
    replace(ray._private.utils, "format_error_message", formatting)
    after_import(" ".join(FRAMEWORKS), work.note_framework)
    for name, follow in (
        ("ray.train.v2._internal.execution.worker_group.thread_runner", follow_runner),
        ("ray.air._internal.util", follow_thread),
    ):
        after_import(name, functools.partial(_guarded, guard, follow))


def _guarded(guard: Guard, follow: Callable[[Any], None], module: Any) -> None:
    guard.call("training threads", follow, (module,))


def leave_after_the_job(recorder: Recorder) -> None:
    """A detached actor outlives its job, and then stops recording. record/joining.py says when."""
    while_path = os.environ.pop("RANKTAPE_JOINED_WHILE", "")
    until_path = os.environ.pop("RANKTAPE_JOINED_UNTIL", "")

    def watch() -> None:
        while os.path.exists(while_path) if while_path else not os.path.exists(until_path):
            time.sleep(_POLL_S)
        time.sleep(_GRACE_S)
        recorder.function("set_work", None, ctypes.c_int)(_LEFT)
        recorder.function("leave", None)()
        for name in ("RANKTAPE_OUTPUT", "RANKTAPE_RECORDER"):  # for its later children
            os.environ.pop(name, None)
        sampler = sys.modules.get("_ranktape_agent.native")
        if sampler:
            sampler.end()

    if while_path or until_path:
        _thread.start_new_thread(watch, ())  # which `threading` does not list
