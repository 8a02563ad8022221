"""A monitored job's history, which reads only what is new: for the live verdict and the report."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ranktape.analysis.goodput.ledger import Ledger
from ranktape.analysis.goodput.loss import ON_A_SLOW_LINK, Loss, within
from ranktape.analysis.history.alignment import Attempt, Steps, add_to_attempts
from ranktape.analysis.history.detection import EpisodeFinder
from ranktape.analysis.history.episode import Episode
from ranktape.analysis.history.memory_levels import MemoryLevels
from ranktape.analysis.history.said import read_said
from ranktape.analysis.history.span import Bounds
from ranktape.analysis.history.totals import Totals
from ranktape.analysis.memory.growth import Growth
from ranktape.analysis.report import HistoryFacts, HistoryRank, Overhead
from ranktape.runformat.history import USAGE_FILE
from ranktape.runformat.part import Part
from ranktape.store.history import PHASES, StepLog, StepLogs
from ranktape.util.limits import read_json
from ranktape.util.span import Span
from ranktape.util.wording import counted

OnSteps = Callable[[int, Steps], None]  # it is given the attempt, and its next steps in the span


@dataclass
class Extent:
    """Of an attempt's steps. Its first counts as start-up."""

    first_step: int
    last_step: int
    first_ns: int  # the first's end
    last_ns: int


class History:
    def __init__(self, span: Span | None = None, on_steps: OnSteps | None = None) -> None:
        self._on_steps = on_steps
        self.attempts: list[Attempt] = []
        self.episodes: list[Episode] = []
        self.totals, self.span = Totals(), span
        self._logs = StepLogs()
        self.extents: dict[int, Extent] = {}
        self._current = 0  # the attempt that is being read
        self._finder: EpisodeFinder | None = None
        self._bounds: Bounds | None = None
        self.memory: MemoryLevels | None = None  # of the latest attempt

    @staticmethod
    def of(
        parts: Sequence[Part], span: Span | None = None, on_steps: OnSteps | None = None
    ) -> "History":
        """All that is there now, with the lines that the live verdict found."""
        history = History(span, on_steps)
        history.look_in(parts)
        for _ in history.update(is_final=not any(part.supervisor_is_alive for part in parts)):
            pass
        history.add_said()
        return history

    def look_in(self, parts: Iterable[Part], since_ns: int = 0) -> None:
        """Finds the processes that have begun to step, and that stepped after `since_ns`."""
        for log in self._logs.find_new(parts, since_ns):
            add_to_attempts(self.attempts, log)

    def update(self, is_final: bool = False) -> Iterator[Episode]:
        """Reads the new steps. Gives each episode as it starts, and again as it ends."""
        for number in range(self._current, len(self.attempts)):
            self._current = number
            is_over = number < len(self.attempts) - 1
            for steps in self.attempts[number].new_steps(is_final or is_over):
                yield from self._add(number, steps)
            if is_over:
                yield from self.close()

    def close(self) -> Iterator[Episode]:
        """Ends the episodes that are open, as their attempt has ended."""
        finder, self._finder = self._finder, None
        yield from finder.close() if finder else ()

    def _add(self, attempt: int, steps: Steps) -> Iterator[Episode]:
        last_step, last_ns = int(steps.numbers[-1]), int(steps.end_ns[-1])
        if extent := self.extents.get(attempt):
            extent.last_step, extent.last_ns = last_step, last_ns
        else:
            first_step, first_ns = int(steps.numbers[0]), int(steps.end_ns[0])
            self.extents[attempt] = Extent(first_step, last_step, first_ns, last_ns)
            steps = steps[1:]
        if not len(steps):
            return
        if self.span and not self._bounds:
            self._bounds = Bounds.of(self.span, self.start_ns, max(map(StepLog.last_ns, self.logs)))
        if len(counted_steps := self._bounds.cut(steps) if self._bounds else steps):
            self.totals.add(counted_steps)
            if self._on_steps:
                self._on_steps(attempt, counted_steps)
        if self._finder and self._finder.ranks.tolist() != steps.ranks.tolist():
            yield from self.close()
        if not (self._finder and self.memory):
            self.memory = MemoryLevels(steps.ranks)
        self.memory.add(steps)
        self._finder = self._finder or EpisodeFinder(attempt, steps.ranks)
        for episode in self._finder.add(steps):
            if not episode.is_over:
                logs = self.attempts[attempt].logs
                episode.hosts = sorted(filter(None, {_host(logs[rank]) for rank in episode.ranks}))
                episode.lacks_ranks = not self.attempts[attempt].is_complete
                self.episodes.append(episode)
            yield episode

    def add_said(self) -> None:
        """The lines and the kept steps, which only the live verdict knows."""
        said = read_said(self.logs[0].part.run) if self.episodes else []
        for episode in self.episodes:
            for line in said:
                if line.is_about(episode):
                    episode.where, episode.kept = line.where or episode.where, line.kept
                    if line.shortage:
                        episode.cause, episode.shortage = "cpu", line.shortage

    @property
    def is_astir(self) -> bool:
        """Whether the latest steps may be the start of an episode."""
        return bool(self._finder and self._finder.is_astir)

    @property
    def logs(self) -> list[StepLog]:
        return [log for attempt in self.attempts for log in attempt.logs.values()]

    @property
    def parts(self) -> list[Part]:
        return list({log.part.path: log.part for log in self.logs}.values())

    @property
    def start_ns(self) -> int:
        """Of the command."""
        starts = [part.facts.start_ns for part in self.parts if part.facts]
        return min(starts + [log.first_ns for log in self.logs])

    @property
    def problems(self) -> list[str]:
        """The files that are damaged, each with the cause."""
        return [*self._logs.unreadable.values()] + [
            f"{log.part.path / 'tapes' / log.name} ({counted(log.damaged, 'step')} damaged)"
            for log in self.logs
            if log.damaged
        ]

    def in_span(self) -> list[Episode]:
        """The episodes, each with only the part of its cost that lies in the span."""
        if not self.span:
            return self.episodes
        if not self.totals.steps:
            return []
        start_ns, end_ns, found = self.totals.start_ns, self.totals.recent.end_ns[-1], []
        for own in self.episodes:
            inside_ns = min(own.end_ns, end_ns) - max(own.start_ns, start_ns)
            if (share := float(inside_ns / max(own.end_ns - own.start_ns, 1))) > 0:
                steps = max(round(share * own.steps), 1)
                share = steps / own.steps
                lost_ns, length_ns = share * own.lost_ns, share * own.length_ns
                is_cut = steps < own.steps
                found.append(
                    replace(own, steps=steps, lost_ns=lost_ns, length_ns=length_ns, is_cut=is_cut)
                )
        return found

    def ledger(self, end_ns: int = 0, has_hung: bool = False) -> Ledger:
        """`end_ns` is the job's end, or now. Without it, the ledger ends with the last step."""
        totals = self.totals
        losses = [*totals.losses(), *map(_loss_in, self.in_span())]
        losses = within(totals.length_ns, [loss for loss in losses if loss.time_ns])
        if self.span or not self.extents:
            return Ledger(totals.length_ns, losses)
        extents = list(self.extents.values())
        productive_ns = totals.length_ns - sum(loss.time_ns for loss in losses)
        losses.append(Loss("startup", extents[0].first_ns - self.start_ns, is_fixed=True))
        for earlier, later in pairwise(extents):
            losses.append(Loss("restart", max(later.first_ns - earlier.last_ns, 0)))
            # A job that counts from 0 again may have resumed all the same.
            if later.first_step and (again := earlier.last_step - later.first_step + 1) > 0:
                time_ns = productive_ns * min(again / max(totals.steps, 1), 1)
                doing = f"{counted(again, 'step')} taken again"
                losses.append(Loss("lost_work", time_ns, doing, is_due_to_restart=True))
        if (tail_ns := end_ns - extents[-1].last_ns) > 0:
            losses.append(Loss("hang" if has_hung else "shutdown", tail_ns, is_fixed=not has_hung))
        stepping_ns = sum(extent.last_ns - extent.first_ns for extent in extents)
        if (gaps_ns := stepping_ns - totals.length_ns) > 0.001 * stepping_ns:
            losses.append(Loss("unknown", gaps_ns, is_avoidable=False))
        outside_ns = sum(loss.time_ns for loss in losses if loss.kind in _OUTSIDE_STEPS)
        return Ledger(totals.length_ns + outside_ns, losses)

    def growths(self, least_ns: int = 0) -> list[Growth]:
        """The memory that still grew at the last step."""
        trends = self.memory.trends(least_ns) if self.memory else {}
        logs = {log.rank: log for log in self.logs}
        return [
            Growth(memory, rank, logs[rank].process_id, _host(logs[rank]), trend)
            for (rank, memory), trend in trends.items()
        ]

    def slowdowns(self) -> list[Loss]:
        """But for a wait for cores that lasts, which the events show."""
        found = [episode for episode in self.episodes if episode.kind == "slowdown"]
        return [_loss_in(own) for own in found if own.is_over or own.cause != "cpu"]

    def facts(self, ledger: Ledger) -> HistoryFacts | None:
        """The report's `history`. None before the second step."""
        totals, recent = self.totals, self.totals.recent
        if not totals.steps:
            return None
        return HistoryFacts(
            span=self.span and self.span.text,
            steps=totals.steps,
            first_step=totals.first_step,
            last_step=int(recent.numbers[-1]),
            start_s=totals.start_ns / 1e9,
            end_s=int(recent.end_ns[-1]) / 1e9,
            attempts=len(self.extents),
            mean_ms=totals.length_ns / totals.steps / 1e6,
            recent_ms=float(recent.length_ns.mean()) / 1e6,
            goodput=ledger.as_row(),
            episodes=[episode.as_row() for episode in self.in_span()],
            ranks=list(self._rank_rows()),
            curve=totals.curve.as_rows(),
            overhead=Overhead(
                in_steps=totals.overhead_ns / max(totals.length_ns, 1),
                cores=self._cores(),
                full_steps=totals.detailed_steps,
            ),
        )

    def _rank_rows(self) -> Iterator[HistoryRank]:
        recent, hosts = self.totals.recent, {log.rank: _host(log) for log in self.logs}
        records = recent.records
        on_hosts = records["length_ns"] - recent.collective_ns
        on_gpus = records["gpu_step_ns"] - records["gpu_collective_ns"]
        own_ns = (on_gpus if records["gpu_step_ns"].all() else on_hosts).mean(axis=1)
        own_ms = dict(zip(recent.ranks.tolist(), (own_ns / 1e6).tolist(), strict=True))
        for rank, times_ns in sorted(self.totals.phases_ns.items()):
            yield HistoryRank(
                rank=rank,
                host=hosts[rank],
                phases_s=dict(zip((*PHASES, "collective"), (times_ns / 1e9).tolist(), strict=True)),
                recent_own_ms=own_ms.get(rank),
            )

    def _cores(self) -> float | None:
        """What ranktape's own processes take beside the job, under the busiest wrapper."""
        shares = []
        for part in self.parts:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, ArithmeticError):
                usage = read_json(part.path / USAGE_FILE)
                shares.append(float(usage["cpu_s"] / usage["wall_s"]))
        return max(shares, default=None)


_OUTSIDE_STEPS = ("startup", "restart", "hang", "shutdown", "unknown")


def _loss_in(episode: Episode) -> Loss:
    if episode.kind == "straggler":
        return Loss("straggler", episode.lost_ns, where=episode.where, ranks=episode.ranks)
    if episode.kind == "slow_link":
        return Loss(
            "other", episode.lost_ns, ON_A_SLOW_LINK, ranks=episode.ranks, is_avoidable=False
        )
    # The wait for data that all ranks share is booked already.
    time_ns = 0 if episode.cause == "data" and episode.is_of_all else episode.lost_ns
    return Loss("other", time_ns, "in slower steps", episode.where, is_avoidable=False)


def _host(log: StepLog) -> str | None:
    return log.part.facts.host if log.part.facts else None
