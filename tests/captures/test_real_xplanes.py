"""XPlane files that TensorFlow and JAX wrote, against JAX's own reader."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest
from simulated_xplanes import gpu_job, write_xplane
from support.captures import corpus
from support.commands import PROGRAMS, run, started
from support.peers import peer
from support.runs import codes, column, rows, value
from support.verdicts import report_on

pytestmark = pytest.mark.usefixtures("shared_cache")

# Less the range that is added around each launch for an operator of XLA's.
EVENTS = """
    select 'host' as side, start_ns, end_ns from ranges
    anti join (
        select tid, start_ns, 'op' as kind, 'XLA' as domain from ranges where kind = 'cuda_api'
    ) using (tid, start_ns, kind, domain)
    union all select 'device', start_ns, end_ns from kernels
    union all select 'device', start_ns, end_ns from memops
    union all select 'device', start_ns, end_ns from gpu_ranges"""


def assert_same_events(path):
    answer = json.loads(run(peer("jax", "python"), PROGRAMS / "xplane_events.py", path).stdout)
    offset_ns = answer["origin_ns"] + value("select clock_offset_ns from processes", path)
    for side in ("host", "device"):
        theirs = sorted(
            (int(start), int(start + length))
            for plane, start, length in answer["events"]
            if plane.startswith(f"/{side}:")
        )
        ours = rows(f"select start_ns, end_ns from ({EVENTS}) where side = '{side}'", path)
        assert len(ours) == len(theirs)
        assert (np.array(sorted(ours), np.int64) - offset_ns).tolist() == list(map(list, theirs))
    assert answer["events"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["xplane_jax", "xplane_tensorflow", "simulated"])
def test_every_event_has_the_times_that_jax_reads(case):
    if case == "simulated":
        assert_same_events(write_xplane(".", gpu_job()))
    else:
        assert_same_events(*corpus(f"field/{case}").glob("*.xplane.pb"))


def test_jax_on_an_mi300():
    folder = corpus("field/xplane_jax")
    work = """select type, count(*) from op_kernels join op_nodes using (node_id)
        where link = 'operator' group by all"""

    assert dict(rows(f"select side, count(*) from ({EVENTS}) group by all", folder)) == {
        "host": 3728,
        "device": 54,
    }
    assert dict(rows(work, folder)) == {"dot_general": 18, "broadcast_in_dim": 12, "copy": 12}
    assert not codes(folder)


@pytest.mark.slow
def test_tensorflow_on_v100s():
    folder = corpus("field/xplane_tensorflow")
    work = """select kind, count(*), count(launch_start_ns), count(*) filter (link = 'operator')
        from op_kernels group by all order by all"""

    assert value("select count(*) from ranges", folder) == 15_354
    assert rows(work, folder)[0] == ("kernel", 1330, 1330, 1330)
    assert rows(work, folder)[1][:3] == ("memcpy", 226, 226)
    assert not codes(folder)
    assert "StepTraceAnnotation" in report_on(folder)["verdict"]["advice"]


@pytest.mark.slow
def test_the_slow_one_of_two_jax_processes_is_named():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = peer("jax", "python"), PROGRAMS / "profiled_jax.py"
    with started(*job, 1, port) as other:
        run(*job, 0, port)
        assert other.wait(60) == 0

    [finding] = [it for it in report_on("logs")["findings"] if it["kind"] == "straggler"]

    assert finding["ranks"] == [1]
    assert finding["cost_ms_per_step"] == pytest.approx(40, rel=0.25)
    assert finding["details"]["places"][0]["name"].endswith(" load")
    assert "outside the loader" not in finding["summary"]
    assert column("select step from steps where rank = 0 order by 1", "logs") == [*range(2, 22)]
    assert value("select count(*) from collectives", "logs") == 2 * 20
    assert_same_events(*Path("logs/rank1").rglob("*.xplane.pb"))


@pytest.mark.slow
def test_keras_has_steps_and_waits_for_its_data():
    run(peer("tensorflow", "python"), PROGRAMS / "profiled_tensorflow.py")

    assert value("select count(*) from steps", "logs") == 10
    assert value("select median(data_ns) from steps", "logs") == pytest.approx(30e6, rel=0.3)
    assert_same_events(*Path("logs").rglob("*.xplane.pb"))
