"""How late each rank is in each step, as the verdict measures it, and how long the steps take."""

from functools import reduce

import numpy as np

from ranktape.analysis.last_entries import last_entries
from ranktape.analysis.page.bins import bin_size, in_ms, worst_cells
from ranktape.analysis.stragglers.peers import Peers
from ranktape.arrays.grouping import FloatArray, IntArray, groups_of
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import OTHER, WORK
from ranktape.util.queries import Row

MAX_ROWS, MAX_COLUMNS = 128, 256
_MAX_LISTED = 6


def step_curve(numbers: IntArray, step_ns: FloatArray) -> Row:
    """The steps' lengths, in bins that are the heat map's columns."""
    width = bin_size(len(numbers), MAX_COLUMNS)
    firsts = np.arange(0, len(numbers), width)
    counts = np.diff(firsts, append=len(numbers))
    return {
        "width": width,
        "numbers": numbers[firsts].tolist(),
        "mean_ms": in_ms(np.add.reduceat(step_ns, firsts) / counts),
        "longest_ms": in_ms(np.maximum.reduceat(step_ns, firsts)),
    }


def lateness_map(
    breakdown: JobBreakdown, matrix: StepMatrix, peers: Peers, culprits: set[int], origin_ns: int
) -> Row:
    """Lateness is a track's own work, without waits, less the median of its peers'."""
    excess = peers.over_others
    late_ns, names = excess.total, _names(breakdown, matrix)
    height, width = bin_size(len(names), MAX_ROWS), bin_size(len(matrix.numbers), MAX_COLUMNS)
    tracks, steps = worst_cells(late_ns, height, width)
    by_phase = excess.by_phase[tracks, steps]  # (rows, columns, phases)
    is_idle = excess.held[tracks, steps] > by_phase.max(axis=2).clip(min=0)
    is_culprit = np.array([track.rank in culprits for track in matrix.tracks])
    means_ns, worst_steps = late_ns.mean(axis=1, dtype=float), late_ns.argmax(axis=1)
    entries = last_entries(breakdown, matrix)
    # With no culprit, the verdict may still name who is usually last.
    is_named = is_culprit if is_culprit.any() else np.arange(len(names)) == entries.usual
    latest = np.lexsort((-means_ns, ~is_named))[:_MAX_LISTED]
    roles = [matrix.ranks(own) for own in groups_of(peers.roles) if len(own) > 1]
    return {
        "height": height,
        "count": len(names),
        "roles": roles if peers.roles.any() else [],
        "is_led_by_last": bool(not is_culprit.any() and latest[0] != means_ns.argmax()),
        "rows": [
            _row(names[at : at + height], is_culprit[at : at + height])
            for at in range(0, len(names), height)
        ],
        "late_ms": in_ms(late_ns[tracks, steps]),
        "track": tracks.tolist(),
        "step": steps.tolist(),
        "phase": np.array(WORK)[np.where(is_idle, OTHER, by_phase.argmax(axis=2))].tolist(),
        "latest": [
            {
                "track": int(track),
                "is_culprit": bool(is_culprit[track]),
                "mean_ms": float(means_ns[track] / 1e6),
                "worst_ms": float(late_ns[track].max()) / 1e6,
                "entered_last": entries.last[track] if any(entries.matched) else None,
                "step": int(worst_steps[track]),
            }
            for track in latest
        ],
        "tracks": {
            track: {"name": names[track], "rank": matrix.tracks[track].rank}
            for track in np.union1d(tracks, latest).tolist()
        },
        "steps": _spans(matrix, np.union1d(steps, worst_steps[latest]), origin_ns),
    }


def _names(breakdown: JobBreakdown, matrix: StepMatrix) -> list[str]:
    has_several_gpus = len({track.process_id for track in matrix.tracks}) < len(matrix.tracks)
    names = []
    for track in matrix.tracks:
        pid = breakdown.processes[track.process_id]["pid"]
        owner = f"pid {pid}" if track.rank is None else f"rank {track.rank}"
        names.append(
            owner
            + (f", GPU {track.device}" if has_several_gpus and track.device is not None else "")
        )
    return names


def _row(names: list[str], is_culprit: np.ndarray) -> Row:
    """A row of the map, named after its first culprit, or else its first track."""
    return {"name": names[int(is_culprit.argmax())], "is_culprit": bool(is_culprit.any())}


def _spans(matrix: StepMatrix, steps: IntArray, origin_ns: int) -> dict[int, tuple[int, int, int]]:
    """For each of those steps: its number, its first start and its last end."""
    own = [
        track.steps[places[steps]]
        for track, places in zip(matrix.tracks, matrix.places, strict=True)
    ]
    starts = reduce(np.minimum, (intervals.starts for intervals in own)) - origin_ns
    ends = reduce(np.maximum, (intervals.ends for intervals in own)) - origin_ns
    spans = zip(matrix.numbers[steps].tolist(), starts.tolist(), ends.tolist(), strict=True)
    return dict(zip(steps.tolist(), spans, strict=True))
