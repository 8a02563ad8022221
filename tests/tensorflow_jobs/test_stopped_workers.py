"""Stops of TensorFlow's tasks that need long waits, as tables written by the test."""

import runpy

import pytest
from support.commands import ROOT

pytestmark = pytest.mark.quick


RULES = runpy.run_path(ROOT / "tests" / "verdict" / "test_stop_rules.py")
SECOND, STOP_NS = RULES["SECOND"], RULES["STOP_NS"]


def workers():
    """Three stand in a step, and rank 3 is their parameter server."""
    job = RULES["Job"]().change(
        "delete from collectives",
        "update samples set stack = ['main (train.py:9)']",
        f"update ranges set kind = 'step', end_ns = if(start_ns < {STOP_NS}, end_ns, null)",
        "update ranges set end_reason = 'still_open' where end_ns is null",
        "update ranks set task = if(rank = 3, 'ps 0', 'worker ' || rank)",
    )
    return job.change(*(f"delete from {it} where rank = 3" for it in ("step_bounds", "ranges")))


def test_when_all_stand_in_a_step_nobody_is_blamed():
    assert workers().gist() == [("hang", [], "standstill")]


def test_a_worker_that_stands_while_the_others_go_on_is_blamed():
    job, later_ns = workers(), STOP_NS + 39 * SECOND
    job.change(f"update ranges set end_ns = {later_ns} where end_ns is null and rank <> 1")
    job.add(
        "step_bounds",
        f"10 as step, {later_ns - 1} as start_ns, {later_ns} as end_ns",
        1,
        "rank = 0",
    )

    assert job.gist() == [("hang", [1], "standstill")]


def test_a_parameter_server_that_dies_under_its_workers_is_blamed():
    job = workers().change(
        "update ranks set state = 'killed', signal = 9 where rank = 3",
        f"delete from samples where rank = 3 and start_ns > {STOP_NS + SECOND}",
    )

    assert job.gist() == [("dead_rank", [3], "died_first")]
