"""Tells rollouts from evaluations. Both are passes without gradients, between two steps."""

import re

import numpy as np

from ranktape.arrays.grouping import IntArray

_EVALUATES = re.compile(r"eval|valid|test|loss|accuracy|perplexity", re.IGNORECASE)
_ROLLS_OUT = re.compile(r"rollout|roll_out|collect|experience|episode|trajector", re.IGNORECASE)
_MIN_ITERATIONS = 2  # beside the first, to show a period


def are_rollouts(
    steps_before: IntArray,
    comes_first: bool,
    comes_last: bool,
    has_loader: bool,
    functions: list[str],
) -> bool:
    """`steps_before` has, for each stretch of passes, how many steps the job had taken.

    `functions` are the user's that run the passes. Where their names do not tell, a rollout
    is what makes the data for the steps after it: it comes first, and at even distances.
    """
    if any(map(_EVALUATES.search, functions)):
        return False
    if any(map(_ROLLS_OUT.search, functions)):
        return True
    is_even = len(np.unique(np.diff(steps_before, prepend=0))) == 1
    is_regular = is_even and len(steps_before) >= _MIN_ITERATIONS
    return is_regular and comes_first and not comes_last and not has_loader
