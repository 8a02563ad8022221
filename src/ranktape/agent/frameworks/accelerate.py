"""Accelerate: its checkpoints. It has no count of steps, so its optimizer's state gives one."""

from typing import Any

from ..recorder import Recorder
from .hooks import Hooks


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    hooks, accelerator = Hooks("accelerate", recorder), module.Accelerator

    def begin_resuming(*_args: Any, **_kwargs: Any) -> None:
        hooks.steps.is_resuming = True

    def end_resuming(*_: Any) -> None:
        hooks.steps.is_resuming = False

    hooks.around(accelerator, "prepare", hooks.note_use)
    hooks.around(accelerator, "load_state", begin_resuming, end_resuming)
    hooks.mark(accelerator, "load_state", "restore")
    hooks.mark(accelerator, "save_state", "checkpoint")
