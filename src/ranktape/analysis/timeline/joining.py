"""Joins neighbouring events into one bar: a frame across samples, and a phase's pieces."""

import numpy as np

from ranktape.analysis.timeline.rows import Rows
from ranktape.arrays import nesting
from ranktape.arrays.grouping import BoolArray, IntArray, largest_by, runs_of


def flames(
    tracks: IntArray, depths: IntArray, names: IntArray, starts: IntArray, ends: IntArray
) -> tuple[BoolArray, IntArray]:
    """Joins a frame with itself in the next sample, if its callers are the same too.

    Frames come by sample, outermost first. Gives those that begin a run, and when each run ends.
    """
    places, firsts = np.arange(len(depths)), np.flatnonzero(depths == 0)
    samples = np.cumsum(depths == 0) - 1
    before = np.append(0, firsts[:-1])[samples] + depths  # the same depth, a sample earlier
    before = np.where((samples > 0) & (before < firsts[samples]), before, places)
    goes_on = (before < places) & (names[before] == names) & (tracks[before] == tracks)
    goes_on &= ends[before] == starts
    breaks = np.cumsum(~goes_on)
    goes_on &= breaks == (breaks - ~goes_on)[firsts][samples]
    beginnings = nesting.nearest_at_or_above(np.where(goes_on, before, -1), ~goes_on)
    return ~goes_on, largest_by(beginnings, ends, len(depths))[~goes_on]


def joined(rows: Rows, bridging_ns: int) -> tuple[IntArray, Rows]:
    """Joins a subtrack's events that overlap or nearly touch. Also gives each bar's first row."""
    is_first = np.ones(len(rows), bool)
    for own in runs_of(rows["subtrack"]):
        reach = np.maximum.accumulate(rows["end"][own])
        is_first[own][1:] = rows["start"][own][1:] > reach[:-1] + bridging_ns
    firsts = np.flatnonzero(is_first)
    wholes = rows[firsts]
    if len(rows):
        wholes["end"] = np.maximum.reduceat(rows["end"], firsts)
        wholes["count"] = np.minimum.reduceat(rows["count"], firsts)
        wholes["total"] = wholes["peak"] = wholes["end"] - wholes["start"]
    return firsts, wholes
