"""Two jobs in one place are parted, or else not compared."""

import contextlib
import json
from pathlib import Path

import pytest
from support.captures import event
from support.commands import UNREPORTED, printed, profiling, run
from support.runs import codes, column, recording, rows

DAY_S = 86_400


def trace(rank, world, start_s=0, step_ms=10, host=None):
    first_us, pid = 1.7e15 + start_s * 1e6, 1000 * world + 10 * (start_s % 97) + rank
    events = [
        event(
            "user_annotation", f"ProfilerStep#{n}", first_us + n * 1e3 * step_ms, 1e3 * step_ms, pid
        )
        for n in range(6)
    ]
    stated = {"distributedInfo": {"rank": rank, "world_size": world}, "host_name": host}
    Path("job").mkdir(exist_ok=True)
    Path(f"job/{pid}.json").write_text(json.dumps({**stated, "traceEvents": events}))


def verdict(input_):
    return json.loads(printed("report", "-f", "json", input_))["verdict"]


def test_world_sizes_part_jobs_and_the_newest_is_read():
    for rank in (2, 3):
        trace(rank, 4, step_ms=50)
    for rank in (0, 1):
        trace(rank, 2, start_s=1)

    assert rows("select world_size, ranks, selected from jobs", "job") == [
        (4, 2, False),
        (2, 2, True),
    ]
    assert column("select rank from processes order by 1", "job", job=1) == [2, 3]
    assert verdict("job")["summary"].startswith("None of the 2 ranks works clearly longer")


@pytest.mark.parametrize(("old_rank", "host"), [(0, None), (1, "node")])
def test_time_parts_them_with_a_repeated_rank_or_one_clock(old_rank, host):
    trace(old_rank, 2, host=host)
    trace(0, 2, DAY_S, host=host)

    assert column("select ranks from jobs", "job") == [1, 1]


@pytest.mark.slow_except("5-aa")
@pytest.mark.parametrize(("gap_s", "hosts"), [(DAY_S, (None, None)), (DAY_S, "ab"), (5, "aa")])
def test_a_gap_that_proves_nothing_takes_the_place_of_the_verdict(gap_s, hosts):
    trace(0, 2, host=hosts[0])
    trace(1, 2, gap_s, step_ms=50, host=hosts[1])

    assert column("select ranks from jobs", "job") == [2]
    assert "jobs_ambiguous" in codes("job")
    assert "may be several jobs" in verdict("job")["summary"]


def test_hosts_whose_clocks_differ_are_one_job():
    trace(0, 2, host="a")
    trace(1, 2, start_s=20, step_ms=50, host="b")

    assert (codes("job"), verdict("job")["state"]) == (set(), "straggler")


def steps(length_ms):
    return ["push", "step", "sleep", length_ms, "pop"] * 6


def test_trials_of_a_sweep_on_one_output(emit):
    with contextlib.ExitStack() as stack:
        command = [*UNREPORTED, emit, *steps(1), "pid", "await"]
        trials = [stack.enter_context(profiling(*command)) for _ in range(2)]
        for trial in trials:
            trial.stdout.readline()
        for trial in trials:
            trial.communicate()

    assert "jobs_ambiguous" in codes()
    assert "none states a rank" in verdict("run")["summary"]


def test_trials_under_one_script(emit):
    for length_ms in (1, 30):
        run(emit, *steps(length_ms), env=recording())

    assert "state no rank and share no collective" in verdict("run")["summary"]
