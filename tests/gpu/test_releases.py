"""The known faults of some releases of CUPTI do not reach the job."""

import pytest
from support.runs import codes, counts, rows, value


def test_13_0_48_is_seldom_flushed_and_its_kernels_are_never_turned_off(profile_gpu):
    window = "profiler_start launches inside 10 sync sleep 100 profiler_stop"
    script = "init" + f" launches outside 500 sync {window}" * 2 + " launches outside 500 sync"
    flags = ["-c", "cudaProfilerApi", "--capture-range-end=repeat", "--cuda-flush-interval=5"]
    faults = {"FAKE_CUPTI": "version=130000,most_flushes=2"}
    profile_gpu(script, *flags, env=faults, reports=False)

    assert rows("select name, count(end_ns) from kernels group by all") == [("inside", 20)]
    assert codes() - {"ranges_cut_by_window"} == {"cupti_fragile"}


GRAPHS = (
    "init capture launches node 50 end_capture" + " replays 2000 sync sleep 20" * 14 + " memory"
)
NODES = "select count(end_ns) from kernels"


@pytest.mark.slow
def test_13_0_takes_little_gpu_memory_though_it_leaks(profile_gpu):
    script = "init capture launches node 50 end_capture" + " replays 2000 sync" * 40 + " memory"
    done = profile_gpu(script, env={"FAKE_CUPTI": "version=130001,graph_leak=1"}, reports=False)

    assert int(done.stdout) == 32 * 3_200_000
    assert (value(NODES), counts()) == (3_600_000, {"gpu_times_missing": 400_000})


@pytest.mark.slow
def test_13_0_traces_nodes_for_as_long_as_the_job_runs(profile_gpu):
    profile_gpu(
        GRAPHS, "--cuda-flush-interval=5", env={"FAKE_CUPTI": "version=130001"}, reports=False
    )

    assert (value(NODES), codes()) == (1_400_000, set())


@pytest.mark.parametrize(
    ("flags", "edge", "graphs"),
    [(["-c", "cudaProfilerApi"], "profiler_start", 0), ([], "lend reclaim", 2)],
)
def test_whole_graphs_are_never_turned_on_late(flags, edge, graphs, profile_gpu):
    script = f"init capture launches node 5 end_capture replays 2 sync {edge} replays 3 sync"
    profile_gpu(script, "--cuda-graph-trace=graph", *flags, reports=False)

    assert value("select count(*) from gpu_ranges where kind = 'graph'") == graphs
    assert value(NODES) == 15
    assert "graphs_traced_by_node" in codes()
