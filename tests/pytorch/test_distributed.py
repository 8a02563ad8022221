import sys
from pathlib import Path

import pytest
from support.commands import (
    PROGRAMS,
    ROOT,
    forked,
    profile,
    profiling,
    report,
    run,
    torchrun,
    unreported,
    wait_until,
)
from support.runs import codes, column, rows, tapes, value

COLLECTIVES = [sys.executable, PROGRAMS / "collectives.py"]


@pytest.mark.slow
def test_the_example_on_four_ranks_with_loader_workers():
    job = [ROOT / "examples" / "slow_rank.py", "--steps", 10, "--workers", 1, "--slow-ms", 200]
    profiled = profile(*torchrun(4), *job)

    assert "loss" in profiled.stdout
    assert profiled.stdout == run(*forked(4), *job).stdout
    assert "Where step time went" in profiled.stderr
    ranks = report()["ranks"]
    assert [(r["rank"], r["state"], r["steps"]) for r in ranks] == [
        (rank, "finished", 10) for rank in range(4)
    ]
    assert max(ranks, key=lambda rank: rank["phases_ms"]["data"])["rank"] == 2
    assert min(ranks, key=lambda rank: rank["phases_ms"]["collective"])["rank"] == 2
    calls = column("select list((seq, name, bytes) order by seq) from collectives group by rank")
    assert calls == [calls[0]] * 4
    assert [name for _, name, _ in calls[0]].count("all_reduce") == 10
    assert rows("select role, list(rank order by rank) from processes group by 1 order by 1") == [
        ("helper", [0, 1, 2, 3]),
        ("launcher", [None]),
        ("main", [0, 1, 2, 3]),
    ]
    assert (codes(), tapes()) == (set(), [])


def test_each_kind_of_collective_with_no_launcher():
    unreported(*COLLECTIVES)

    assert rows(
        """select any_value(g.ranks), seq, name, bytes, dtype, peer, list(rank order by rank)
           from collectives c join process_groups g using (rank, group_name)
           group by group_name, seq, name, bytes, dtype, peer order by 1, 2, 3"""
    ) == [
        ([0, 1, 2], 0, "all_reduce", 24, "float32", None, [0, 1, 2]),
        ([0, 1, 2], 0, "recv", 24, "float32", 0, [2]),
        ([0, 1, 2], 0, "send", 24, "float32", 2, [0]),
        ([0, 1, 2], 1, "broadcast", 40, "int64", 1, [0, 1, 2]),
        ([0, 1, 2], 2, "all_gather", 24, "float32", None, [0, 1, 2]),
        ([0, 1, 2], 3, "all_to_all", 24, "float32", None, [0, 1, 2]),
        ([0, 1, 2], 4, "barrier", 0, None, None, [0, 1, 2]),
        ([0, 2], 0, "broadcast", 24, "float32", 2, [0, 2]),
    ]
    # No rank can leave these before the last has come, which only their true ends show.
    assert (
        column(
            "select min(end_ns) > max(start_ns) from collectives "
            "where name like 'all_%' or name = 'barrier' group by seq"
        )
        == [True] * 4
    )
    assert codes() == set()


def test_a_hang_shows_who_never_called():
    waiting = "select rank from collectives where seq = 5 and end_ns is null order by rank"
    with profiling(*COLLECTIVES, "hang"):
        wait_until(Path("hung").exists)
        wait_until(lambda: column(waiting) == [0, 2])

    wait_until(lambda: column("select state from ranks") == ["killed"] * 3)
    assert column(waiting) == [0, 2]
    assert column("select max(seq) from collectives group by rank order by rank") == [5, 4, 5]


@pytest.mark.slow
def test_a_rank_that_dies_is_reported_as_killed():
    unreported(*COLLECTIVES, "die", status=1)

    assert report()["ranks"][1]["state"] == "killed"
    assert value("select count(*) from collectives where rank = 1") == 5


@pytest.mark.slow
@pytest.mark.parametrize("level", ["phases", "none"])
def test_levels(level):
    unreported("--pytorch", level, sys.executable, PROGRAMS / "loops.py", "plain")

    assert value("select count(*) from ranges where kind = 'op'") == 0
    assert value("select count(*) from steps") == (5 if level == "phases" else 0)


@pytest.mark.slow
def test_work_beside_an_asynchronous_collective_is_not_waiting():
    unreported(*forked(2), PROGRAMS / "overlap.py")
    phases = report()["ranks"][0]["phases_ms"]

    assert phases["forward"] >= 20
    assert phases["collective"] > phases["forward"]
