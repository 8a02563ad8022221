"""Says when a running job's memory begins to grow and stops, and when a GPU's runs out."""

import math
import time
from collections.abc import Callable, Iterator

from ranktape.analysis.findings import Finding
from ranktape.analysis.history.history import History
from ranktape.analysis.memory import thresholds
from ranktape.analysis.memory.growth import Growth, growth_findings
from ranktape.app.monitor.announcer import Announcement, start_of
from ranktape.store.history import StepLog

_LOOK_TIMEOUT_S = 10
_CHECK_S = 5
_CALM_S, _CALM_SHARE = 30, 0.25  # growth must pause so long to end, and so much of its own length
_REFUSALS_APART_S = 600


class LiveMemory:
    def __init__(
        self, history: History, name: str, look: Callable[[Callable[[], object], float], object]
    ) -> None:
        self._history, self._name, self._look = history, name, look
        self.open: dict[str, Announcement] = {}  # by kind of memory
        self._seen_s: dict[str, float] = {}
        self._checked_at = self._refused_at = -math.inf

    def follow(self) -> Iterator[Announcement]:
        if time.monotonic() < self._checked_at + _CHECK_S or not self._history.memory:
            return
        self._checked_at, now_s = time.monotonic(), time.time()
        growths = self._history.growths(thresholds.MIN_LIVE_NS)
        self._seen_s |= {growth.memory: now_s for growth in growths}
        for memory in sorted({growth.memory for growth in growths} - self.open.keys()):
            self.open[memory] = self._begin([own for own in growths if own.memory == memory])
            yield self.open[memory]
        for memory, begun in list(self.open.items()):
            seen_s = self._seen_s[memory]
            if now_s > seen_s + max(_CALM_S, _CALM_SHARE * (seen_s - begun["start_s"])):
                yield self._end(memory, "It has stopped growing.")
        yield from self._refusals()

    def close(self, why: str) -> Iterator[Announcement]:
        return (self._end(memory, why) for memory in list(self.open))

    def _end(self, memory: str, why: str) -> Announcement:
        return {**self.open.pop(memory), "event": "end", "time_s": time.time(), "summary": why}

    def _log(self, rank: int | None) -> StepLog:
        return next(log for log in reversed(self._history.logs) if log.rank == rank)

    def _begin(self, growths: list[Growth]) -> Announcement:
        worst = max(growths, key=lambda growth: growth.trend.bytes_per_step)
        told = self._look(lambda: _explain(worst, self._log(worst.rank)), _LOOK_TIMEOUT_S)
        if isinstance(told, Growth):
            growths[growths.index(worst)] = told
        [finding] = growth_findings(growths)
        return self._announcement(finding, worst.trend.since_step, worst.trend.start_ns / 1e9)

    def _refusals(self) -> Iterator[Announcement]:
        """One that the job has caught is over by the time that it is heard of."""
        assert self._history.memory
        ran_out, self._history.memory.ran_out = self._history.memory.ran_out, {}
        if not ran_out or time.monotonic() < self._refused_at + _REFUSALS_APART_S:
            return
        rank, step = max(ran_out.items(), key=lambda pair: pair[1])
        finding = self._look(lambda: _find_refusal(self._log(rank)), _LOOK_TIMEOUT_S)
        if isinstance(finding, Finding):
            self._refused_at = time.monotonic()
            begun = self._announcement(finding, step, time.time())
            yield begun
            yield {**begun, "event": "end", "summary": "The job has gone on."}

    def _announcement(self, finding: Finding, since_step: int, start_s: float) -> Announcement:
        parts = (self._log(rank).part for rank in finding.ranks)
        attempt = len(self._history.attempts) - 1
        id_ = f"{finding.kind}-{attempt}-{since_step}-{finding.details['memory']}"
        hosts = sorted({part.facts.host for part in parts if part.facts})
        return start_of(finding, id_, self._name, hosts, since_step, start_s)


# These import late, so that only the child loads DuckDB and Arrow.


def _explain(growth: Growth, log: StepLog) -> Growth:
    from ranktape.app.monitor.looks import explain_growth

    return explain_growth(growth, log)


def _find_refusal(log: StepLog) -> Finding | None:
    from ranktape.app.monitor.looks import find_refusal

    return find_refusal(log)
