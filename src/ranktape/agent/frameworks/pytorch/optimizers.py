"""Records optimizers' updates, each with the number of its step."""

import itertools
import os
import sys
import threading
from typing import Any, Callable, Dict, List, Optional, Tuple

from ...import_hooks import after_import
from ...memory_use import memory_use
from ...recorder import Recorder, label
from ...wrapping import forget_with, raise_if_the_jobs
from .gpu_times import gpu_timer
from .phases import compiling_test, wrap
from .step_counter import step_counter
from .usage import is_used

_RESTART_COUNTS = ("TORCHELASTIC_RESTART_COUNT", "SLURM_RESTART_COUNT")
COUNTING_FRAMEWORKS = ("transformers", "lightning", "megatron")  # have a loop and a count

Update = Optional[Tuple[int, int]]  # an optimizer's id, and its range's; None if not recorded


class Updates:
    """Labels each optimizer with a number, and tells the step counter of its updates."""

    _labels: Dict[int, Tuple[Dict[Any, bytes], str, Any]] = {}  # noqa: RUF012 (one for the process)
    _numbers = itertools.count()

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._steps = recorder, step_counter(recorder)
        self._memory = memory_use(recorder)

    def begin(self, optimizer: Any) -> Update:
        steps, key = self._steps, id(optimizer)
        if steps.is_muted:
            return None
        if self._memory.phase:
            self._memory.enter("optimizer")
        parameter = _first_parameter(optimizer)
        variant = steps.framework, steps.begin_update(key, id(parameter))
        if key not in self._labels:
            self._follow_gpu(parameter)
            has_references = hasattr(optimizer, "__weakref__")
            reference = forget_with(optimizer, self._labels) if has_references else None
            self._labels[key] = {}, str(next(self._numbers)), reference
        labels, number, _ = self._labels[key]
        if variant not in labels:
            name, mode = type(optimizer).__name__ + ".step", "continued" if variant[1] else ""
            labels[variant] = label("optimizer", name, domain=variant[0], detail=number, mode=mode)
        return key, self._recorder.start_update(labels[variant])

    def _follow_gpu(self, parameter: Any) -> None:
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction():
            device = parameter.device if torch.is_tensor(parameter) else None
        if device and device.type == "cuda":
            self._memory.device = device.index
            gpu = gpu_timer(torch, self._recorder)
            if gpu:
                gpu.device, self._steps.after_step = device, gpu.end_step

    def end(self, update: Update) -> None:
        if update:
            self._recorder.end_range(update[1])
            if self._memory.phase:
                self._memory.enter("other")
            self._steps.end_update(update[0])


def _first_parameter(optimizer: Any) -> Any:
    try:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                return parameter
    except Exception as error:  # a scaler or an engine takes any object for an optimizer
        raise_if_the_jobs(error)
    return None


def record_optimizers(torch: Any, recorder: Recorder) -> None:
    updates = Updates(recorder)

    def begin_method(args: Any, _kwargs: Any) -> Update:
        return updates.begin(args[0] if args else None)

    def begin_scaled(args: Any, kwargs: Any) -> Update:
        return updates.begin(args[1] if len(args) > 1 else kwargs.get("optimizer"))

    # A step that the scaler skips never reaches the optimizer, and is a step all the same.
    scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
    wrap(torch, scaler, "step", begin_scaled, updates.end)

    base = sys.modules["torch.optim.optimizer"]
    if hasattr(base, "register_optimizer_step_pre_hook"):
        _hook_optimizers(torch, base, recorder.timed(updates.begin), recorder.timed(updates.end))
        return

    # Before 2.0 there are no hooks, but PyTorch wraps each class's step here, once.
    wrap_class = base.Optimizer._hook_for_profile

    def _hook_for_profile(self: Any) -> None:
        is_new = not getattr(type(self).step, "hooked", False)
        wrap_class(self)
        if is_new:
            wrap(torch, type(self), "step", begin_method, updates.end)

    base.Optimizer._hook_for_profile = _hook_for_profile


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stepping: List[Tuple[int, Update]] = []


def _hook_optimizers(
    torch: Any, base: Any, begin: Callable[[Any], Update], end: Callable[[Update], None]
) -> None:
    is_compiling, thread = compiling_test(torch), _Thread()

    def before_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if not is_compiling():
            thread.stepping.append((id(optimizer), begin(optimizer)))

    def after_step(optimizer: Any, _args: Any, _kwargs: Any) -> None:
        if is_compiling():
            return
        # A step that raised never got here. Its range stays open, and it counts as no step.
        while thread.stepping:
            key, update = thread.stepping.pop()
            if key == id(optimizer):
                end(update)
                return

    base.register_optimizer_step_pre_hook(before_step)
    base.register_optimizer_step_post_hook(after_step)


def mute_within(torch: Any, recorder: Recorder, owner: Any, method: str) -> None:
    """For a call in which optimizers step, though no step of training is taken."""
    steps = step_counter(recorder)

    def mute(_args: Any, _kwargs: Any) -> bool:
        was_muted, steps.is_muted = steps.is_muted, True
        return was_muted

    def restore(was_muted: bool) -> None:
        steps.is_muted = was_muted

    wrap(torch, owner, method, mute, restore)


def follow_optimizer_states(torch: Any, recorder: Recorder) -> None:
    """A job that resumes goes on from the count of steps in its optimizer's state.

    A job may also begin with another's state, to fine-tune. So the count is taken only in a process
    that its launcher has restarted, or that Accelerate is restoring.
    """
    steps = step_counter(recorder)

    def resume(args: Any, kwargs: Any) -> None:
        was_restarted = any(os.environ.get(name, "0") not in ("", "0") for name in _RESTART_COUNTS)
        is_counted = any(map(is_used, (*COUNTING_FRAMEWORKS, "deepspeed")))
        if (was_restarted or steps.is_resuming) and not (is_counted or steps.has_updated):
            saved = args[1] if len(args) > 1 else kwargs.get("state_dict")
            recorder.reach_step(_steps_taken(torch, saved))

    def mute_first_step(module: Any) -> None:
        # It steps with a learning rate of 0, to make the state that is saved or loaded.
        if hasattr(module, "_init_optim_state"):
            mute_within(torch, recorder, module, "_init_optim_state")

    wrap(torch, torch.optim.Optimizer, "load_state_dict", resume, lambda _: None)
    after_import("torch.distributed.checkpoint.state_dict", mute_first_step)


def _steps_taken(torch: Any, saved: Any) -> int:
    """As Adam and its like count them; 0 if unknown. To read a count on a GPU would wait for it."""
    try:
        with torch._C.DisableTorchFunction():
            counts = [state.get("step", 0) for state in saved["state"].values()]
            on_host = [it for it in counts if not torch.is_tensor(it) or it.device.type == "cpu"]
            return max([0, *map(int, on_host)])
    except Exception as error:  # the call itself will say what is wrong
        raise_if_the_jobs(error)
        return 0
