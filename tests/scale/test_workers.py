"""Local workers, the memory limit, and the bound on a replay."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from simulation import Fault
from support.commands import ROOT, ranktape, started, wait_for_death
from support.runs import forget_summaries, rows, tapes
from support.verdicts import blamed, report_on, rounded, simulated

import ranktape as package
from ranktape.importers import part
from ranktape.model import processes
from ranktape.model.breakdown import detail, time_slices
from ranktape.parallel import Resources, Workers, mapping

GIB = 1 << 30
POOL = {"workers": 2, "memory_limit": 2 * GIB}


@pytest.fixture
def small_lots(monkeypatch):
    monkeypatch.setattr(mapping, "_WORTH_A_POOL_S", 0)
    monkeypatch.setattr(processes, "BYTES_PER_BATCH", 1)
    monkeypatch.setattr(part, "_BATCH_BYTES", 1)
    monkeypatch.setattr(time_slices, "LOAD_PER_BATCH", 1000)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [2, 3], ids=["threads", "processes"])
def test_a_pool_gives_the_same_report(small_lots, workers):
    _, path = simulated(ranks=8, ranks_per_host=4, fault=Fault("data", (5,)))

    pooled = report_on(path, **POOL | {"workers": workers})

    assert blamed(pooled) == [("straggler", [5], "data")]
    forget_summaries()
    assert rounded(pooled) == rounded(report_on(path, workers=1))


def test_a_parts_tapes_are_converted_side_by_side(small_lots):
    shutil.copytree(ROOT / "tests/fixtures/format-1/tapes.ranktape", "run.ranktape")
    count = len(tapes())

    assert rows("select count(*) from ranges", **POOL) == [(1634,)]
    assert len(list(Path("run.ranktape").glob("parts/*/tables/0*"))) == count > 1


def test_a_killed_workers_tasks_are_done_here():
    def doubled(number):
        if os.getpid() != parent and number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * number

    parent, said = os.getpid(), []
    workers = Workers(Resources(2 * GIB, 2), said.append)

    assert list(workers.map(doubled, range(9), 9, seconds=60)) == list(range(0, 18, 2))
    [message] = said
    assert "a worker was killed" in message


def test_workers_end_with_a_killed_command():
    script = """
import os, time
from ranktape.parallel import Resources, Workers
work = lambda _: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600))
list(Workers(Resources(2 << 30, 2)).map(work, range(2), 2, 60))
"""
    with started(sys.executable, "-c", script) as command:
        pids = [int(command.stdout.readline()) for _ in range(2)]
        command.kill()
        for pid in pids:
            wait_for_death(pid)


def test_the_memory_limit_bounds_the_workers():
    assert [Resources(it * GIB // 2, 64).at_once for it in (1, 2, 3, 4, 16)] == [1, 1, 2, 3, 15]


@pytest.mark.slow
def test_a_query_spills_under_the_limit():
    _, path = simulated()
    query = "select count(*) from (select distinct md5(range::varchar) from range(4000000))"
    with package.open(path, memory_limit=GIB // 2) as run:
        assert run.sql("select current_setting('memory_limit')").fetchall() == [("256.0 MiB",)]
        assert run.sql(query).fetchall() == [(4_000_000,)]
        with pytest.raises(package.RanktapeError, match="larger --memory-limit"):
            run.sql("select len(list(range)) from range(100000000)").fetchall()


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--memory-limit=100M", "the least, 512M"), ("--workers=0", "1 or more")],
)
def test_too_little_is_refused(flag, cause):
    assert cause in ranktape("report", flag, "run", status=1).stderr


@pytest.mark.parametrize("wrong", [{"memory_limit": "2G"}, {"workers": "2"}, {"scheduler": 8786}])
def test_a_resource_of_the_wrong_type_is_explained(wrong):
    with pytest.raises(package.RanktapeError, match="must be"):
        report_on("run", **wrong)


@pytest.mark.slow_except("case0")
@pytest.mark.parametrize(
    "case",
    [
        {"fault": Fault("data", (2,))},
        {"fault": Fault("backward", (1,), "intermittent", via="slower")},
        {"layout": "pipeline", "stages": 4, "layers": 1, "fault": Fault("optimizer", (2,))},
        {"sync_every": 0, "fault": Fault("gc", (0, 1, 2, 3), "rotating")},
    ],
)
def test_a_replay_of_the_middle_steps_prices_the_whole(monkeypatch, case):
    truth, path = simulated(steps=48, **case)
    monkeypatch.setattr(detail, "MAX_CUTS", 1)

    report = report_on(path)

    assert report["replay"]["steps"] == detail.MIN_STEPS
    assert blamed(report) == [("straggler", list(truth.ranks), truth.cause)]
    assert report["findings"][0]["cost_ms_per_step"] == pytest.approx(truth.cost_ms, rel=0.2)
