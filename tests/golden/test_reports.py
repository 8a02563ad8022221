"""Whole reports stay as they are, unless a change means to alter them."""

import shutil
from pathlib import Path

import pytest
from simulation import Fault, Noise, Spec, simulate, write_kineto, write_run
from support.captures import corpus
from support.commands import ROOT
from support.golden import assert_golden, differences

pytestmark = pytest.mark.quick


FIXTURES = ROOT / "tests" / "fixtures"
# To add a capture, make an empty report for it: `echo {} > tests/golden/corpus/CASE.json`.
CAPTURES = sorted(
    str(path.relative_to(Path(__file__).parent / "corpus").with_suffix(""))
    for path in Path(__file__).parent.glob("corpus/**/*.json")
)
STORED_RUNS = sorted(
    str(path.relative_to(FIXTURES).with_suffix("")) for path in FIXTURES.glob("format-*/*.ranktape")
)

DRIFTING = Noise(clock_offset_ms=1000, drift_ppm=200)
LOSSY = Noise(lost_share=0.01, lost_burst=True)
SIMULATED_RUNS = {
    "ddp_healthy": Spec(seed=1, evaluation="all", checkpoint=True),
    "ddp_slow_loader": Spec(seed=2, fault=Fault("data")),
    "ddp_rotating_gc": Spec(seed=3, fault=Fault("gc", (0, 1, 2, 3), "rotating"), sync_every=0),
    "fsdp_intermittent": Spec("fsdp", seed=4, fault=Fault("forward", pattern="intermittent")),
    "tensor_drifting_throttled": Spec(
        "tensor",
        ranks=8,
        seed=5,
        ranks_per_host=2,
        noise=DRIFTING,
        fault=Fault("kernels", (4, 5), throttle="heat"),
        gpu_metrics=True,
    ),
    "pipeline_slow_optimizer": Spec("pipeline", seed=6, layers=1, fault=Fault("optimizer", (2,))),
    "graph_slow_kernels": Spec("graph", seed=7, fault=Fault("kernels")),
    "ddp_lost_events": Spec(seed=8, ranks_per_host=2, noise=LOSSY, fault=Fault("data", (2,))),
    "replicas_host_bound": Spec("replicas", seed=9, host_share=1.4),
}
SIMULATED_TRACES = {
    "ddp_unnumbered_lost_events": Spec(
        seed=10, ranks_per_host=1, noise=LOSSY, fault=Fault(), kineto_arguments="none"
    ),
    "fsdp_drifting_healthy": Spec("fsdp", seed=11, ranks_per_host=2, noise=DRIFTING),
    "pipeline_healthy": Spec("pipeline", seed=12, layers=1, stages=4),
    "graph_slow_loader": Spec("graph", seed=13, optimizer_in_graph=True, fault=Fault("data")),
    "ddp_slow_backward": Spec(
        seed=14, fault=Fault("backward", via="extra"), kineto_arguments="numbered"
    ),
}


@pytest.mark.parametrize("case", CAPTURES)
def test_corpus(case, shared_cache):
    assert_golden(f"corpus/{case}", [corpus(case)], corpus())


@pytest.mark.parametrize("case", STORED_RUNS)
def test_stored_run(case, tmp_path):
    copy = shutil.copytree(FIXTURES / f"{case}.ranktape", tmp_path / "run.ranktape")

    assert_golden(f"stored/{case}", [copy], tmp_path)


@pytest.mark.parametrize("case", SIMULATED_RUNS)
def test_simulated_run(case, tmp_path):
    path = write_run(simulate(SIMULATED_RUNS[case]), tmp_path / "run.ranktape")

    assert_golden(f"simulated/run_{case}", [path], tmp_path)


@pytest.mark.parametrize("case", SIMULATED_TRACES)
def test_simulated_traces(case, tmp_path):
    path = write_kineto(simulate(SIMULATED_TRACES[case]), tmp_path / "traces")

    assert_golden(f"simulated/kineto_{case}", [path], tmp_path)


def test_the_comparison_names_each_difference_but_not_rounding():
    stored = {"same": 1.0, "ranks": [{"ms": 2.0}], "count": 100_000, "gone": None}
    found = {"same": 1.00001, "ranks": [{"ms": 2.01}, 3], "count": 100_001}

    assert list(differences(stored, found)) == [
        "report.ranks[0].ms: was 2.0, is 2.01",
        "report.ranks[1]: was '(absent)', is 3",
        "report.count: was 100000, is 100001",
        "report.gone: was None, is '(absent)'",
    ]
