"""A jitted call returns at once. Its range lasts from its turn until its result is seen ready."""

import atexit
import collections
import os
import threading
from typing import Any, Callable, Deque, Optional, Tuple

from ...recorder import Recorder, label
from ...wrapping import Guard
from ..step_calls import StepCalls

DOMAIN = "JAX"
_DONATIONS_TO_WARN = 3
_MAX_OTHER_CALLS = 8  # after a step; an evaluation's many are left alone


class Function:
    """What is known of a jitted function."""

    def __init__(self, name: str, place: str, jit_name: str) -> None:
        self.name, self.jit_name = name, jit_name  # the user's, and that of its outermost wrapper
        self.place = place  # the same for a closure that a loop makes anew in each step
        self.trains = False  # it takes a gradient
        self.smallest: Optional[Tuple[int, int]] = None  # of its results: the part, and its leaf


class _Dispatch:
    def __init__(self, function: Function, is_step: bool) -> None:
        self.function, self.is_step = function, is_step
        self.tid = threading.get_native_id()
        self.range_id: Optional[int] = None  # None until its turn
        self.result: Any = None  # one array; None until the call has returned
        self.has_failed = False


class _Thread(threading.local):
    function: Optional[Function] = None  # the outermost that is being called or traced
    arguments: Any = None


class Dispatches:
    def __init__(self, jax: Any, recorder: Recorder, steps: StepCalls, guard: Guard) -> None:
        self._jax, self._recorder, self._steps, self._guard = jax, recorder, steps, guard
        self._queue: Deque[_Dispatch] = collections.deque()
        self._lock = threading.RLock()  # a signal's handler may call JAX too
        self._pid, self._loop = os.getpid(), 0
        self._other_calls = _MAX_OTHER_CALLS
        self._donations = 0
        self.thread = _Thread()
        recorder.builtin("poll_calls_with")(self._poll)
        atexit.register(self._poll)

    def note_gradient(self) -> None:
        if self.thread.function:
            self.thread.function.trains = True

    def trace(self, function: Function, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """For a call that may trace the function."""
        thread = self.thread
        if thread.function:
            thread.function.trains |= function.trains  # its trace may come from a cache
            return call(*args, **kwargs)
        thread.function, thread.arguments = function, (args, kwargs)
        try:
            return call(*args, **kwargs)
        finally:
            thread.function = thread.arguments = None

    def run(self, function: Function, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self.thread.function or os.getpid() != self._pid:
            return self.trace(function, call, args, kwargs)
        dispatch, result = self._guard.call("jax.jit", self._enqueue, (function,)), None
        was_known = function.trains
        try:
            result = self.trace(function, call, args, kwargs)
            # Only the first call's trace shows that it trains.
            if function.trains and not was_known:
                if dispatch:  # it was taken for another call
                    dispatch.has_failed = True
                dispatch = self._guard.call("jax.jit", self._enqueue, (function,))
            return result
        finally:
            if dispatch:
                array = self._guard.call("jax.jit", self._one_array, (function, result))
                dispatch.result, dispatch.has_failed = array, array is None
                self._poll()

    def _enqueue(self, function: Function) -> Optional[_Dispatch]:
        """Other calls count too, since a rank may wait for its peers in any."""
        is_step = function.trains and self._steps.leads(function.place)
        if is_step:
            self._other_calls, self._loop = 0, threading.get_ident()
        elif function.trains or (
            self._other_calls < _MAX_OTHER_CALLS and self._loop == threading.get_ident()
        ):
            self._other_calls += 1
        else:
            return None
        with self._lock:
            dispatch = _Dispatch(function, is_step)
            # A signal's handler may have raised before a call could say what it returned.
            last = self._queue[-1] if self._queue else dispatch
            if last is not dispatch and last.tid == dispatch.tid and last.result is None:
                last.has_failed = True
            self._queue.append(dispatch)
            self._advance()
        return dispatch

    def _one_array(self, function: Function, result: Any) -> Any:
        """The smallest, such as the loss, since it is kept alive. None while JAX only traces."""
        parts = result if type(result) in (tuple, list) else (result,)
        leaves_of = self._jax.tree_util.tree_leaves
        if function.smallest and function.smallest[0] < len(parts):
            part, leaf = function.smallest
            for array in leaves_of(parts[part])[leaf : leaf + 1]:
                if hasattr(type(array), "is_ready") and not isinstance(
                    array, self._jax.core.Tracer
                ):
                    return array
        sizes = [
            (array.size, -part, leaf, array)
            for part, own in enumerate(parts)
            for leaf, array in enumerate(leaves_of(own))
            if hasattr(type(array), "is_ready") and not isinstance(array, self._jax.core.Tracer)
        ]
        if not sizes:
            return None
        _, part, leaf, array = min(sizes)
        function.smallest = -part, leaf
        return array

    def _poll(self) -> None:
        if self._queue and os.getpid() == self._pid:
            with self._lock:
                self._guard.call("jax.jit", self._advance)

    def _advance(self) -> None:
        queue, steps = self._queue, self._steps
        while queue:
            first = queue[0]
            if first.range_id is None:
                kind, tid = "step" if first.is_step else "call", str(first.tid)
                fields = label(kind, first.function.name, domain=DOMAIN, mode=tid)
                first.range_id = self._recorder.start_range(fields)
                steps.enter()
            if not first.has_failed:
                is_over = self._guard.call("a result", _is_over, (first.result,))
                if is_over is False:
                    return
                first.has_failed = is_over is None
                if is_over and first.is_step and first.result.is_deleted():
                    self._note_donation()
            queue.popleft()
            steps.leave()
            steps.end_range(first.range_id, first.is_step and not first.has_failed)

    def _note_donation(self) -> None:
        self._donations += 1
        if self._donations == _DONATIONS_TO_WARN:
            self._recorder.diagnostic("jax_steps_not_timed", self._queue[0].function.name)


def _is_over(array: Any) -> bool:
    """One that was donated cannot be asked. The call that took it then stands for both."""
    return array is not None and bool(array.is_deleted() or array.is_ready())
