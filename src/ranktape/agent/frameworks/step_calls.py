"""What the adapters of TensorFlow and JAX share: both run a step as one call."""

import sys
from typing import Any, Callable, Hashable, Optional, Set

from ..memory_use import memory_use
from ..recorder import Recorder, label
from ..wrapping import hide_agent, replace


class StepCalls:
    """native/python/framework_calls.h says what happens between `enter` and `leave`."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._leader: Hashable = None
        self._since_leader: Set[Hashable] = set()
        self._enter, self.leave = recorder.builtin("enter_call"), recorder.builtin("leave_call")
        self._has_tf_data = False
        self.has_stepped = False
        self.is_synchronous = False  # the ranks are known to wait for each other in each step

    def enter(self) -> None:
        # Only now, since a job that trains with PyTorch has its own waits for data.
        if not self._has_tf_data and "tensorflow" in sys.modules:
            self._has_tf_data = True
            self._recorder.function("time_tf_data", None)()
        self._enter(self.is_synchronous)

    def leads(self, key: Hashable) -> bool:
        """Whether this update marks the steps. Of those that alternate, as in a GAN, one does."""
        if self._leader is None or key == self._leader or key in self._since_leader:
            self._leader = key
            self._since_leader.clear()
            return True
        self._since_leader.add(key)
        return False

    def end_range(self, begun: Optional[int], has_stepped: bool = False) -> None:
        if begun is not None and has_stepped:
            self.has_stepped = True
            memory_use(self._recorder).end_step()
            self._recorder.end_step_range(begun)
        elif begun:
            self._recorder.end_range(begun)

    def follow_callbacks(
        self, owner: Any, name: str, domain: str, is_in_step: Callable[..., bool] = lambda *_: True
    ) -> None:
        """Python that a compiled step calls is the rank's own time, even if it sleeps."""
        original, recorder = getattr(owner, name), self._recorder
        begin, end = recorder.builtin("begin_callback"), recorder.builtin("end_callback")
        fields = label("callback", "Python callback", domain=domain)

        def recorded(*args: Any, **kwargs: Any) -> Any:
            begun = recorder.start_range(fields) if is_in_step(*args) else None
            if begun is not None:
                begin()
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_agent(error)  # TensorFlow puts the traceback into its error's message
                raise
            finally:
                if begun is not None:
                    end()
                    recorder.end_range(begun)

        replace(owner, name, recorded)
