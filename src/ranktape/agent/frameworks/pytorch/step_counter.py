"""Counts a process's steps as they end, for `--steps` and for the number in each update's range."""

from typing import Any, Callable, Dict, Optional, Set

from ...memory_use import memory_use
from ...recorder import Recorder, label


class StepCounter:
    """A framework that has a loop of its own says when a step ends. Otherwise the optimizers do.

    Then one optimizer, the leader, is counted, so that several that take turns count once. A
    scaler's or a wrapper's step holds the optimizer's own, and only the first end counts.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._memory = recorder, memory_use(recorder)
        self.framework = ""  # the one whose loop is running
        self.is_muted = False  # optimizers that step now make no update of their own
        self.is_resuming = False  # a framework is restoring the job's own state
        self.has_updated = False
        # For each optimizer, the parameters that it has updated since the last backward pass.
        self.updated: Optional[Dict[int, Set[int]]] = None
        self.after_step: Callable[[], object] = bool
        self._offset = 0
        self._is_step_begun = False
        self._leader = 0
        self._is_under_way = False
        self._done_without_leader: Set[int] = set()
        self._updates = self._updates_before = 0  # the leader's, in this step and in the last

    def begin_update(self, key: int, parameters: int) -> bool:
        """Whether the update continues the step of the one before. Both arguments are ids."""
        self.has_updated = True
        if self.framework:
            continues, self._is_step_begun = self._is_step_begun, True
            return continues
        if self._is_next_group(key, parameters):
            if key == self._leader:
                self._is_under_way = True
                self._updates += 1
            return True
        if not self._leader or key in self._done_without_leader:
            self._leader = key
        if key == self._leader:
            self._done_without_leader.clear()
            if not self._is_under_way:
                if self._updates < self._updates_before:  # the update that was to end it never came
                    self._recorder.end_step()
                self._updates_before, self._updates = self._updates or 1, 1
                self._is_under_way = True
        return False

    def _is_next_group(self, key: int, parameters: int) -> bool:
        """Whether the optimizer applies the same gradients to other parameters, as ZeRO's does."""
        # The lack of a backward pass alone shows nothing, since a CUDA graph may have run that.
        if self.updated is None:
            return False
        earlier = self.updated.get(key)
        if earlier is None:
            self.updated[key] = {parameters}
        elif parameters not in earlier:
            earlier.add(parameters)
            return True
        return False

    def end_update(self, key: int) -> None:
        if self.framework:
            return
        if key != self._leader:
            self._done_without_leader.add(key)
        elif self._is_under_way:
            self._is_under_way = False
            if self._updates == self._updates_before:
                self._memory.end_step()
                self._recorder.end_step()
                self.after_step()

    def enter_loop(self, framework: str, finished: int) -> None:
        """Numbers never go back, so a second run in one process counts on from the first."""
        self.framework, self._is_step_begun = framework, False
        self._offset = self._recorder.reach_step(finished) - finished

    def end_step(self, finished: int) -> None:
        """The framework has now finished so many steps."""
        recorder = self._recorder
        if not self._is_step_begun:  # it skipped the update, or its optimizer is not PyTorch's
            begun = recorder.start_update(label("optimizer", "no update", domain=self.framework))
            recorder.end_range(begun)
        self._is_step_begun = False
        self._memory.end_step()
        recorder.reach_step(finished + self._offset)
        self.after_step()

    def leave_loop(self, *_: Any) -> None:
        self.framework = ""


_counter: Optional[StepCounter] = None


def step_counter(recorder: Recorder) -> StepCounter:
    """The process's one counter, which all adapters share, so that nested frameworks count once."""
    global _counter
    if _counter is None:
        _counter = StepCounter(recorder)
    return _counter
