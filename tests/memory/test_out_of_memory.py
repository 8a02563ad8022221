"""The finding `out_of_memory`, on real limits."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, RANKTAPE, forked, report, run, unreported
from support.peers import require

from ranktape.analysis.memory.reasons import gpu_reason

HUNGRY, MIB, GIB = PROGRAMS / "hungry.py", 1 << 20, 1 << 30
LIMIT = 900 * MIB


@pytest.fixture
def limited():
    """The words that start a command in a new cgroup, below the test's own."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    own = {controllers: path for _, controllers, path in lines}
    is_v1 = "memory" in own
    parent = f"/sys/fs/cgroup/memory{own['memory']}" if is_v1 else f"/sys/fs/cgroup{own['']}"
    group = Path(parent, f"ranktape-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(LIMIT))
    except OSError as error:
        with contextlib.suppress(OSError):
            group.rmdir()
        require(False, f"a cgroup with a limit on memory ({error})")
    yield ["sh", "-c", f'echo $$ > {group}/cgroup.procs && exec "$@"', "sh"]
    with contextlib.suppress(OSError):
        group.rmdir()


def test_a_kill_by_a_cgroups_limit_names_the_rank_and_the_limit(limited):
    unreported(*limited, *forked(2), HUNGRY, "other", 200, env={"PAUSE_S": "0.06"}, status=None)
    shortage, death, growth, *_ = report()["findings"]

    assert (shortage["kind"], shortage["ranks"]) == ("out_of_memory", [1])
    assert (shortage["details"]["limit_bytes"], shortage["details"]["reason"]) == (LIMIT, "leak")
    assert "Its cgroup's limit is 900 MiB" in shortage["summary"]
    assert (death["kind"], death["advice"], growth["kind"]) == ("dead_rank", "", "memory_growth")


@pytest.mark.slow
def test_a_worker_that_the_limit_kills(limited):
    unreported(*limited, sys.executable, HUNGRY, "worker", 200, env={"PAUSE_S": "0.3"}, status=1)
    shortage = report()["findings"][0]

    assert (shortage["kind"], shortage["cause"]) == ("out_of_memory", "data")
    assert "ended a data loader worker" in shortage["summary"]
    assert shortage["details"]["reason"] == "leak"


@pytest.mark.slow
def test_monitor_says_it(limited):
    job = [*limited, *forked(2), HUNGRY, "other", 200]
    run(*RANKTAPE, "monitor", "-o", "run", *job, env={"PAUSE_S": "0.1"}, status=None)
    said = map(json.loads, Path("run.ranktape/findings.jsonl").read_text().splitlines())

    assert [line["ranks"] for line in said if line["kind"] == "out_of_memory"] == [[1]]


@pytest.mark.slow
def test_an_allocation_that_the_host_refuses():
    unreported(sys.executable, HUNGRY, "huge", 3, status=1)
    [shortage] = report()["findings"]

    assert (shortage["kind"], shortage["details"]["memory"]) == ("out_of_memory", "host")
    assert shortage["where"].startswith("take (hungry.py:")


@pytest.mark.slow
def test_a_full_dev_shm():
    small = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=512m shm /dev/shm && exec "$@"']
    require(run(*small, "sh", "true", status=None).returncode == 0, "a mount namespace")
    job = [sys.executable, HUNGRY, "batches", 200]
    run(*small, "sh", *RANKTAPE, "profile", "-o", "run", *job, env={"PAUSE_S": "0.2"}, status=1)
    shortage = report()["findings"][0]

    assert (shortage["kind"], shortage["details"]["memory"]) == ("out_of_memory", "shared")
    assert shortage["details"]["limit_bytes"] == 512 * MIB


@pytest.mark.parametrize(
    ("requested", "allocated", "reserved", "free", "reason"),
    [
        (2, 77, 78, 1, "live_tensors"),
        (4, 50, 78, 1, "fragmentation"),
        (2, 40, 41, 1, "outside_pytorch"),
        (100, 1, 1, 78, "one_tensor"),
        (40, 60, 70, 9, "live_tensors"),
    ],
)
def test_why_a_gpu_of_80_gib_was_full(requested, allocated, reserved, free, reason):
    readings = {
        "PyTorch Requested": requested * GIB,
        "PyTorch Allocated": allocated * GIB,
        "PyTorch Reserved": reserved * GIB,
        "PyTorch Limit": 80 * GIB,
        "Memory Free": free * GIB,
    }

    assert gpu_reason(readings, None).name == reason
