"""Finds the waits that TensorFlow and JAX hide.

Ranks that keep in step end each step together. The one that sleeps least sets the pace, and what
another sleeps beyond that is its wait for that rank.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from ranktape.model.breakdown.tracks import OTHER, RankTrack, TimeCategory
from ranktape.model.steps.warm_up import MIN_STEPS

# How far one rank's ends may drift from another's: a part of a step, or of all the steps.
_DRIFT_OF_A_STEP, _DRIFT_OF_ALL = 0.5, 0.02


def with_sleeps_as_waits(tracks: list[RankTrack]) -> list[RankTrack]:
    """Ranks that go at their own pace wait for nobody, and are left as they are."""
    chosen = [
        index
        for index, track in enumerate(tracks)
        if len(track.asleep) or len(track.in_script)
        if len(track.steps) >= MIN_STEPS
    ]
    # A recording of an earlier release has no sleeps, whatever its ranks did.
    if len(chosen) < 2 or not any(len(tracks[index].asleep) for index in chosen):
        return tracks
    shared = reduce(np.intersect1d, (tracks[index].marked.numbers for index in chosen))
    places = [np.flatnonzero(np.isin(tracks[index].marked.numbers, shared)) for index in chosen]
    steps = [tracks[index].steps[own] for index, own in zip(chosen, places, strict=True)]
    if len(shared) < MIN_STEPS or not _end_together(np.array([own.ends for own in steps])):
        return tracks

    asleep_ns = np.array(
        [tracks[index].asleep.covered_within(own) for index, own in zip(chosen, steps, strict=True)]
    )
    found = list(tracks)
    for index, own, waits_ns in zip(chosen, places, asleep_ns - asleep_ns.min(axis=0), strict=True):
        times = tracks[index].timing.times.copy()
        moved_ns = np.minimum(waits_ns, times[own, TimeCategory.BUSY + OTHER])
        times[own, TimeCategory.BUSY + OTHER] -= moved_ns
        times[own, TimeCategory.WAITING] += moved_ns
        timing = replace(tracks[index].timing, times=times)
        found[index] = replace(tracks[index], timing=timing, keeps_in_step=True)
    return found


def _end_together(ends_ns: np.ndarray) -> bool:
    """Shape (tracks, steps). The hosts' clocks may be any constant apart."""
    ends_ns = ends_ns[:, 1:]  # one rank may have compiled for longer
    drift_ns = np.ptp(np.quantile(ends_ns - ends_ns[0], [0.05, 0.95], axis=1), axis=0).max()
    lengths_ns = np.diff(ends_ns[0])
    return bool(
        drift_ns < max(_DRIFT_OF_A_STEP * lengths_ns.mean(), _DRIFT_OF_ALL * lengths_ns.sum())
    )
