"""Finds the ranks that ran out of memory. A SIGKILL counts only with the kernel's own count."""

from collections.abc import Iterator
from dataclasses import dataclass

from ranktape.analysis.failures.describe import at_line, phase_of, stack_line, whereabouts, who
from ranktape.analysis.failures.final_state import (
    NO_RANK,
    SIGBUS,
    SIGKILL,
    FinalState,
    LoaderWorker,
    Rank,
)
from ranktape.analysis.failures.thresholds import SHUTDOWN_NS
from ranktape.analysis.findings import Finding
from ranktape.analysis.memory import reasons, thresholds
from ranktape.analysis.memory.counters import last_readings, limit_of, query
from ranktape.analysis.memory.growth import Growth
from ranktape.store.run import Run
from ranktape.util.frames import user_frame
from ranktape.util.wording import capitalised, counted, size

_CAUGHT_GRAVITY = 30  # below a straggler's
_NOT_THE_KERNEL = (
    "The kernel counted no OOM kill, so a process sent that signal. See the logs of the scheduler, "
    "and of anything that watches memory, such as earlyoom."
)
_MEMORIES = {"CUDA allocator": "gpu", "GPU": "gpu", "host": "host", "/dev/shm": "shared"}
_NOUNS = {"gpu": "GPU memory", "host": "host memory", "shared": "shared memory"}


@dataclass(frozen=True)
class _Refusal:
    rank: Rank
    source: str  # a key of _MEMORIES
    time_ns: int
    frames: list[str]
    count: int
    last_step: int | None  # that had ended
    device: int | None

    @property
    def is_fatal(self) -> bool:
        """Whether the rank failed with no step and little other work after it."""
        rank = self.rank
        is_last = rank.stepped_ns < self.time_ns and rank.active_ns < self.time_ns + SHUTDOWN_NS
        return rank.state in ("failed", "killed") and is_last


def explain_stop(
    run: Run, attempt: int, failures: list[Finding], growths: list[Growth]
) -> list[Finding]:
    """Adds the findings `out_of_memory`. One that ended the job comes first, with the advice."""
    stops = [own for own in failures if own.is_fault or own.kind in ("failed", "killed")]
    search = _Shortages(run, attempt, growths)
    shortages = search.find(has_stopped=bool(stops))
    if not any(shortage.details["is_fatal"] for shortage in shortages):
        for stop in stops:
            if "out-of-memory killer" in stop.advice and search.rules_out_killer():
                stop.advice = _NOT_THE_KERNEL
        return failures + shortages
    for stop in stops:
        stop.advice = ""
    return shortages + failures


class _Shortages:
    def __init__(self, run: Run, attempt: int, growths: list[Growth]) -> None:
        self._run, self._attempt, self._growths = run, attempt, growths
        self._final = FinalState(run, attempt)
        self._parts = {row["process_id"]: row["part"] for row in run.origin.processes}

    def find(self, has_stopped: bool) -> list[Finding]:
        """`has_stopped` says that the job failed, was killed or hangs."""
        found = list(self._refused(has_stopped))
        if has_stopped and not any(finding.details["is_fatal"] for finding in found):
            found += filter(None, [self._killed() or self._bus_error()])
        return found

    def _growth(self, rank: Rank, *memories: str) -> Growth | None:
        own = (it for it in self._growths if it.process_id == rank.process_id)
        own = (growth for growth in own if growth.memory in memories)
        return max(own, key=lambda growth: growth.trend.grown_bytes, default=None)

    def _refused(self, has_stopped: bool) -> Iterator[Finding]:
        if not (rows := query(self._run, "refusals", attempt=self._attempt)):
            return
        ranks = {rank.process_id: rank for rank in self._final.ranks.values()}
        refusals = [_Refusal(ranks[key], *row) for key, *row in rows if key in ranks]
        if fatal := [refusal for refusal in refusals if refusal.is_fatal]:
            # The allocator's own word comes before the exception that follows from it.
            yield self._of_refusals(fatal, f"ran out of {_NOUNS[_MEMORIES[fatal[0].source]]}")
        elif refusals:
            refusals.reverse()
            last = refusals[0]
            times = f", the last of {counted(last.count, 'time')}," if last.count > 1 else ""
            finding = self._of_refusals(refusals, f"ran out of GPU memory{times}", ", and went on")
            # Tuners try sizes until one fails. A rank that skips a batch may hang the others.
            is_tuning = (last.last_step or 0) < thresholds.WARM_UP_STEPS
            is_recent = (last.rank.last_step or 0) - (last.last_step or 0) <= 1
            if not (has_stopped and is_recent):
                finding.lesser_gravity = 0 if is_tuning else _CAUGHT_GRAVITY
            yield finding

    def _of_refusals(self, refusals: list[_Refusal], what: str, sequel: str = "") -> Finding:
        first = refusals[0]
        rank, memory = first.rank, _MEMORIES[first.source]
        assert rank.process_id is not None
        readings = last_readings(self._run, rank.process_id, first.time_ns)
        if first.source == "CUDA allocator":
            reason = reasons.gpu_reason(readings, self._growth(rank, "gpu"))
        elif memory == "gpu":
            reason = reasons.library_reason(readings)
        elif memory == "host":
            reason = reasons.host_reason(readings, self._growth(rank, "host"))
        else:
            reason = reasons.shared_reason(readings, self._growth(rank, "shared"))
        step = (
            "before its first step" if first.last_step is None else f"after step {first.last_step}"
        )
        if first.last_step is not None and first.source == "CUDA allocator":
            step = f"in step {first.last_step + 1}"
        place = ", ".join([step, *([at_line(first.frames)] if first.frames else [])])
        ranks = list({refusal.rank: None for refusal in refusals})
        opening = f"{capitalised(who(ranks))} {what}"
        opening += f" {place}" if len(ranks) == 1 else f", rank {rank.rank} {place}"
        finding = _finding(ranks, f"{opening}{sequel}.", memory, reason, first.is_fatal)
        finding.where = user_frame(first.frames)
        finding.details |= {"device": first.device, "count": first.count}
        if first.frames:
            finding.evidence.append(stack_line("The stack that asked", first.frames))
        return finding

    def _victims(self) -> Iterator[tuple[Rank, LoaderWorker | None, int, int]]:
        """Those that SIGKILL may have ended, each with its last sign of life and its latest end."""
        for rank in self._final.ranks.values():
            worker = self._final.dead_worker(rank)
            if worker and worker.signal == SIGKILL and worker.end_ns:
                yield rank, worker, worker.end_ns - thresholds.KILL_SLACK_NS, worker.end_ns
            elif rank.state == "killed" and rank.signal in (None, SIGKILL):
                end_ns = max(rank.end_ns or 0, rank.seen_ns + thresholds.KILL_SLACK_NS)
                yield rank, None, rank.seen_ns, end_ns

    def _killed(self) -> Finding | None:
        if not (victims := sorted(self._victims(), key=lambda victim: victim[2])):
            return None
        for part, since_ns, until_ns, count in query(self._run, "kills"):
            own = [
                (rank, worker, seen_ns)
                for rank, worker, seen_ns, end_ns in victims
                if self._parts[rank.process_id] == part
                and seen_ns <= until_ns
                and since_ns <= end_ns
            ]
            if own and count:
                # If more died than it killed, it took the largest, and a launcher the rest.
                own.sort(key=lambda victim: -self._resident(victim[0], victim[2]))
                return self._of_kill([rank for rank, *_ in own[:count]], *own[0][1:])
        return None

    def rules_out_killer(self) -> bool:
        """Whether kills were still counted after each victim's end, and there were none."""
        kills = query(self._run, "kills")
        counted_ns = {part: until_ns for part, _, until_ns, _ in kills}
        return not any(count for *_, count in kills) and all(
            counted_ns.get(self._parts[rank.process_id], 0) >= min(end_ns, rank.end_ns or end_ns)
            for rank, _, _, end_ns in self._victims()
        )

    def _resident(self, rank: Rank, until_ns: int) -> float:
        return last_readings(self._run, rank.process_id or 0, until_ns).get("Memory", 0)

    def _of_kill(self, ranks: list[Rank], worker: LoaderWorker | None, seen_ns: int) -> Finding:
        rank, final = ranks[0], self._final
        readings = last_readings(self._run, rank.process_id or 0, seen_ns)
        victim = f"a data loader worker (pid {worker.pid}) of " if worker else ""
        opening = f"The kernel's OOM killer ended {victim}{who(ranks)} {whereabouts(final, rank)}."
        limit = limit_of("host", readings)
        if limit:
            opening += f" {capitalised(limit.name)} is {size(limit.bytes)}."
        reason = reasons.host_reason(readings, self._growth(rank, "host", "workers", "shared"))
        finding = _finding(ranks, opening, "host", reason, is_fatal=True)
        finding.cause = "data" if worker else phase_of(final, rank)
        finding.where = None if worker else user_frame(final.present_stack(rank))
        finding.details |= {"limit_bytes": limit and limit.bytes, "signal": SIGKILL}
        finding.evidence.append("The kernel's count of OOM kills rose as it died of SIGKILL.")
        return finding

    def _bus_error(self) -> Finding | None:
        """A page of /dev/shm that was promised and cannot be had raises SIGBUS."""
        for rank in self._final.ranks.values():
            worker = self._final.dead_worker(rank)
            if (worker or rank).signal != SIGBUS or rank.process_id is None:
                continue
            readings = last_readings(self._run, rank.process_id, rank.seen_ns)
            used, whole = (readings.get(f"/dev/shm {name}", 0) for name in ("Used", "Size"))
            if used > thresholds.FULL * whole:
                victim = f"A data loader worker of {who([rank])}" if worker else who([rank])
                opening = f"{capitalised(victim)} died of SIGBUS while /dev/shm was full."
                reason = reasons.shared_reason(readings, self._growth(rank, "shared"))
                return _finding([rank], opening, "shared", reason, is_fatal=True)
        return None


def _finding(
    ranks: list[Rank], opening: str, memory: str, reason: reasons.Reason, is_fatal: bool
) -> Finding:
    numbers = sorted(rank.rank for rank in ranks if rank.rank != NO_RANK)
    details = {"memory": memory, "reason": reason.name, "is_fatal": is_fatal, **reason.figures}
    details["process_id"] = ranks[0].process_id
    summary = " ".join(f"{opening} {reason.sentence}".split())
    return Finding("out_of_memory", numbers, summary, reason.advice, details=details)
