import pytest
from support.commands import PROGRAMS, RANKTAPE, ranktape, run
from support.peers import installed
from support.runs import codes, rows, value

WRAPPER = [*RANKTAPE, "profile", "-t", "mpi", "-o", "run"]


@pytest.fixture
def mpirun():
    run(installed("mpicc"), "-Wall", "-Werror", PROGRAMS / "mpi_job.c", "-o", "job")
    return [installed("mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", 3]


@pytest.mark.slow_except("around")
@pytest.mark.parametrize("place", ["around", "inside"])
def test_calls_of_open_mpi_become_collectives(mpirun, place):
    done = run(*(WRAPPER + mpirun if place == "around" else mpirun + WRAPPER), "./job")

    assert done.stdout == "3 1 6\n"
    assert rows(
        "select name, bytes, list(rank order by rank), list(peer order by rank) "
        "from collectives group by name, bytes, communicator, seq order by name, bytes"
    ) == [
        ("all_reduce", 24, [0, 2], [None] * 2),
        ("all_reduce", 48, [0, 1, 2], [None] * 3),
        ("barrier", 0, [0, 1, 2], [None] * 3),
        ("broadcast", 20, [0, 1, 2], [1] * 3),
        ("recv", 16, [2], [0]),
        ("send", 16, [0], [2]),
    ]
    # A nonblocking call lasts until its wait returns.
    assert value("select end_ns - start_ns from collectives where rank = 0 and bytes = 24") > 1e8
    assert codes() == set()
    assert "PyTorch" not in ranktape("stats", "-r", "nvtx_sum", "run").stdout


@pytest.mark.slow
def test_ranks_left_waiting_show_the_call_that_they_were_in(mpirun):
    run(*WRAPPER, *mpirun, "./job", "abandon", status=None)

    assert rows("select rank, name from collectives where end_ns is null order by rank") == [
        (0, "barrier"),
        (2, "barrier"),
    ]
