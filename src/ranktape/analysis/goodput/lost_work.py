"""Which of an attempt's steps the next attempt had to take again."""

import numpy as np

from ranktape.analysis.goodput.periods import Periods


def lost_steps(periods: Periods, following: Periods) -> int:
    """How many of the last steps, warm-up included. `following` is the next attempt with steps."""
    matrix = periods.matrix
    taken = matrix.warm_up + len(matrix.numbers)
    if resumed_at := int(following.matrix.numbers[0]) - following.matrix.warm_up:
        # It has the job's own number, from a framework.
        return int(np.clip(matrix.numbers[-1] + 1 - resumed_at, 0, taken))
    if not len(following.marks(0, "restore")):
        return taken
    tracks = range(len(matrix.tracks))
    if any(periods.has_in_tail(track, "checkpoint") for track in tracks):
        return 0
    # A period begins with the checkpoint of the step before it.
    saved = np.flatnonzero(periods.marked_ns["checkpoint"].any(axis=0))
    return len(matrix.numbers) - int(saved[-1]) if len(saved) else taken
