"""Finds the rank whose end brought the job down, and tells it from a job ended from outside."""

from collections import defaultdict

from ranktape.analysis.failures.describe import (
    at_line,
    call_of,
    ending,
    ending_with_verb,
    stack_line,
    whereabouts,
    who,
    with_evidence,
)
from ranktape.analysis.failures.final_state import (
    NO_RANK,
    SIGABRT,
    SIGBUS,
    SIGHUP,
    SIGINT,
    SIGKILL,
    SIGTERM,
    FinalState,
    Rank,
)
from ranktape.analysis.failures.thresholds import AFTER_ERROR_NS, SHUTDOWN_NS
from ranktape.analysis.failures.waits import Wait
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame
from ranktape.util.wording import agreeing, capitalised, named_ranks

_ASKED_TO_END = (SIGHUP, SIGINT, SIGTERM)


def _manner(rank: Rank) -> tuple[int | None, int | None]:
    """A rank's exit code and signal. An end that nobody saw is most likely SIGKILL's."""
    return rank.exit_code, rank.signal or (SIGKILL if rank.state == "killed" else None)


class Deaths:
    def __init__(self, final: FinalState, waits: list[Wait]) -> None:
        self._scene = final
        self._waits = [wait for wait in waits if wait.awaited and not final.ended_unrecorded]
        self.first = self._find_first()

    def _last_ns(self, rank: Rank) -> int:
        """A killed rank's `end_ns` may be when its parent got round to noticing."""
        is_seen = rank.was_killed and not self._scene.ended_unrecorded
        return rank.seen_ns if is_seen or rank.end_ns is None else rank.end_ns

    def _place(self, rank: Rank) -> str:
        if raised := self._scene.exception(rank):
            is_recorded = not self._scene.ended_unrecorded and not self._scene.stack_outside(rank)
            step = f"{whereabouts(self._scene, rank)}, " if is_recorded else ""
            return f"{step}where it raised {raised[0]} {at_line(raised[1])}"
        stack = self._scene.stack_outside(rank)
        line = f", {at_line(stack.frames)}" if stack and stack.frames else ""
        if self._scene.ended_unrecorded:
            return f"after the recording had stopped{line}"
        if line:
            return f"outside the window{line}"
        return whereabouts(self._scene, rank)

    def _find_first(self) -> list[Rank]:
        ranks = self._scene.ranks
        left_early = {
            number
            for wait in self._waits
            if wait.reason == "never_entered"
            and (wait.timed_out or wait.waited_ns > self._scene.min_stall_ns)
            for number in wait.awaited
        }
        ended = [
            rank
            for rank in ranks.values()
            if rank.has_ended and (rank.state != "finished" or rank.rank in left_early)
        ]
        if not ended:
            return []
        # Where a recording broke off, the last sign of life is not the end.
        earliest_ns = min(
            (self._last_ns(rank) for rank in ended if not rank.is_truncated), default=0
        )
        ended = [
            rank
            for rank in ended
            if not earliest_ns or self._last_ns(rank) <= earliest_ns + SHUTDOWN_NS
        ]
        numbers = {rank.rank for rank in ended}
        victims = {
            n for wait in self._waits if not numbers.isdisjoint(wait.awaited) for n in wait.waiters
        }

        def suspicion(rank: Rank) -> int:
            """Least for the likeliest. Launchers send SIGTERM, and libraries abort on errors."""
            if rank.signal and rank.signal not in (*_ASKED_TO_END, SIGABRT):
                return 0
            return 1 + (rank.signal in _ASKED_TO_END) + 2 * (rank.rank in victims)

        best = min(ended, key=lambda rank: (suspicion(rank), self._last_ns(rank)))
        return [
            rank
            for rank in ended
            if (suspicion(rank), _manner(rank)) == (suspicion(best), _manner(best))
        ]

    @property
    def _others(self) -> list[Rank]:
        numbers = {rank.rank for rank in self.first}
        return [rank for rank in self._scene.ranks.values() if rank.rank not in numbers]

    @property
    def _wait(self) -> Wait | None:
        numbers = {rank.rank for rank in self.first}
        return next((wait for wait in self._waits if not numbers.isdisjoint(wait.awaited)), None)

    @property
    def was_alone(self) -> bool:
        """Whether the first to end did so by themselves, while others went on or needed them."""
        if not self.first or not (others := self._others):
            return False
        first, wait = self.first[0], self._wait
        if all(rank.state == "finished" for rank in others):
            return any(rank.active_ns > self._last_ns(first) + SHUTDOWN_NS for rank in others)
        if (
            any(rank.seen_ns > self._last_ns(first) + SHUTDOWN_NS for rank in others)
            and not first.is_truncated
        ):
            return True
        [(was_interrupted, launcher_failed)] = self._scene.query("launchers")
        if was_interrupted or any(rank.signal == SIGINT for rank in self._scene.ranks.values()):
            return False
        if first.signal in _ASKED_TO_END and any(rank.signal == first.signal for rank in others):
            return False
        if any(not rank.has_ended or _manner(rank) != _manner(first) for rank in others):
            return True
        # All ended alike, so only an error in a peer's call shows that these went first.
        return wait is not None and any(
            waiter.timed_out
            and (
                first.exit_code is not None
                or launcher_failed
                or self._scene.ranks[number].seen_ns
                > waiter.start_ns + waiter.waited_ns + AFTER_ERROR_NS
            )
            for number, waiter in wait.waiters.items()
        )

    def fault(self) -> Finding:
        final, ranks, first, wait = self._scene, self.first, self.first[0], self._wait
        place = self._place(first)
        if first.state == "finished":
            reason, what = "exited_early", f"exited early with code 0, {place}."
            advice = "Give every rank the same number of steps; uneven data is the usual cause."
        else:
            how = f"with exit code {first.exit_code}" if first.exit_code else ending(first)
            reason, what = "died_first", f"died first, {how}, {place}."
            advice = _advice(first)
        summary = f"{capitalised(who(ranks))} {what}"
        if wait:
            them = agreeing(ranks, "it", "them")
            summary += f" {capitalised(named_ranks(wait.waiters))} waited for {them} in "
            summary += f"{call_of(final, wait)}."
        numbers = [rank.rank for rank in ranks]
        finding = Finding("dead_rank", numbers, summary, advice, details={"reason": reason})
        finding.evidence = _fates(self._others)
        return with_evidence(final, finding, ranks, wait)

    def cancellation(self) -> Finding | None:
        """Slurm sends SIGTERM to every rank. Those that have no handler for it go first."""
        ranks, first = self.first, self.first[0]
        if first.signal != SIGTERM or not first.is_in_slurm:
            return None
        summary = (
            f"{capitalised(who(ranks))} {agreeing(ranks, 'was', 'were')} {ending(first)}, which "
            "is how Slurm ends a job that is cancelled, preempted or out of time."
        )
        finding = Finding("killed", [], summary, details={"reason": "killed"})
        finding.evidence = _fates(self._others)
        return with_evidence(self._scene, finding, ranks)

    def note(self) -> Finding | None:
        """A note on an end that is no one rank's fault."""
        ranks = [rank for rank in self._scene.ranks.values() if rank.state in ("failed", "killed")]
        if not ranks:
            return None
        first = next((rank for rank in ranks if rank.signal == SIGINT), None) or next(
            (rank for rank in self.first if rank in ranks), ranks[0]
        )
        verb = "" if first.exit_code is not None else agreeing(ranks, "was ", "were ")
        summary = f"{capitalised(who(ranks))} {verb}{ending(first)}"
        if len(ranks) == 1:
            summary += f" {self._place(first)}."
        else:
            summary += f" at about the same time, rank {first.rank} "
            summary += f"{self._place(first)}. None was seen to stall or to go first."
        advice = "The job's own output says why." if first.state == "failed" else ""
        finding = Finding(first.state, [], summary, advice, details={"reason": first.state})
        finding.evidence = _fates(ranks) if len({_manner(rank) for rank in ranks}) > 1 else []
        return with_evidence(
            self._scene, finding, [first, *(rank for rank in ranks if rank is not first)]
        )


def find_dead_worker(final: FinalState, waits: list[Wait]) -> Finding | None:
    """A rank that failed because its loader's worker had died."""
    dead = [(rank, worker) for rank in final.ranks.values() if (worker := final.dead_worker(rank))]
    if not dead:
        return None
    rank, worker = min(dead, key=lambda pair: pair[0].active_ns)
    how = ending_with_verb(worker)
    summary = (
        f"A data loader worker (pid {worker.pid}) of {who([rank])} {how}, and so that rank "
        f"{ending(rank)}, {whereabouts(final, rank)}."
    )
    if worker.signal == SIGKILL:
        advice = (
            f"Look in `dmesg` on {rank.host} for the out-of-memory killer. Fewer workers, or a "
            "lower prefetch_factor, need less memory."
        )
    elif worker.signal == SIGBUS:
        advice = "Workers pass batches through shared memory. See whether /dev/shm is full."
    else:
        advice = "Run with num_workers=0 and PYTHONFAULTHANDLER=1 to see where the dataset crashes."
    stack = final.last_stack_of(worker)
    frames = stack.frames if stack else []
    details = {
        "reason": "died_first",
        "worker": {"pid": worker.pid, "signal": worker.signal, "exit_code": worker.exit_code},
    }
    ranks = [rank, *(other for other, _ in dead if other is not rank)]
    numbers = sorted(other.rank for other in ranks if other.rank != NO_RANK)
    finding = Finding("dead_rank", numbers, summary, advice, "data", details=details)
    finding.evidence = _fates([other for other in final.ranks.values() if other is not rank])
    if where := user_frame(frames):
        finding.where = where
        finding.evidence.append(stack_line("The worker's last Python stack", frames))
    wait = next((wait for wait in waits if rank.rank in wait.awaited), None)
    return with_evidence(final, finding, ranks, wait)


def _fates(ranks: list[Rank]) -> list[str]:
    by_fate = defaultdict(list)
    for rank in ranks:
        by_fate[ending(rank) if rank.has_ended else "still running"].append(rank.rank)
    return [f"{capitalised(named_ranks(numbers))}: {fate}." for fate, numbers in by_fate.items()]


def _advice(rank: Rank) -> str:
    if rank.pod and _manner(rank)[1] in (SIGKILL, *_ASKED_TO_END):
        namespace, _, name = rank.pod.rpartition("/")
        return f"`kubectl describe pod -n {namespace} {name}` says if it was evicted or OOMKilled."
    if _manner(rank)[1] == SIGKILL:
        return (
            f"Look in `dmesg` on {rank.host} for the out-of-memory killer, and in the job's limits."
        )
    if rank.signal in _ASKED_TO_END:
        return f"Something asked rank {rank.rank} to end. See the scheduler's log for {rank.host}."
    hint = " PYTHONFAULTHANDLER=1 prints its stack at a crash." if rank.signal else ""
    return f"Read rank {rank.rank}'s error first; those of the others follow from it.{hint}"
