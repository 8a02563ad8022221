"""A case: a script, its settings, and the fault that is planted in it."""

from dataclasses import dataclass

ALL = ()  # ranks
ONCE = 10**9  # as `every`


@dataclass(frozen=True)
class Fault:
    """Lengthens calls of one function. Each process counts its own calls, from 0."""

    function: str  # its qualified name
    ranks: tuple[int, ...]
    seconds: float = 0  # added to a call
    first_call: int = 0
    every: int = 1
    growth_s: float = 0  # added again with each call after the first
    in_background: bool = False  # in a thread or a loader's worker, beside the training loop
    kills: int = 0  # in so many attempts, the rank is killed at `first_call`


@dataclass(frozen=True)
class Settings:
    """A script reads those that apply to it."""

    ranks: int = 2
    torchrun: bool = False  # or else the script forks its ranks
    steps: int = 36
    step_s: float = 0.16  # slept in a step's forward and backward passes
    rollout_s: float = 0.16
    log_every: int = 4
    evaluate_every: int = 18
    save_every: int = 12
    save_in_background: bool = False
    accumulate: int = 1
    workers: int = 0
    zero_stage: int = 1
    tensor_parallel: int = 1
    optimizer: str = "AdamW"


@dataclass(frozen=True)
class Case:
    name: str
    script: str
    fault: Fault | None
    settings: Settings


class Script:
    """Makes the cases of one script, with settings that they share."""

    def __init__(self, prefix: str, file: str, **settings: object) -> None:
        self.prefix, self.file, self.settings = prefix, file, settings

    def __call__(self, name: str, fault: Fault | None = None, **settings: object) -> Case:
        merged = Settings(**self.settings | settings)
        return Case(f"{self.prefix}-{name}", self.file, fault, merged)


trainer = Script("trainer", "finetune_trainer.py")
accelerate = Script("accelerate", "classify_accelerate.py")
lightning = Script("lightning", "detect_lightning.py")
deepspeed = Script("deepspeed", "pretrain_deepspeed.py")
fsdp = Script("fsdp", "pretrain_fsdp.py", ranks=4, tensor_parallel=2, step_s=0.2)
ddp = Script("ddp", "distill_ddp.py")
grpo = Script("grpo", "grpo_loop.py", step_s=0.12)
actors = Script("actors", "actor_learner.py", ranks=4, steps=24, step_s=0.12)
elastic = Script("elastic", "resume_ddp.py", torchrun=True)

# One checkpoint comes before the kill, and no evaluation, which the ledger would count apart.
RESTARTED = {"torchrun": True, "steps": 28, "step_s": 0.3, "save_every": 14, "evaluate_every": 100}
