"""DeepSpeed: its engine's `global_steps` and checkpoints."""

from typing import Any, Optional, Tuple

from ..recorder import Recorder
from .hooks import RAISED, Hooks
from .pytorch.optimizers import COUNTING_FRAMEWORKS, Update, Updates
from .pytorch.usage import is_used, note_use


def attach(module: Any, recorder: Recorder, _level: str) -> None:
    hooks = Hooks("deepspeed", recorder)
    if hasattr(module, "PipelineEngine"):
        hooks.mark(module.PipelineEngine, "eval_batch", "evaluation")
        return
    engine_class, updates = module.DeepSpeedEngine, Updates(recorder)

    def follow_count(engine: Any) -> None:
        if not any(map(is_used, COUNTING_FRAMEWORKS)):
            recorder.reach_step(engine.global_steps)

    def engine_of(engine: Any, *_args: Any, **_kwargs: Any) -> Any:
        return engine

    def end_setup(engine: Any, result: Any) -> None:
        hooks.note_use()
        if result is not RAISED and engine.mp_world_size > 1:
            note_use(recorder, "tensor_parallel")

    def begin_update(engine: Any, *_args: Any, **_kwargs: Any) -> Tuple[Update, bool]:
        follow_count(engine)
        begun = updates.begin(engine), hooks.steps.is_muted
        hooks.steps.is_muted = True
        return begun

    def end_update(begun: Optional[Tuple[Update, bool]], _result: Any) -> None:
        if begun:
            hooks.steps.is_muted = begun[1]
            updates.end(begun[0])

    # Older releases of ZeRO step once, to allocate the optimizer's state.
    hooks.mute(engine_class, "__init__")
    hooks.around(engine_class, "__init__", engine_of, end_setup)
    # This is one update, in which ZeRO steps once for each group, or never after an overflow.
    hooks.around(engine_class, "_take_model_step", begin_update, end_update)
    hooks.around(engine_class, "load_checkpoint", engine_of, lambda it, _: follow_count(it))
    hooks.mark(engine_class, "load_checkpoint", "restore")
    hooks.mark(engine_class, "save_checkpoint", "checkpoint")
