"""Runs the job again on paper, with some of its work taken away.

Each GPU and each host keeps its order. A kernel cannot start before its launch, nor a host go on
before what it awaits. A collective begins when its last member arrives, and whoever stood still for
it goes on after the transfer.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.stragglers.dag import DependencyGraph, topological_levels
from ranktape.analysis.stragglers.pieces import Pieces
from ranktape.arrays.grouping import FloatArray, IntArray, medians_by, numbered
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import FIXED, Durations, RankTrack
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.store.run import Run

_PIECES_IN_A_STRETCH, _MIN_STEPS_IN_A_STRETCH = 10_000, 8
_NONE = -1


@dataclass(frozen=True)
class Scenario:
    removed: Durations  # (tracks, steps, kinds of work), as in `Excess`; the negative is added
    evens: bool = False  # transfers, and the work within a step
    factors: FloatArray | None = None  # (calls,): on the transfers' times


@dataclass(frozen=True)
class _Edges:
    sources: IntArray
    targets: IntArray
    transfers: IntArray | None = None  # the calls whose transfers they take; else they take no time

    def replayed(self) -> "_Edges":
        """The edges with both ends in the steps that are kept: few, in a long job."""
        kept = (self.sources != _NONE) & (self.targets != _NONE)
        transfers = None if self.transfers is None else self.transfers[kept]
        return _Edges(self.sources[kept], self.targets[kept], transfers)


class Replay:
    """The nodes are every cut, then each collective, then the starts of stretches.

    A long run is cut into stretches that are replayed side by side, each from its true start.
    """

    def __init__(
        self, run: Run, matrix: StepMatrix, matches: MatchedCollectives, roles: IntArray
    ) -> None:
        self.covers = matrix.is_detailed  # which of its steps are replayed
        matrix = matrix.of_steps(self.covers)
        tracks, self._steps = matrix.tracks, len(matrix.numbers)
        self._with_host = [index for index, track in enumerate(tracks) if track.host_track]
        timings = [track.timing for track in tracks] + [
            track.host_track.timing for track in tracks if track.host_track
        ]
        places = np.vstack((matrix.places, matrix.places[self._with_host]))
        self._pieces = pieces = Pieces(
            timings, places, np.append(roles, -1 - roles[self._with_host])
        )

        per_step = max(len(pieces.cuts) // (len(timings) * self._steps), 1)
        length = max(_PIECES_IN_A_STRETCH // per_step, _MIN_STEPS_IN_A_STRETCH)
        bounds = np.linspace(0, self._steps, -(-self._steps // length) + 1).astype(int)
        firsts, lasts = [], []
        for index, (timing, own) in enumerate(zip(timings, places, strict=True)):
            lasts.append(pieces.at(index, timing.steps.ends[own[bounds[1:] - 1]]))
            firsts.append(np.append(pieces.at(index, timing.steps.starts[own[:1]]), lasts[-1][:-1]))
        recorded = (pieces.cuts - pieces.cuts[0]).astype(float)
        self._lasts = np.stack(lasts[: len(tracks)])
        self._began = recorded[np.stack(firsts[: len(tracks)])].max(axis=0)
        self.recorded_step_ns = self._step_ns(recorded)

        self._stretches = np.searchsorted(bounds, pieces.steps, "right") - 1
        collectives, met = self._collectives(tracks, matches)
        transfers = _transfers(tracks, matches)
        hosts = dict(zip(self._with_host, range(len(tracks), len(timings)), strict=True))
        edges = [
            own.replayed()
            for index, track in enumerate(tracks)
            for own in self._edges_of(track, index, hosts.get(index), collectives, matches)
        ]
        sources, targets, recorded = self._connect(
            edges, np.concatenate(firsts), np.append(recorded, met)
        )
        # The nodes' order follows from the events alone, and takes longer to find than a replay.
        key = [track.process_id for track in tracks], matrix.places.tobytes()
        levels = run.stored("levels", key, lambda: topological_levels(sources, targets, recorded))
        self._graph = DependencyGraph(sources, targets, levels)
        self._transfers = {key: np.append(ns, 0)[self._carried] for key, ns in transfers.items()}

    def _collectives(
        self, tracks: list[RankTrack], matches: MatchedCollectives
    ) -> tuple[IntArray, FloatArray]:
        """Each call's node, and when each node's last member came."""
        pieces, arrivals = self._pieces, np.full(len(matches.calls), _NONE)
        for index, track in enumerate(tracks):
            arrivals[track.calls] = pieces.at(index, track.timing.calls)
        rows = np.flatnonzero((arrivals != _NONE) & (matches.collective >= 0))
        own = numbered(matches.collective[rows], self._stretches[arrivals[rows]])
        nodes = np.full(len(arrivals), _NONE)
        nodes[rows] = len(pieces.cuts) + own
        met, stretches = np.zeros((2, own.max(initial=-1) + 1), np.int64)
        met[own], stretches[own] = matches.latest_ns[rows], self._stretches[arrivals[rows]]
        self._stretches = np.append(self._stretches, stretches)
        return nodes, (met - pieces.cuts[0]).astype(float)

    def _edges_of(
        self,
        track: RankTrack,
        index: int,
        host: int | None,
        collectives: IntArray,
        matches: MatchedCollectives,
    ) -> Iterator[_Edges]:
        at, rows = self._pieces.at, np.arange(track.calls.start, track.calls.stop)
        nodes = collectives[rows]
        awaited = np.where(matches.depends[rows], nodes, _NONE)
        stood_still = track.blocked.ends > track.blocked.starts
        yield _Edges(at(index, track.timing.calls), nodes)
        yield _Edges(
            awaited[stood_still], at(index, track.blocked.ends)[stood_still], rows[stood_still]
        )
        ahead = track.ahead[track.ahead >= 0]
        yield _Edges(awaited[ahead], nodes[track.ahead >= 0], rows[ahead])
        if (host_track := track.host_track) and host is not None:
            yield _Edges(at(host, host_track.timing.calls), nodes)
            yield _Edges(at(host, host_track.launches.starts), at(index, host_track.launches.ends))
            yield _Edges(at(index, host_track.waits.starts), at(host, host_track.waits.ends))

    def _connect(
        self, edges: list[_Edges], firsts: IntArray, recorded: FloatArray
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """The graph's sources and targets, and when each node was recorded."""
        sources = np.concatenate([edge.sources for edge in edges])
        targets = np.concatenate([edge.targets for edge in edges])
        transfers = np.concatenate(
            [
                np.full(len(edge.sources), _NONE) if edge.transfers is None else edge.transfers
                for edge in edges
            ]
        )
        # The cut between two stretches ends the first. A node of its own starts the second.
        renamed = np.arange(len(recorded))
        renamed[firsts] = len(recorded) + np.arange(len(firsts))
        ending = self._stretches.copy()
        ending[firsts] -= 1
        is_kept = self._stretches[sources] == ending[targets]
        self._carried = transfers[is_kept]
        linked = self._pieces.linked
        self._starts = np.append(np.full(len(recorded), -np.inf), recorded[firsts])
        return (
            renamed[np.append(linked, sources[is_kept])],
            np.append(linked + 1, targets[is_kept]),
            np.append(recorded, recorded[firsts]),
        )

    def step_ns(self, scenario: Scenario) -> float:
        """The mean time from one step to the next."""
        return self._step_ns(self._graph.times(self._starts, self._weights(scenario)))

    def _weights(self, scenario: Scenario) -> FloatArray:
        by_track = scenario.removed[:, self.covers]
        on_hosts = np.zeros_like(by_track[self._with_host, :, :FIXED])
        on_hosts[:, :, : by_track.shape[2] - FIXED] = by_track[self._with_host, :, FIXED:]
        removed = np.vstack((by_track[:, :, :FIXED], on_hosts))
        lengths = self._pieces.lengths_without(removed, scenario.evens)
        transfers = self._transfers[scenario.evens]
        if scenario.factors is not None:
            transfers = transfers * np.append(scenario.factors, 1)[self._carried]
        return np.append(lengths[self._pieces.linked], transfers)

    def _step_ns(self, times: FloatArray) -> float:
        return float((times[self._lasts].max(axis=0) - self._began).sum() / self._steps)


def _transfers(tracks: list[RankTrack], matches: MatchedCollectives) -> dict[bool, FloatArray]:
    """Each call's transfer time, shape (calls,), by whether the scenario evens them out."""
    calls, transfers = matches.calls, matches.transfer_ns.astype(float)
    for track in tracks:
        since = matches.latest_ns[track.calls]
        is_polled = (calls.is_directed[track.calls]) & ~calls.on_gpu[track.calls]
        since = np.where(is_polled, np.maximum(since, track.blocked.starts), since)
        transfers[track.calls] = track.blocked.ends - since
    alike = numbered(calls.name, calls.bytes, calls.size)
    usual = medians_by(alike, transfers)[alike]
    # Where the last member's call was lost, the wait for it would pass for a transfer.
    return {
        False: np.where(matches.is_whole, transfers, np.minimum(transfers, usual)),
        True: usual,
    }
