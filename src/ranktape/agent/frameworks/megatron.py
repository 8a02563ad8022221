"""Megatron-LM: its iterations, checkpoints and evaluations. This has never run."""

from typing import Any, Optional

from ..recorder import Recorder
from .hooks import RAISED, Hooks


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    if not hasattr(module, "train_step"):
        return  # `megatron.training` was the loop's module, and is now its package
    hooks = Hooks("megatron", recorder)

    def begin_step(*_args: Any, **_kwargs: Any) -> int:
        finished: int = module.get_args().curr_iteration
        hooks.steps.enter_loop(hooks.framework, finished)
        return finished

    def end_step(finished: Optional[int], result: Any) -> None:
        if finished is not None and result is not RAISED:
            hooks.steps.end_step(finished + 1)
        hooks.steps.leave_loop()

    hooks.around(module, "setup_model_and_optimizer", hooks.note_use)
    hooks.around(module, "train_step", begin_step, end_step)
    hooks.mark(module, "save_checkpoint", "checkpoint")
    hooks.mark(module, "load_checkpoint", "restore")
    hooks.mark(module, "evaluate", "evaluation")
