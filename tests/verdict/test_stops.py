"""Hangs and deaths of real gloo jobs."""

import contextlib
import os
import signal
import sys
import time

import pytest
from support.commands import (
    PROGRAMS,
    profiling,
    torchrun,
    unreported,
    wait_for_death,
    wait_until,
)
from support.runs import column, rows
from support.verdicts import report_on

import ranktape
from ranktape.analysis.failures import find_failures

STOPS = [sys.executable, PROGRAMS / "stops.py"]


def stops():
    with ranktape.open("run") as run:
        return find_failures(run, 0)


def settled_stops():
    """For a moment, the others may have waited long enough while the culprit is not yet silent."""
    return [it for it in stops() if it.kind != "busy"]


def gist(findings):
    return [(it.kind, it.ranks, it.details["reason"]) for it in findings]


@contextlib.contextmanager
def gone_wrong(case, world, *options, **more):
    """A job whose ranks have all reached the odd step. It is killed on the way out."""
    with profiling(*options, *STOPS, case, world, **more) as job:
        for _ in range(world):
            assert job.stdout.readline() == "there\n"
        yield job
        pids = column("select pid from processes")
    for pid in pids:
        wait_for_death(pid)


def once_explained(case, world, **more):
    """The findings on a live run, which a SIGKILL of the whole job must then leave as they are."""
    with gone_wrong(case, world, **more):
        live = wait_until(settled_stops)
    assert [it for it in gist(stops()) if it[0] != "killed"] == gist(live)
    return live


@pytest.mark.slow
def test_a_hang_that_is_killed_soon_names_the_rank_its_call_and_its_stack():
    with gone_wrong("forward", 3) as job:
        time.sleep(1.5)  # the length of the hang
        os.killpg(job.pid, signal.SIGKILL)

    [hang] = stops()

    assert (hang.kind, hang.ranks, hang.cause) == ("hang", [1], "forward")
    assert hang.details["collective"] == {"name": "all_reduce", "group": "0", "seq": 3}
    assert hang.details["waiting_ranks"] == [0, 2]
    assert hang.details["open_ranges"] == [{"kind": "module", "name": "Model"}]
    assert hang.details["stack"][-1].startswith("block (")
    assert "in step 3, in the forward pass, at block (stops.py:" in hang.summary


@pytest.mark.slow_except("chain")
@pytest.mark.parametrize(
    ("case", "world", "expected"),
    [
        ("chain", 4, ("hang", [1], "never_entered")),
        ("irecv", 2, ("hang", [1], "never_entered")),
        ("cycle", 3, ("hang", [0, 1, 2], "cycle")),
        ("group", 3, ("hang", [1], "cycle")),
        ("barrier", 2, ("hang", [1], "different_collective")),
        ("server", 3, ("idle", [], "idle_server")),
    ],
)
def test_a_stall_is_explained_alike_live_and_after_a_kill(case, world, expected):
    assert gist(once_explained(case, world)) == [expected]


def dump_ranks(job, ranks):
    for rank, pid in rows("select rank, pid from ranks"):
        if rank in ranks:
            os.kill(pid, signal.SIGUSR1)
            assert job.stdout.readline() == "dumped\n"


@pytest.mark.slow
@pytest.mark.parametrize(("case", "world"), [("forward", 3), ("group", 3), ("barrier", 3)])
def test_a_hang_has_the_same_culprit_in_pytorchs_dumps_as_in_the_run(case, world):
    os.makedirs("dumps/json")
    with gone_wrong(case, world, env={"DUMPS": "dumps"}) as job:
        [recorded] = wait_until(settled_stops)
        dump_ranks(job, range(world))

    for folder in ("dumps/json", "dumps"):
        [dumped] = report_on(folder)["findings"]
        assert (dumped["kind"], dumped["ranks"]) == ("hang", recorded.ranks) == ("hang", [1])
        assert dumped["details"]["reason"] == recorded.details["reason"]
    assert "(stops.py:" in dumped["where"]

    if case == "forward":
        os.remove("dumps/json/trace_1.json")
        [dumped] = report_on("dumps/json")["findings"]
        assert (dumped["ranks"], dumped["details"]["reason"]) == ([1], "missing")


@pytest.mark.slow
def test_dumps_that_are_written_after_gloos_timeout_name_the_culprit():
    os.makedirs("dumps/json")
    with profiling(*STOPS, "hang", 3, 5, env={"DUMPS": "dumps"}) as job:
        assert [job.stdout.readline() for _ in range(5)] == ["there\n"] * 3 + ["dumped\n"] * 2
        without_its_dump = report_on("dumps")["findings"]
        dump_ranks(job, [1])

    assert [it["ranks"] for it in without_its_dump + report_on("dumps")["findings"]] == [[1], [1]]


HOLDS_THE_GIL = """
import ctypes, time, torch
optimizer = torch.optim.SGD(torch.nn.Linear(2, 2).parameters())
for _ in range(40):
    time.sleep(0.05)
    optimizer.step()
print("there", flush=True)
ctypes.PyDLL(None).sleep(600)
"""


@pytest.mark.slow
def test_a_running_job_that_holds_the_gil_is_noted_and_its_time_is_in_the_ledger():
    with profiling(sys.executable, "-c", HOLDS_THE_GIL) as job:
        assert job.stdout.readline() == "there\n"
        [note] = wait_until(stops, pause_s=1)
        report = report_on("run")

    badput = {it["kind"]: it["seconds"] for it in report["goodput"]["badput"]}
    assert report["job"]["duration_s"] == pytest.approx(report["goodput"]["wall_s"])
    assert (note.kind, note.details["reason"]) == ("idle", "frozen")
    assert badput["other"] == pytest.approx(note.details["seconds"], abs=5)


@pytest.mark.slow
def test_a_checkpoint_is_named_for_what_it_is():
    [note] = once_explained("checkpoint", 2)

    assert (note.kind, note.ranks, note.details["about_ranks"]) == ("checkpoint", [], [1])
    assert note.details["open_ranges"] == [{"kind": "checkpoint", "name": "torch.save"}]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("hang", ("hang", [1], "never_entered")),
        ("evaluation", ("evaluation", [], "evaluation")),
        ("size", ("hang", [1], "different_size")),
        ("exit", ("dead_rank", [1], "exited_early")),
        ("raise", ("dead_rank", [1], "died_first")),
    ],
)
def test_those_that_fail_because_of_another_are_not_blamed(case, expected):
    timeout_s = 2
    unreported(*STOPS, case, 3, timeout_s, status=1)

    assert gist(stops()) == [expected]


@pytest.mark.slow
def test_a_launcher_tells_which_signal_killed_its_rank():
    unreported(*torchrun(2), PROGRAMS / "stops.py", "SIGKILL", 2, status=1)

    [death] = stops()

    assert rows("select state, signal from ranks where rank = 1") == [("killed", 9)]
    assert (death.kind, death.ranks, death.details["signal"]) == ("dead_rank", [1], 9)
    assert "died first, killed by SIGKILL" in death.summary


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_healthy_job_that_is_ended_from_outside_has_no_fault(number):
    with gone_wrong("healthy", 3) as job:
        assert stops() == []
        os.killpg(job.pid, number)
        job.wait()

    assert [it.kind for it in stops()] in (["killed"], ["failed"])


def test_the_supervisor_says_why_once_and_leaves_the_job_alone():
    with open("said", "w") as said, gone_wrong("data", 2, "--stall-after", 1, stderr=said) as job:
        wait_until(lambda: os.path.getsize("said"))

        assert column("select state from ranks") == ["running"] * 2
        job.terminate()
        job.wait()

    with open("said") as said:
        text = said.read()
    assert text.count("steps have stalled. Rank 1") == 1
    assert "in its data loader" in text


def test_a_program_that_failed_alone_gets_a_note():
    unreported(sys.executable, "-c", "raise SystemExit(3)", status=3)

    [note] = stops()

    assert (note.kind, note.is_fault) == ("failed", False)
    assert note.summary.startswith("The process exited with code 3")
