import numpy as np
import pytest
from simulation import Fault
from support.captures import small_export
from support.commands import ranktape
from support.verdicts import simulated

from ranktape import open as open_run
from ranktape.analysis.analysis import Analysis
from ranktape.analysis.diff import comparison
from ranktape.analysis.diff.changes import has_new_pauses
from ranktape.analysis.diff.cycles import find_period
from ranktape.analysis.diff.sides import side_of


def compare(before, after):
    sides = side_of("a", Analysis(before)), side_of("b", Analysis(after))
    return comparison.diff_of(*sides)


def diff(a, b):
    with open_run(a) as before, open_run(b) as after:
        return compare(before, after)


@pytest.fixture
def healthy():
    return simulated("a.ranktape", seed=1)[1]


@pytest.mark.slow
def test_another_run_of_the_same_job_is_no_change(healthy):
    simulated("b.ranktape", seed=2)

    assert ranktape("diff", "a", "b", "--fail-above", "0%").stdout.startswith("No change")


@pytest.mark.slow
def test_a_new_kernel_on_every_rank(healthy):
    truth, slower = simulated(seed=2, fault=Fault("backward", (0, 1, 2, 3), via="extra", cost=0.1))

    found = diff(healthy, slower)

    assert found["state"] == "slower"
    assert found["step"]["change_ms"] == pytest.approx(truth.cost_ms, rel=0.3)
    assert max(found["phases"], key=lambda it: it["change_ms"])["name"] == "backward"
    kernel = next(it for it in found["names"] if it["kind"] == "kernel")
    assert (kernel["calls_before"], kernel["calls_after"]) == (0, 1)
    assert "It is in the kernel" in found["summary"]
    ranktape("diff", healthy, slower, "--fail-above", "20%")


def test_slower_transfers(healthy):
    found = diff(healthy, simulated(seed=1, transfer_share=0.9)[1])

    assert "in the collectives' transfers" in found["summary"]
    assert [it["name"] for it in found["collectives"] if it["is_clear"]] == ["all_reduce"]


def test_pauses_that_recur_are_a_change_and_one_is_not():
    calm = np.random.default_rng(0).normal(100, 2, 40)

    assert has_new_pauses(calm, calm + 200 * (np.arange(40) % 10 == 0))
    assert not has_new_pauses(calm, calm + 900 * (np.arange(40) == 7))


def test_a_cycle_is_found_only_where_there_is_one():
    random, steps = np.random.default_rng(0), np.arange(20)

    for period in (2, 4, 6):
        assert find_period(steps, random.normal(20, 5, 20) + 300 * (steps % period == 1)) == period
    assert find_period(steps, random.normal(20, 5, 20) + 300 * (steps == 7)) == 1
    assert {find_period(steps, random.lognormal(3, 0.3, 20)) for _ in range(200)} == {1}


def test_a_gate_that_cannot_judge_does_not_pass():
    small_export()

    done = ranktape("diff", "job.sqlite", "job.sqlite", "--fail-above", "5%", status=1)

    assert "--fail-above cannot be judged" in done.stderr
    assert "such as 5%" in ranktape("diff", "a", "b", "--fail-above", "five", status=1).stderr


@pytest.mark.slow
def test_added_checkpoints_are_named_and_are_no_slower_step(healthy):
    found = diff(
        healthy, simulated(seed=1, checkpoint=True, evaluation="rank0", interlude_every=4)[1]
    )

    assert found["state"] == "same"
    assert "Evaluations and checkpoints, which take 0% of A" in found["summary"]


def test_a_job_that_did_not_finish_is_said_to_be_so(healthy):
    with open_run(healthy) as before, open_run(healthy) as after:
        after.sql("update processes set state = 'killed' where rank = 1")

        summary = compare(before, after)["summary"]

    assert "B did not finish: rank 1 failed or got killed" in summary
    assert "A did not" not in summary


def test_nothing_is_more_than_noise_with_too_few_steps(healthy):
    _, short = simulated(steps=2, fault=Fault("data", (1,), delay_ms=200))

    found = diff(healthy, short)

    assert found["state"] == "unknown"
    assert {it["is_clear"] for it in (*found["phases"], *found["names"])} == {False}
