import sys

from support.commands import profile
from support.runs import rows, value

HUNGRY = """
import time, ranktape
held = bytearray(b"x") * (200 << 20)
end = time.monotonic() + 4
with ranktape.range("work"), open("/dev/null", "wb", 0) as sink:
    while time.monotonic() < end:
        sink.write(held)
"""


def test_a_rank_and_its_node_are_measured():
    profile(sys.executable, "-c", HUNGRY, env={"RANK": "3", "WORLD_SIZE": "4"})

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
    profile("--host-metrics=false", emit, "mark", "m", "sleep", 2000)

    assert value("select count(*) from metrics") == 0
