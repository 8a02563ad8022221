"""Follows a running job, and says stragglers, slowdowns, hangs and deaths as they start and end."""

import contextlib
import math
import statistics
import time
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from ranktape.analysis.history.episode import Episode
from ranktape.analysis.history.history import History
from ranktape.analysis.history.said import read_said
from ranktape.analysis.history.status import Status
from ranktape.analysis.report import HistoryFacts
from ranktape.app.monitor.announcer import Announcement, Announcer, start_of
from ranktape.app.monitor.live_memory import LiveMemory
from ranktape.runformat.identity import same_job
from ranktape.runformat.part import Part, list_parts
from ranktape.store.history import StepLog
from ranktape.util.wording import duration

if TYPE_CHECKING:
    from ranktape.analysis.findings import Finding

Look = Callable[[Callable[[], object], float], object]  # runs the work in time, or gives None

_LINE_TIMEOUT_S = 4  # a finding without its line is better than a late one
_STOP_TIMEOUT_S = 120
_QUIET_READ_S, _REDISCOVER_S = 3.9, 30
_MIN_STALL_S, _USUAL_STEPS, _LONGEST_BACK_OFF_S = 6, 5, 600
_PAUSE_S = 3  # a shorter gap says nothing about how long this job may pause
_WITHOUT_A_LINE = ("collective", "kernels", "cpu")
_OLD_NEWS_S = 30  # an episode that ended so long before the first reading is not said


class LiveVerdict:
    def __init__(
        self,
        part: Part,
        name: str,
        announcer: Announcer,
        look: Look,
        keep_steps: Callable[[History], str | None] = lambda _: None,
        stall_after_s: float | None = None,
        quiet_read_s: float = _QUIET_READ_S,
    ) -> None:
        """`part` is any of the job's, and `name` the run as the user gave it.

        `keep_steps` has the next steps recorded in full, and says where they will be.
        """
        assert part.facts
        self.history = History()
        self.stop: Announcement | None = None  # the hang or death that still holds
        self._memory = LiveMemory(self.history, name, look)
        self._steps_at_stop = 0
        self._part, self._facts, self._name = part, part.facts, name
        self._announcer, self._look, self._keep_steps = announcer, look, keep_steps
        self._stall_after_s, self._quiet_read_s = stall_after_s, quiet_read_s
        self._parts: dict[str, Part] = {part.path.name: part}
        self._began_s, self._discovered_at, self._read_at = time.time(), -math.inf, -math.inf
        self._said: set[tuple[str, str]] = set()
        self._progress = 0
        self._moved_at = self._stepped_at = time.monotonic()
        self._due_after_s = math.inf  # a job that has made no step may never mean to
        self._pauses: deque[float] = deque(maxlen=5)
        self._explained = 0  # so many attempts have ended, and have been looked into
        self._end: tuple[int, bool] | None = None  # when the job ended, and whether it hung

    def take_over(self) -> None:
        """From another wrapper, so that nothing is said twice."""
        said = read_said(self._part.run)
        self._said = {(own.id, own.event) for own in said if own.start_ns > self._facts.start_ns}

    def tick(self, calls: int = 0, is_last: bool = False) -> None:
        """`calls` counts this node's collectives, which move on within a long step."""
        history, now = self.history, time.monotonic()
        # Reading is most of the monitor's cost, and an episode takes several seconds to show.
        is_quiet = now < self._read_at + self._quiet_read_s and not (history.is_astir or self.stop)
        if is_last or not is_quiet:
            self._read_at = now
            self._read(now, is_last)
        self._follow_progress(history.totals.steps, calls)
        self._announcer.tend()

    def _read(self, now: float, is_last: bool) -> None:
        history = self.history
        is_settled = history.attempts and history.attempts[-1].is_complete
        is_still = now > self._stepped_at + self._quiet_read_s + _PAUSE_S  # or restarted
        if is_last or is_still or not is_settled or now > self._discovered_at + _REDISCOVER_S:
            self._discovered_at = now
            history.look_in(self._find_parts(), self._facts.start_ns)
        steps = history.totals.steps
        for episode in history.update(is_last):
            self._say_episode(episode)
        if history.totals.steps > steps:
            self._stepped_at = now
            for announcement in () if is_last else self._memory.follow():
                self._announce(announcement)
        while self._explained < len(history.attempts) - 1:
            self._look_for_stop(self._explained)
            self._explained += 1

    def finish(self, has_failed: bool) -> None:
        self.tick(is_last=True)
        for episode in self.history.close():
            self._say_episode(episode, "The job has ended.")
        for announcement in self._memory.close("The job has ended."):
            self._announce(announcement)
        if has_failed:
            self._look_for_stop(None)
        has_hung = bool(self.stop and self.stop["kind"] == "hang")
        if has_hung:
            self._end_stop("The job has ended.")
        ends = (Part(part.path).end for part in self._find_parts())
        self._end = max((end.end_ns for end in ends if end), default=0), has_hung

    def facts(self) -> HistoryFacts | None:
        """As the report's `history`. A job that stands still counts up to now."""
        end_ns = time.time_ns() if self.stop else 0
        has_hung = bool(self.stop and self.stop["kind"] == "hang")
        return self.history.facts(self.history.ledger(*(self._end or (end_ns, has_hung))))

    def status(self) -> Status:
        growths = list(self._memory.open.values())
        return Status(self.facts(), self.stop, self._end is not None, time.time(), growths)

    def _find_parts(self) -> list[Part]:
        with contextlib.suppress(OSError):
            for part in list_parts(self._part.run):
                if part.path.name not in self._parts and part.facts:
                    self._parts[part.path.name] = part
        key = self._facts.identity.job_key
        parts = self._parts.values()
        return [part for part in parts if part.facts and same_job(part.facts.identity.job_key, key)]

    def _say_episode(self, episode: Episode, why_over: str = "") -> None:
        event = "end" if episode.is_over else "start"
        if (episode.id, event) in self._said or episode.end_ns / 1e9 < self._began_s - _OLD_NEWS_S:
            return
        if not episode.is_over:
            episode.kept = self._keep_steps(self.history)
        if (
            not episode.shortage
            and not why_over
            and (episode.cause == "cpu" or episode.may_be_a_pool)
        ):
            self._find_shortage(episode)
        if not episode.where and not why_over and episode.cause not in _WITHOUT_A_LINE:
            episode.where = self._find_line(episode)
        if episode.is_over and episode.kept and not (self._part.run / episode.kept).exists():
            episode.kept = None
        row = episode.as_row()
        self._announce(
            Announcement(
                id=row["id"],
                event=event,
                time_s=time.time(),
                run=self._name,
                kind=row["kind"],
                ranks=row["ranks"],
                hosts=row["hosts"],
                cause=row["cause"],
                where=row["where"],
                summary=f"{row['summary']} {why_over}".strip(),
                advice=row["advice"],
                since_step=row["since_step"],
                start_s=row["start_s"],
                cost_ms_per_step=row["cost_ms_per_step"],
                lost_s=row["lost_s"],
                kept=row["kept"],
            )
        )

    def _find_line(self, episode: Episode) -> str | None:
        logs = self.history.attempts[episode.attempt].logs
        own, peer = logs[episode.ranks[0]], None
        if episode.kind == "straggler":
            others = (log for log in logs.values() if log.rank not in episode.ranks)
            peer = min(others, key=lambda log: log.part.path != own.part.path, default=None)
        found = self._look(lambda: _find_line(episode, own, peer), _LINE_TIMEOUT_S)
        return found if isinstance(found, str) else None

    def _find_shortage(self, episode: Episode) -> None:
        logs = self.history.attempts[episode.attempt].logs
        found = self._look(lambda: _find_shortage(episode, logs), _LINE_TIMEOUT_S)
        if isinstance(found, str):
            episode.cause, episode.shortage, episode.where = "cpu", found, None

    def _follow_progress(self, steps: int, calls: int) -> None:
        now = time.monotonic()
        still_s = now - self._moved_at
        if self.stop and steps > self._steps_at_stop:
            self._end_stop("Steps have resumed.")
        # The count of calls is the fresher, since it includes the steps.
        if (calls or steps) != self._progress:
            if self._progress and still_s > _PAUSE_S:
                self._pauses.append(still_s)
            self._due_after_s = self._timeout_s()
            self._progress, self._moved_at = calls or steps, now
        elif still_s > self._due_after_s and not self.stop:
            self._due_after_s = still_s + min(still_s, _LONGEST_BACK_OFF_S)
            self._read(now, is_last=False)
            self._look_for_stop(len(self.history.attempts) - 1 if self.history.attempts else None)

    def _timeout_s(self) -> float:
        if self._stall_after_s is not None:
            return self._stall_after_s
        recent = self.history.totals.recent
        step_s = statistics.median(recent.length_ns.tolist()) / 1e9 if len(recent) else 0
        # One pause alone is most likely the start-up.
        pause_s = statistics.median_low(self._pauses) if len(self._pauses) > 1 else 0
        return max(_MIN_STALL_S, _USUAL_STEPS * step_s, 2 * pause_s)

    def _look_for_stop(self, attempt: int | None) -> None:
        """`attempt` is the history's number; None is the job's last."""
        history = self.history
        log = None if attempt is None else next(iter(history.attempts[attempt].logs.values()))
        if self.stop and (self.stop["kind"] != "hang" or attempt is not None):
            return
        parts = [self._part, *(own for own in self._find_parts() if own is not self._part)]
        found = self._look(
            lambda: _find_stop(parts, log.process_id if log else None), _STOP_TIMEOUT_S
        )
        if not isinstance(found, tuple):
            return
        finding: Finding = found[0]
        if self.stop and self.stop["ranks"] == finding.ranks:
            return  # the hang has ended as it had to
        last = max(len(history.attempts) - 1, 0)
        attempt = last if attempt is None else attempt
        extent = history.extents.get(attempt)
        since_step = extent.last_step + 1 if extent else None
        start_s = extent.last_ns / 1e9 if extent else time.time()
        self._steps_at_stop = history.totals.steps
        id_ = f"{finding.kind}-{attempt}-{since_step}"
        self.stop = start_of(finding, id_, self._name, found[1], since_step, start_s)
        self.stop["lost_s"] = max(time.time() - start_s, 0)
        self._announce(self.stop)
        if attempt < last:
            resumed_ns = min(log.first_ns for log in history.attempts[attempt + 1].logs.values())
            self._end_stop("The job was restarted.", resumed_ns / 1e9)

    def _end_stop(self, why: str, resumed_s: float | None = None) -> None:
        assert self.stop
        stop, self.stop, now_s = self.stop, None, time.time()
        lost_s = (resumed_s or now_s) - stop["start_s"]
        summary = f"{why} The job stood still for {duration(1e9 * lost_s)}."
        self._announce(
            {**stop, "event": "end", "time_s": now_s, "lost_s": lost_s, "summary": summary}
        )

    def _announce(self, announcement: Announcement) -> None:
        if (announcement["id"], announcement["event"]) not in self._said:
            self._said.add((announcement["id"], announcement["event"]))
            self._announcer.announce(announcement)


# These import late, so that only the child loads DuckDB and Arrow.


def _find_line(episode: Episode, own: StepLog, peer: StepLog | None) -> str | None:
    from ranktape.app.monitor.looks import find_line

    return find_line(episode, own, peer)


def _find_shortage(episode: Episode, logs: dict[int, StepLog]) -> str | None:
    from ranktape.app.monitor.looks import explain_shortage

    return explain_shortage(episode, logs)


def _find_stop(parts: list[Part], process_id: int | None) -> object:
    from ranktape.app.monitor.looks import find_stop

    return find_stop(parts, process_id)
