"""The cause `cpu`. The real jobs are starved so hard that a busy machine cannot hide it."""

import contextlib
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from simulated_history import Delay, Job, append, begin, simulate
from starved_ranks import JOB, neighbours, quota
from support.commands import RANKTAPE, started, unreported, wait_until
from support.histories import history_of
from support.peers import require
from support.runs import value
from support.verdicts import blamed, report_on

from ranktape.analysis.cores.rule import CoreTime, is_wait_for_core
from ranktape.analysis.cores.shortage import Survey, find_shortage, has_too_many_threads

ALONE = Survey(
    0, "n1", 64, 8, 0, busy=1, used=1, awaited=0.2, threads=1, children=0, used_by_children=0
)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("own", "usual", "unseen", "expected"),
    [
        ((30, 41), (30, 1), 0, True),
        ((16, 54), (10, 20), 0, True),  # its caches are cold too, on a busy node
        ((30, 21), (30, 1), 0, False),  # it sleeps as long as it waits
        ((30, 2), (30, 1), 0, False),  # it sleeps
        ((70, 2), (30, 1), 0, False),  # it works
        ((40, 120), (30, 90), 0, False),  # it works a third more, with a quarter of a core
        ((9, 33), (1, 1), 0, False),  # it works on a busy node, while its peers mostly sleep
        ((10, 19), (10, 1), 22, True),  # another thread launches its backward pass
        ((10, 2), (10, 1), 40, False),  # only its backward pass is slow
    ],
)
def test_whether_40_ms_more_are_a_wait_for_a_core(own, usual, unseen, expected):
    assert is_wait_for_core(40, CoreTime(*own), CoreTime(*usual), unseen) == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    ("ranks", "figures", "way", "words"),
    [
        (1, {"quota": 2, "throttled": 80, "threads": 8}, "quota", "quota of 2 cores"),
        (4, {"busy": 8, "used": 2, "awaited": 6, "threads": 8}, "threads", "OMP_NUM_THREADS=2"),
        (2, {"busy": 8, "children": 16, "used_by_children": 3}, "workers", "num_workers to 3"),
        (2, {"allowed": 1, "used": 0.5}, "pinned", "Ranks 0-1 are confined to core 0"),
        (3, {"online": 2, "allowed": 2, "busy": 2, "used": 0.66}, "ranks", "at most 2 ranks"),
        (2, {"busy": 8, "used": 0.5}, "neighbour", "take 88% of the time"),
        (1, {"busy": 8, "used": 2, "awaited": 9, "threads": 16}, "neighbour", "OMP_NUM_THREADS"),
        (1, {}, None, "Check its CPU limit"),
    ],
)
def test_each_way_has_its_setting(ranks, figures, way, words):
    surveys = {rank: replace(ALONE, rank=rank, **figures) for rank in range(ranks)}
    surveys[9] = replace(ALONE, rank=9, host="n2", used=8, threads=64)
    shortage = find_shortage(surveys, 0)

    assert shortage.way == way
    assert words in f"{shortage.fact} {shortage.advice}"


@pytest.mark.quick
def test_a_pool_that_all_ranks_have_sets_none_apart():
    large = replace(ALONE, busy=8, used=8, awaited=20, threads=32)

    assert has_too_many_threads({0: large}, 0, [1])
    assert not has_too_many_threads({0: large, 1: replace(large, rank=1, first=8)}, 0, [1])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("delay", "waits", "expected"),
    [
        (Delay("backward", 50, 300, ranks=[2]), True, ("straggler", [2], "cpu")),
        (Delay("backward", 50, 300, ranks=[2]), False, ("straggler", [2], "backward")),
        (Delay("backward", 80, 300), True, ("slowdown", [0, 1, 2, 3], "cpu")),
        (Delay("backward", 80, 300), False, ("slowdown", [0, 1, 2, 3], "backward")),
        (Delay("backward", 80), True, ("slowdown", [0, 1, 2, 3], "cpu")),
    ],
)
def test_episodes_of_a_simulated_history(delay, waits, expected):
    job = Job(delays=[delay])
    records = simulate(job, np.arange(job.steps), job.start_ns)
    records["on_cpu_ns"] = 1e6 * job.step_ms
    field = records["run_queue_ns" if waits else "on_cpu_ns"]
    field[list(delay.ranks or range(job.ranks)), delay.since :] += 1e6 * delay.ms
    append(begin(Path("run.ranktape"), job), records)
    [found] = history_of("run.ranktape").episodes

    assert (found.kind, found.ranks, found.cause) == expected
    assert found.cost_ns == pytest.approx(1e6 * delay.ms, rel=0.1)


@pytest.fixture
def small_quota():
    with contextlib.ExitStack() as stack:
        try:
            group = stack.enter_context(quota(0.05))
        except OSError:
            require(False, "the right to make a cgroup with a CPU quota")
        yield group
        wait_until(lambda: not (group / "cgroup.procs").read_text())


def verdict_on(*arguments):
    unreported(sys.executable, JOB, "--seconds=4", *arguments)
    return report_on("run")


def test_a_rank_under_a_quota(small_quota):
    report = verdict_on("--layers=10", "--slow-rank=1", "--cgroup", small_quota)

    assert blamed(report)[0] == ("straggler", [1], "cpu")
    assert report["findings"][0]["details"]["cores"]["way"] == "quota"
    assert "quota of 0.05 cores" in report["verdict"]["summary"]


@pytest.mark.slow
def test_a_rank_under_a_quota_is_said_live(small_quota):
    job = [JOB, "--seconds=600", "--layers=10", "--slow-rank=1", "--cgroup", small_quota]
    file = Path("run.ranktape/findings.jsonl")

    def said():
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [line for line in map(json.loads, lines) if line["kind"] == "straggler"]

    with started(*RANKTAPE, "monitor", "-o", "run", sys.executable, *job):
        [line, *_] = wait_until(said)

    assert (line["ranks"], line["cause"], line["where"]) == ([1], "cpu", None)
    assert "waiting for a core" in line["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "figure"), [("--workers", "children"), ("--threads", "threads")]
)
def test_the_survey_counts_what_crowds_a_ranks_own_core(option, figure):
    unreported(sys.executable, JOB, "--seconds=4", "--slow-rank=0", option, 8)
    query = f"""select max(value) from metrics
                where rank = 0 and sampled_pid = pid and name = 'Cores: {figure}'"""

    assert value(query) == pytest.approx(8, abs=1)


@pytest.mark.slow
def test_a_rank_beside_neighbours():
    with neighbours(*[1] * 10) as ready:
        report = verdict_on(*ready)

    assert blamed(report)[0] == ("straggler", [1], "cpu")
    assert "Other processes take" in report["verdict"]["summary"]


@pytest.mark.slow
def test_equal_ranks_on_too_few_cores_all_wait():
    report = verdict_on("--ranks=6", "--unpinned")
    # It is a note if the tests beside this one take more of the cores than the job does.
    [found] = [own for own in report["findings"] + report["notes"] if own["cause"] == "cpu"]

    assert (found["ranks"], found["details"]["pattern"]) == ([*range(6)], "shared")
    assert found["details"]["share_of_step"] > 0.4
    assert "A different rank" not in report["verdict"]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--work-ms=100", "--sleep-ms=300"])
def test_a_rank_that_is_slow_in_its_own_code_keeps_its_cause_on_a_busy_node(option):
    with neighbours(0, 0, 1, 1) as ready:
        report = verdict_on(*ready, "--layers=10", "--slow-rank=1", option)

    assert blamed(report)[0] == ("straggler", [1], "forward")
