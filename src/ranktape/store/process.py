"""What a tape says about its process, and what is concluded from all the processes together."""

from dataclasses import dataclass, field
from functools import cached_property

from ranktape.diagnostics import Diagnostic
from ranktape.runformat.identity import Identity, identify
from ranktape.runformat.tape_format import Work
from ranktape.store.capabilities import OF_A_TAPE, Capability

TRAINING_SOURCES = ("tensorflow", "jax", "optimizer")  # of steps that surely changed a model


@dataclass(frozen=True)
class ChildEnd:
    pid: int
    status: int  # an exit code, or minus a signal
    noticed_ns: int


@dataclass
class Recorded:
    """One tape's facts, as a segment stores them."""

    process_id: int
    pid: int
    start_ns: int
    last_seen_ns: int
    host: str | None = None
    ppid: int | None = None
    command: str | None = None
    clock: str | None = None
    lineage: list[str] = field(default_factory=list)  # "pid:start time" of itself, then ancestors
    forked_from: int | None = None
    environment: dict[str, str] = field(default_factory=dict)
    joined_rank: int | None = None  # from init_process_group
    joined_world_size: int | None = None
    joined_source: str | None = None  # what gave it that rank, if not PyTorch
    exit_code: int | None = None
    alive: bool = False
    python_version: str | None = None
    pytorch_version: str | None = None
    step_source: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    cupti_version: int | None = None
    names_seen: list[str] = field(default_factory=list)  # while it waited for a window
    samples: str | None = None  # what it samples, if it is ranktape's own process and not the job's
    child_ends: list[ChildEnd] = field(default_factory=list)
    frameworks: list[str] = field(default_factory=list)
    attach_delay_ns: int = 0  # from its start until it recorded more than Python's stacks
    has_only_stacks: bool = False  # a Python that never imported a framework
    worker_name: str | None = None  # of a Ray actor, or of a worker's tasks
    worker_group: str | None = None  # tells one start of Ray Train's workers from another
    work: int = 0  # a `Work`: what a Ray worker was last doing
    work_ms: int = 0  # when its last call began, or if it returned, when it did

    def note(self, code: str, detail: str = "", count: int = 1) -> None:
        self.diagnostics.append(Diagnostic(code, detail, count, self.process_id))


@dataclass(eq=False)
class Process:
    recorded: Recorded
    part: str
    parent: "Process | None" = None
    identity: Identity = field(default_factory=Identity)
    role: str = "helper"
    is_root: bool = False  # has a rank of its own, or no ancestor to take one from
    has_tape: bool = True
    is_bystander: bool = False  # see jobs/bystanders.py
    replaced_by_exec: bool = False
    status: int | None = None  # from its supervisor or parent: an exit code, or minus a signal
    attempt: int = 0
    format: str = "tape"
    capabilities: frozenset[str] = OF_A_TAPE
    clock_offset_ns: int = 0
    was_left: bool = False  # its recording was stopped, so its end is not known
    missed_a_call: bool = False  # a Ray worker that ended between calls, and was still needed

    @cached_property
    def announced(self) -> Identity:
        """What its environment says. A data loader's worker inherits this from its parent."""
        return identify(self.recorded.environment)

    @property
    def task(self) -> str | None:
        """One with no tape has no environment, but its supervisor read that."""
        task = self.announced.task if self.has_tape else self.identity.task
        return task or self.recorded.worker_name

    @property
    def rank(self) -> int | None:
        return self.identity.rank

    @property
    def pod(self) -> str | None:
        return self.recorded.environment.get("RANKTAPE_POD")

    @property
    def is_supervised(self) -> bool:
        return Capability.SUPERVISED in self.capabilities

    @property
    def joined(self) -> bool:
        return self.recorded.joined_rank is not None

    @property
    def trains(self) -> bool:
        return self.joined or self.recorded.step_source in TRAINING_SOURCES

    @property
    def exit_code(self) -> int | None:
        if self.status is None:
            # However Ray ends a worker between calls, its last call says how it did.
            is_idle = self.recorded.work in (Work.RETURNED, Work.RAISED) and not self.recorded.alive
            if is_idle and not self.missed_a_call:
                return int(self.recorded.work == Work.RAISED)
            return self.recorded.exit_code
        return self.status if self.status >= 0 else None

    @property
    def signal(self) -> int | None:
        return -self.status if self.status is not None and self.status < 0 else None

    @property
    def state(self) -> str:
        if self.was_left or self.recorded.work == Work.LEFT:
            return "detached"
        if self.recorded.alive and self.status is None:
            return "running"
        if self.exit_code is not None:
            return "failed" if self.exit_code else "finished"
        if Capability.LAST_CALLS in self.capabilities:
            return "unknown"
        # A capture does not say how its process ended.
        return "finished" if self.replaced_by_exec or not self.is_supervised else "killed"
