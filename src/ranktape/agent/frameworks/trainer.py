"""Transformers' Trainer: its `global_step`, checkpoints and evaluations."""

from typing import Any

from ..recorder import Recorder
from .hooks import Hooks


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    hooks = Hooks("transformers", recorder)
    trainer, callbacks, steps = module.Trainer, module.CallbackHandler, hooks.steps

    def begin_training(_handler: Any, args: Any, state: Any, *_: Any, **_kwargs: Any) -> None:
        hooks.note_use()
        steps.enter_loop(hooks.framework, state.global_step)

    def end_step(_handler: Any, args: Any, state: Any, *_: Any, **_kwargs: Any) -> None:
        if steps.framework == hooks.framework:
            steps.end_step(state.global_step)

    def has_checkpoint(_trainer: Any, *args: Any, **kwargs: Any) -> bool:
        return any((*args, *kwargs.values()))

    # A subclass may have a loop of its own, but it tells the callbacks of its steps all the same.
    hooks.around(callbacks, "on_train_begin", begin_training)
    hooks.around(callbacks, "on_step_end", end_step)
    hooks.around(callbacks, "on_train_end", after=steps.leave_loop)
    hooks.around(trainer, "train", hooks.note_use, steps.leave_loop)

    hooks.mark(trainer, "_save_checkpoint", "checkpoint")
    hooks.mark(trainer, "save_model", "checkpoint")
    hooks.mark(trainer, "_load_from_checkpoint", "restore")
    hooks.mark(trainer, "_load_optimizer_and_scheduler", "restore", has_checkpoint)
    hooks.mark(trainer, "evaluation_loop", "evaluation")
    hooks.mute(trainer, "evaluation_loop")
