"""Real Slurm, with two nodes that have their own host names."""

import array
import os
import shutil
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, report, run
from support.native import program
from support.peers import installed, require_namespaces
from support.runs import codes, rows

NAMESPACES = ["--net", "--pid", "--mount", "--uts", "--fork", "--mount-proc", "--kill-child"]
TITLE = " on 2 hosts, "  # once in each report
FUNCTIONS = """
    set -e
    await_end() { while squeue --noheader | grep -q .; do sleep 0.2; done; }
"""


@pytest.fixture
def slurm():
    """Runs a script on the cluster's head node."""
    require_namespaces()
    for name in ("munged", "slurmctld", "slurmd", "srun"):
        installed(name)
    cluster = ["unshare", *NAMESPACES, Path(__file__).with_name("slurm.sh")]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return lambda script, **env: run(
        *cluster, "bash", "-c", FUNCTIONS + script, env={"PATH": path, **env}
    )


@pytest.mark.slow
def test_the_example_trains_on_two_nodes(slurm):
    for name in ("train.sbatch", "slow_rank.py"):
        shutil.copy(ROOT / "examples" / name, name)
    slurm(
        "sbatch --ntasks-per-node 1 train.sbatch --slow-rank 1 --slow-ms 80 --steps 20; await_end"
    )

    log = Path("slurm-1.out").read_text()
    assert log.count(TITLE) == 1
    assert "Rank 1 (node n2) delays" in log
    assert rows("select rank, host, state from ranks order by rank", "run-1") == [
        (0, "n1", "finished"),
        (1, "n2", "finished"),
    ]
    assert rows("select rank, count(*) from steps group by 1 order by 1", "run-1") == [
        (0, 20),
        (1, 20),
    ]


def test_a_rank_that_starts_after_the_others_have_ended(slurm, emit):
    Path("task.sh").write_text(f"""
        until [ $SLURM_PROCID != 3 -o -e ended-0 -a -e ended-1 -a -e ended-2 ]; do sleep 0.1; done
        ranktape profile -o run --html=false {emit} mark m
        touch ended-$SLURM_PROCID
    """)
    said = slurm("srun --nodes 2 --ntasks 4 --ntasks-per-node 2 sh task.sh").stderr

    assert (
        said.count(" processes, ") + said.count(" process, ") == said.count(f"4 ranks{TITLE}") == 1
    )
    assert said.count("ranktape: ") == 2
    assert rows("select rank, host from ranges join processes using (rank) order by 1") == [
        *((0, "n1"), (1, "n1"), (2, "n2"), (3, "n2"))
    ]
    assert codes() == set()


@pytest.mark.slow
def test_scancel_loses_nothing_and_blames_nobody(slurm):
    """Rank 0 dies of SIGTERM. Rank 1 goes on, until SIGKILL ends it and its wrapper."""
    Path("task.sh").write_text(f"""
        [ $SLURM_PROCID = 0 ] || trap '' TERM
        exec {program("counter")} finished-$SLURM_PROCID >started-$SLURM_PROCID
    """)
    slurm(
        """
        sbatch --nodes 2 --wrap 'srun ranktape profile -o run --html=false sh task.sh'
        until [ -s started-0 -a -s started-1 ]; do sleep 0.1; done
        scancel 1
        await_end
        """,
        KILL_WAIT="4",
    )

    for rank in (0, 1):
        counts = array.array("q", Path(f"finished-{rank}").read_bytes())
        for name, count in zip(("pushpop", "startend"), counts, strict=True):
            [(recorded,)] = rows(
                "select count(distinct payload) from ranges "
                f"where rank = {rank} and name = '{name}' and end_ns is not null"
            )
            assert 0 < count <= recorded <= count + 1  # a kill may fall before the count goes up
    found = report()
    assert [(it["state"], it["signal"]) for it in found["ranks"]] == [
        ("killed", 15),
        ("killed", None),
    ]
    assert found["findings"] == []
    assert "how Slurm ends a job" in found["notes"][0]["summary"]
