"""Chooses which of a job's supervisors, one for each rank, prints the report.

They share only the output, so they agree through marks in its parts. A mark that cannot be written
counts as won: a report too many is better than none.
"""

import contextlib
import enum
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ranktape.runformat.identity import Identity, same_job
from ranktape.runformat.part import SETTLED_FILE, Part, PartFacts, list_parts

# These start every rank, and may kill all that are left as soon as one supervisor fails.
_LAUNCHERS = ("slurm", "openmpi", "pmi", "pmix")
_OWN_OUTPUT = re.compile(r"%[ph]|%q\{\w*(RANK|PROCID|LOCALID|NODEID|NODENAME|HOST)\w*\}")
_LATEST_START_S = 60  # a rank that is still absent then is not being recorded
_PEERS_TIMEOUT_S = 3
_POLL_S = 0.25

_HINTED, _REPORTING, _EARLY, _REPORTED = "hinted", "reporting", "reported-early", "reported"
_RENEWING = "renewing"


class ReporterRole(enum.Enum):
    NONE = enum.auto()
    HINT = enum.auto()  # to say where the trace is, in case nobody lives to report
    REPORT = enum.auto()
    RENEW = enum.auto()  # the page and the exports, which an early report left incomplete


def is_one_of_many(identity: Identity) -> bool:
    return identity.source in _LAUNCHERS and identity.world_size != 1


class ReporterElection:
    def __init__(self, part: Part, output: str) -> None:
        """`output` is the pattern that was given to -o."""
        assert part.facts is not None
        self._part, self._facts = part, part.facts
        self._is_launched = is_one_of_many(part.facts.identity)
        self._expects_all = self._is_launched and not _OWN_OUTPUT.search(output)
        self._peers = {part: part.facts}

    @contextlib.contextmanager
    def role(self, status: int, timeout_s: float) -> Iterator[ReporterRole]:
        """This supervisor's role. Ask once its tapes are converted; `status` is its job's."""
        try:
            (self._part.path / SETTLED_FILE).touch()
            role = self._choose(status, timeout_s)
        except OSError:
            role = ReporterRole.REPORT
        try:
            yield role
        finally:
            if role is ReporterRole.REPORT and self._is_launched:
                self._claim(_REPORTED)

    def _choose(self, status: int, timeout_s: float) -> ReporterRole:
        is_last = self._are_all_done()
        if not self._is_launched:
            return ReporterRole.REPORT if is_last and self._claim(_REPORTED) else ReporterRole.HINT
        if is_last or status:
            if self._claim(_REPORTING):
                if not is_last and not _wait_for(self._are_all_done, _PEERS_TIMEOUT_S):
                    self._claim(_EARLY)
                return ReporterRole.REPORT
            if status:
                return ReporterRole.NONE
            # A launcher that sees its last rank end may kill the process that reports.
            if not _wait_for(lambda: self._has(_REPORTED), 0.8 * timeout_s):
                return ReporterRole.HINT
            renews = self._has(_EARLY) and self._claim(_RENEWING)
            return ReporterRole.RENEW if renews else ReporterRole.NONE
        return (
            ReporterRole.HINT
            if not self._has(_REPORTING) and self._claim(_HINTED)
            else ReporterRole.NONE
        )

    def _are_all_done(self) -> bool:
        self._peers = self._find_peers()
        ranks = {part_facts.identity.rank for part_facts in self._peers.values()}
        is_young = time.time_ns() - self._facts.start_ns < _LATEST_START_S * 10**9
        if self._expects_all and is_young and len(ranks) < (self._facts.identity.world_size or 0):
            return False
        return all(peer.is_settled for peer in self._peers)

    def _find_peers(self) -> dict[Part, PartFacts]:
        own = self._facts
        peers = {
            peer: peer.facts
            for peer in list_parts(self._part.run)
            if peer.facts
            and peer.facts.identity.world_size == own.identity.world_size
            and same_job(peer.facts.identity.job_key, own.identity.job_key)
            # A parameter server never ends by itself.
            and not (peer.facts.identity.task or "").startswith("ps ")
        }
        if self._is_launched:
            restarts = own.identity.restarts
            peers = {
                peer: part_facts
                for peer, part_facts in peers.items()
                if part_facts.identity.restarts == restarts
            }
        # An mpirun in a new container may have the key of the one before.
        earlier = [
            part_facts.start_ns
            for part_facts in peers.values()
            if part_facts.identity.rank == own.identity.rank and part_facts.start_ns < own.start_ns
        ]
        if earlier and self._is_launched:
            since_ns = (max(earlier) + own.start_ns) // 2
            peers = {
                peer: part_facts
                for peer, part_facts in peers.items()
                if part_facts.start_ns > since_ns
            }
        return peers or {self._part: own}

    def _path_of(self, mark: str) -> Path:
        """In the first part of a launch. Other peers may be of several jobs, so in their last."""
        choose = min if self._is_launched else max
        return (
            choose(self._peers, key=lambda part: (self._peers[part].start_ns, part.path)).path
            / mark
        )

    def _claim(self, mark: str) -> bool:
        """True for the first to ask."""
        try:
            self._path_of(mark).touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError:
            pass
        return True

    def _has(self, mark: str) -> bool:
        return self._path_of(mark).exists()


def _wait_for(condition: Callable[[], bool], timeout_s: float) -> bool:
    deadline = time.monotonic() + timeout_s
    while not (answer := condition()) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    return answer
