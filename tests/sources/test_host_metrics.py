import sys
from pathlib import Path

import pytest
from support.commands import unreported
from support.runs import rows, value

from ranktape.record.metrics.host import Cgroup

HUNGRY = """
import time, ranktape
held = bytearray(b"x") * (200 << 20)
end = time.monotonic() + 4
with ranktape.range("work"), open("/dev/null", "wb", 0) as sink:
    while time.monotonic() < end:
        sink.write(held)
"""


def test_a_rank_and_its_node_are_measured():
    unreported(sys.executable, "-c", HUNGRY, env={"RANK": "3", "WORLD_SIZE": "4"})

    of_rank = dict(rows("select name, max(value) from metrics where rank = 3 group by 1"))
    assert 200 << 20 < of_rank["Memory"] < 260 << 20
    assert 10 < of_rank["CPU"] < 120
    assert of_rank["IO Write"] > 200 << 20
    of_node = dict(rows("select name, max(value) from metrics where name like 'Node %' group by 1"))
    assert of_node["Node Memory Used"] > 200 << 20
    assert 0 < of_node["Node CPU"] <= 101
    assert "Node Network RX" in of_node
    assert value("select count(*) from processes") == 1


def test_they_can_be_turned_off(emit):
    unreported("--host-metrics=false", emit, "mark", "m", "sleep", 2000)

    assert value("select count(*) from metrics") == 0


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/job/cpu.max": "max 100000",
                "pod/job/memory.max": "max",
                "pod/cpu.max": "150000 100000",
                "pod/cpu.stat": "nr_periods 90\nnr_throttled 30",
                "pod/memory.max": "4000",
                "pod/memory.current": "3000",
                "pod/memory.stat": "inactive_file 500",
            },
        ),
        (
            "4:memory:/not/mounted\n1:cpu,cpuacct:/not/mounted",
            {
                "cpu/cpu.cfs_quota_us": "150000",
                "cpu/cpu.cfs_period_us": "100000",
                "cpu/cpu.stat": "nr_periods 90\nnr_throttled 30",
                "memory/memory.limit_in_bytes": "4000",
                "memory/memory.usage_in_bytes": "3000",
                "memory/memory.stat": "inactive_file 1\ntotal_inactive_file 500",
            },
        ),
    ],
    ids=["v2 with the limit on a parent", "v1 in a container"],
)
def test_a_cgroups_limits_and_throttling(membership, files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n")

    assert Cgroup(membership, Path()).read() == {
        "Cgroup CPU Limit": 1.5,
        "Cgroup CPU Throttled": 300,  # a running total: three seconds at 100%
        "Cgroup Memory Limit": 4000,
        "Cgroup Memory Used": 2500,
    }
