"""Where each rank stands at the end of the recording."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ranktape.analysis.failures.thresholds import (
    LONGEST_STEPS,
    MIN_LIVE_STALL_NS,
    MIN_STALL_NS,
    SHUTDOWN_NS,
    USUAL_STEPS,
)
from ranktape.analysis.stored import stored_rows
from ranktape.model.collectives.groups import group_label
from ranktape.model.steps.sources import step_source
from ranktape.model.steps.warm_up import count_warm_up
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

SIGHUP, SIGINT, SIGABRT, SIGBUS, SIGKILL, SIGTERM = 1, 2, 6, 7, 9, 15  # as on the job's Linux
NO_RANK = -1  # the one process of a job that has no ranks

_PACKAGE = "analysis.failures"


class OpenRange(NamedTuple):
    kind: str
    name: str
    mode: str | None  # a module's `no_grad` or `evaluation`


class Stack(NamedTuple):
    taken_ns: int
    frames: list[str]  # outermost first
    since_ns: int  # when another was last seen

    @property
    def lasted_ns(self) -> int:
        return self.taken_ns - self.since_ns


class LoaderWorker(NamedTuple):
    process_id: int
    pid: int
    is_running: bool
    exit_code: int | None
    signal: int | None
    end_ns: int | None


@dataclass(frozen=True)
class Rank:
    """One rank's last work and signs of life. A time is 0 for what never happened."""

    rank: int
    process_id: int | None
    host: str | None
    state: str
    exit_code: int | None
    signal: int | None
    active_ns: int  # its last work
    batch_ns: int  # its last module call or fetch
    evaluated_ns: int
    saved_ns: int
    stepped_ns: int
    sampled_ns: int  # its last Python stack
    measured_ns: int  # its last host metrics
    end_ns: int | None
    last_step: int | None
    last_phase: str | None
    last_range: str | None
    has_run_forward: bool
    is_truncated: bool  # its recording broke off, so its silence says nothing
    lacks_kernels: bool  # CUPTI has not given the records of all that it launched
    node: str | None
    pod: str | None
    is_server: bool  # TensorFlow's parameter server, or a coordinator's worker
    is_in_slurm: bool

    @property
    def has_ended(self) -> bool:
        return self.state in ("finished", "failed", "killed")

    @property
    def is_end_known(self) -> bool:
        return self.exit_code is not None or self.signal is not None

    @property
    def was_killed(self) -> bool:
        """Whether it ended with no time to shut down. Python shuts down after Ctrl-C."""
        return self.state == "killed" and self.signal != SIGINT

    @property
    def seen_ns(self) -> int:
        """When the job's code was last known to be running or blocked, and being recorded.

        Host metrics go on while Python shuts down, and are on another tape, which in a live run
        is read at another time. So Python's samples are preferred.
        """
        trusts_metrics = not self.is_truncated and (self.was_killed or not self.sampled_ns)
        return max(self.active_ns, self.sampled_ns, self.measured_ns if trusts_metrics else 0)

    @property
    def silent_ns(self) -> int:
        return 0 if self.is_truncated else self.seen_ns - self.active_ns


def _is_at_work(frames: list[str]) -> bool:
    """Whether a loader's worker is in anything but its wait for the next index."""
    return any(
        outer.startswith("_worker_loop (") and "/multiprocessing/" not in inner
        for outer, inner in itertools.pairwise(frames)
    )


class FinalState:
    is_dumped = False  # all that is known is the ranks' last calls

    def __init__(self, run: Run, attempt: int) -> None:
        self._run, self._attempt = run, int(attempt)

    def query(self, name: str, **numbers: int) -> list[tuple[Any, ...]]:
        text = load_query(_PACKAGE, name, attempt=self._attempt, **self._fragments(), **numbers)
        return stored_rows(self._run, text, self._diagnostics)

    def _fragments(self) -> dict[str, object]:
        parts = ("calls", "samples")
        return {part: load_query(_PACKAGE, part, attempt=self._attempt) for part in parts}

    @cached_property
    def _diagnostics(self) -> list[tuple[Any, ...]]:
        """The queries read these too, and they may change while the events stay the same."""
        return self._run.sql(
            "select distinct code, process_id from diagnostics order by all"
        ).fetchall()

    @cached_property
    def ranks(self) -> dict[int, Rank]:
        """The ranks that left a trace.

        A parameter server is silent, and is killed after the job. So it
        counts only if it is dead and the workers did not finish.
        """
        present = [rank for rank in self._every_rank if rank.state != "missing"]
        workers = [rank for rank in present if not rank.is_server]
        is_needed = any(rank.state != "finished" for rank in workers) or not workers
        return {
            rank.rank: rank
            for rank in present
            if not rank.is_server or (is_needed and rank.state in ("failed", "killed"))
        }

    @cached_property
    def missing(self) -> set[int]:
        return {rank.rank for rank in self._every_rank if rank.state == "missing"}

    @cached_property
    def _every_rank(self) -> list[Rank]:
        return [Rank(*row) for row in self.query("ranks")]

    @cached_property
    def is_live(self) -> bool:
        return not all(rank.has_ended for rank in self.ranks.values())

    @cached_property
    def ended_unrecorded(self) -> bool:
        """Whether the window closed before the end, so the ranks' last work is unknown."""
        ends = [rank.end_ns for rank in self.ranks.values() if rank.is_end_known and rank.end_ns]
        recorded_ns = max((rank.seen_ns for rank in self.ranks.values()), default=0)
        has_work = any(rank.last_range for rank in self.ranks.values())
        return has_work and bool(ends) and min(ends) > recorded_ns + 2 * SHUTDOWN_NS

    @cached_property
    def has_steps(self) -> bool:
        return any(rank.stepped_ns for rank in self.ranks.values())

    @cached_property
    def _pace_ns(self) -> tuple[int, int]:
        """The usual step after the warm-up, and the longest that the job got over."""
        if not self.has_steps:
            [(usual_ns, longest_ns)] = self.query("pace_of_calls")
            return int(usual_ns), int(longest_ns)
        numbers, lengths_ns, sources = map(np.array, zip(*self.query("pace"), strict=True))
        warm_up = count_warm_up(numbers, lengths_ns, step_source(sources[0]))
        # A job that stops after a step or two has too few for that rule.
        timed_ns = lengths_ns[max(warm_up, 1) :]
        if not len(timed_ns):
            return 0, int(lengths_ns[0])
        return int(np.median(timed_ns)), int(timed_ns.max())

    @cached_property
    def min_stall_ns(self) -> int:
        """The least wait that can be a stall. A shorter one is part of any step."""
        floor_ns = MIN_LIVE_STALL_NS if self.is_live else MIN_STALL_NS
        return max(floor_ns, USUAL_STEPS * self._pace_ns[0])

    @cached_property
    def stall_ns(self) -> int:
        """The wait beyond which the job has never got over one."""
        return max(self.min_stall_ns, LONGEST_STEPS * self._pace_ns[1])

    @cached_property
    def _stacks(self) -> dict[tuple[int | None, bool], Stack]:
        """By process, and by whether it is from outside a window."""
        return {
            (process_id, is_outside): Stack(taken_ns, frames or [], since_ns)
            for process_id, is_outside, taken_ns, frames, since_ns in self.query("stacks")
        }

    @cached_property
    def _loader_workers(self) -> dict[int | None, list[LoaderWorker]]:
        found: dict[int | None, list[LoaderWorker]] = {}
        for parent_id, *row in self.query("loader_workers"):
            found.setdefault(parent_id, []).append(LoaderWorker(*row))
        return found

    @cached_property
    def _group_labels(self) -> dict[str, str | None]:
        return {name: group_label(description) for name, description in self.query("groups")}

    def group_named(self, group: str) -> str:
        """`tp` and the like, or else the name that it has in the tables."""
        return self._group_labels.get(group) or group

    @cached_property
    def _open_ranges(self) -> dict[int | None, list[tuple[str, str, str | None]]]:
        return dict(self.query("open_ranges"))

    def last_stack(self, rank: Rank) -> Stack | None:
        """The last from inside a window."""
        return self._stacks.get((rank.process_id, False))

    def stack_outside(self, rank: Rank) -> Stack | None:
        """The last of all, if that is from outside a window."""
        stack = self._stacks.get((rank.process_id, True))
        return stack if stack and stack.taken_ns > max(rank.sampled_ns, rank.active_ns) else None

    def exception(self, rank: Rank) -> tuple[str, list[str]] | None:
        """The type and the frames of the exception that ended it."""
        stacks = dict(self.query("exceptions")) if rank.exit_code else {}
        return (own[-1], own[:-1]) if (own := stacks.get(rank.process_id)) else None

    def stack_in_call(self, rank: Rank, start_ns: int) -> list[str]:
        """The frames in which it waited for the collective that it entered then."""
        rows = self.query(
            "stack_in_call", process_id=rank.process_id or 0, start_ns=start_ns, never=NEVER
        )
        return (rows[0][0] or []) if rows else []

    def dead_worker(self, rank: Rank) -> LoaderWorker | None:
        """A loader's worker that died as its rank failed. The rank itself ends the rest."""
        dead = [
            worker
            for worker in self._loader_workers.get(rank.process_id, [])
            if (worker.exit_code or worker.signal not in (None, SIGINT, SIGTERM, SIGHUP))
            and (worker.end_ns or 0) > rank.active_ns - SHUTDOWN_NS
        ]
        return dead[0] if dead and rank.state == "failed" else None

    def last_stack_of(self, worker: LoaderWorker) -> Stack | None:
        return self._stacks.get((worker.process_id, False))

    def stuck_worker(self, rank: Rank) -> tuple[LoaderWorker, Stack] | None:
        """Of the workers that a rank waits for, the one that has been on one line the longest."""
        if not any("_get_data (" in frame for frame in self.present_stack(rank)):
            return None
        busy = [
            (worker, stack)
            for worker in self._loader_workers.get(rank.process_id, [])
            if (stack := self.last_stack_of(worker))
            and stack.taken_ns >= rank.active_ns
            and _is_at_work(stack.frames)
        ]
        return min(busy, key=lambda pair: pair[1].since_ns, default=None)

    def present_stack(self, rank: Rank) -> list[str]:
        """The rank's Python frames; none if it has moved on since its last sample."""
        stack = self.last_stack(rank)
        return stack.frames if stack and stack.taken_ns >= rank.active_ns else []

    def open_ranges(self, rank: Rank) -> list[OpenRange]:
        return [OpenRange(*row) for row in self._open_ranges.get(rank.process_id, [])]

    def is_in_step_call(self, rank: Rank) -> bool:
        return any(open_range.kind in ("step", "call") for open_range in self.open_ranges(rank))

    def is_held_in_call(self, rank: Rank) -> bool:
        """Whether its own data or its own Python holds up the framework's call."""
        kinds = {open_range.kind for open_range in self.open_ranges(rank)}
        return self.is_in_step_call(rank) and bool(kinds & {"data", "callback"})

    def callback_stack(self, rank: Rank) -> list[str]:
        """The Python that the framework runs for such a call, if any."""
        rows = self.query("callback_stacks") if self.is_held_in_call(rank) else []
        for process_id, taken_ns, frames in rows:
            if process_id == rank.process_id and taken_ns >= rank.active_ns:
                return list(frames or [])
        return []
