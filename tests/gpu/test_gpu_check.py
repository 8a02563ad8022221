"""gpu-check's checks pass on the doubles, and each fails on a fault that it is there to find."""

import os

import pytest
from support.gpu_check import bare_python, checked, not_ok, simulating_python
from support.peers import peer

from ranktape.check.overhead_checks import _within

slow = pytest.mark.slow
OVERHEAD = ["cuda-overhead", "overhead", "gpu-bound", "against-torch"]


def wrong(checks):
    """What each says is wrong. All must have failed, and by no exception."""
    assert {(it["status"], it["traceback"]) for it in checks.values()} == {("failed", None)}, checks
    return {name: it["summary"].partition(". ")[0] for name, it in checks.items()}


@pytest.mark.parametrize(
    "names",
    [
        "kill,windows",
        pytest.param("hang,long-wait,clock,flush-races", marks=slow),
        pytest.param("hang-in-copy,graphs,long-run,long-run-default,metrics,exit", marks=slow),
    ],
)
def test_the_drivers_checks_pass(names):
    assert not_ok(checked(bare_python(), names.split(","))) == {}


@slow
def test_a_copy_that_blocks_the_flush_leaves_the_launches():
    checks = checked(bare_python(), ["hang-in-copy"], FAKE_CUPTI="waits_for_copies=1")

    assert not_ok(checks) == {}
    assert checks["hang-in-copy"]["figures"] == {"kernels": 0, "launches": 51}


@slow
def test_the_checks_of_special_machines():
    checks = checked(bare_python(), ["mig", "unprivileged"], FAKE_NVML="mig=1")

    assert checks["mig"]["status"] != "skipped"
    assert checks["mig"]["traceback"] is checks["unprivileged"]["traceback"] is None
    assert ("root" in checks["unprivileged"]["summary"]) == (os.geteuid() == 0)


@slow
def test_dropped_records_fail_the_drivers_checks():
    names = [
        "injection",
        "hang",
        "long-wait",
        "graphs",
        "long-run",
        "windows",
        "flush-races",
        "exit",
        "toggling",
    ]

    assert len(wrong(checked(bare_python(), names, FAKE_CUPTI="drop_each=25"))) == len(names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "faults", "verdict"),
    [
        ("clock", "behind_ns=-1000000", "the GPU's clock is ahead"),
        pytest.param("clock", "behind_ns=1000000", "the GPU's clock is behind", marks=slow),
        pytest.param("hang-in-copy", "zero_each=25", "the finished kernels", marks=slow),
        pytest.param("long-run", "graph_leak=1", "valid times, GPU memory", marks=slow),
        pytest.param("long-run-default", "graph_leak=1", "valid times", marks=slow),
    ],
)
def test_a_check_names_its_fault(name, faults, verdict):
    found = wrong(checked(bare_python(), [name], FAKE_CUPTI=faults))

    assert found[name].startswith(f"Wrong: {verdict}")


@pytest.mark.slow
def test_the_main_job_passes():
    checks = checked(simulating_python(), ["train", "joins"], SIMULATED_CUDA="element_ns=20")

    assert not_ok(checks) == {}
    assert checks["train"]["figures"]["steps"] == [20, 20]


@slow
@pytest.mark.parametrize(
    "names",
    [
        "two-ranks",
        "train-compiled,joins-compiled",
        "loader-forks,cublas,beside-proton",
        "tracing-costs",
    ],
)
def test_the_other_pytorch_checks_pass(names):
    assert not_ok(checked(simulating_python(), names.split(","))) == {}


@slow
def test_the_compiled_loop_is_skipped_without_a_compiler():
    [check] = checked(simulating_python(), ["train-compiled"], CC="no-such-compiler").values()

    assert (check["status"], "a C compiler" in check["summary"]) == ("skipped", True)


@slow
@pytest.mark.parametrize(
    "names", ["train,joins,two-ranks", "train-compiled,joins-compiled,loader-forks"]
)
def test_dropped_records_fail_the_pytorch_checks(names):
    found = wrong(checked(simulating_python(), names.split(","), FAKE_CUPTI="drop_each=25"))

    assert all(it.startswith("Wrong: ") and "kernel" in it for it in found.values()), found


@slow
def test_the_other_profiler_may_lose_a_few_kernels():
    names = ["beside-torch", "beside-cpu-only"]
    checks = checked(simulating_python(), names, SIMULATED_CUDA="profiler_loses=2")

    assert not_ok(checks) == {}
    assert checks["beside-torch"]["figures"]["theirs"]["kernels"] == 198


@slow
def test_a_profiler_that_is_refused_fails_its_check():
    names = ["beside-torch", "beside-cpu-only", "cublas", "beside-proton"]
    faults = "never_lent=1,silent_cublas=1"
    found = wrong(checked(simulating_python(), names, SIMULATED_CUDA=faults))

    assert found["beside-torch"] == found["beside-cpu-only"] == "Wrong: its kernels"
    assert "cuptiSubscribe with error 39" in found["beside-proton"]


@slow
def test_overhead_is_judged_beside_other_tools():
    """Operators cost far more than 5% of a launch-bound step, and a right recorder passes."""
    checks = checked(simulating_python(), OVERHEAD, SIMULATED_CUDA="allocated_gib=0,element_ns=200")
    figures = checks["overhead"]["figures"]

    assert [name for name, it in checks.items() if it["status"] == "failed"] == [], checks
    assert set(figures["us_per_launch"]) == {"ranktape", "idle_client", "torch_profiler"}
    assert set(figures["us_per_operator"]) == {"ranktape", "torch_profiler"}
    assert checks["gpu-bound"]["figures"]["busy"] >= 0.9


@slow
def test_a_slow_recorder_fails_but_a_step_that_waits_for_the_host_has_no_limit():
    settings = "recorder_us=300,element_ns=0,profiler_loses=1000"
    checks = checked(simulating_python(), OVERHEAD, SIMULATED_CUDA=settings)
    unbound = checks.pop("gpu-bound")

    assert len(wrong(checks)) == 3
    assert checks["cuda-overhead"]["figures"]["us_per_launch"]["ranktape"] > 200
    assert (unbound["status"], "not bound by the GPU" in unbound["summary"]) == ("skipped", True)


@slow
def test_a_recorder_that_starves_the_gpu_fails():
    settings = "recorder_waits=1.5,element_ns=300"  # bound by the GPU on a busy machine too
    checks = checked(simulating_python(), ["gpu-bound"], SIMULATED_CUDA=settings)

    assert wrong(checks)["gpu-bound"].endswith("the limit is 2%")


@pytest.mark.parametrize(("added_ms", "passed"), [(1.0, True), (1.4, None), (1.6, False)])
def test_an_excess_within_the_noise_decides_nothing(added_ms, passed):
    assert _within(added_ms, 1.0, [[5.0, 5.5, 9.0], [6.0, 6.1, 6.1]], "", {}).passed is passed


@slow
def test_nccl_hang_fails_where_collectives_have_no_kernels():
    checks = checked(simulating_python(), ["nccl-hang"], SIMULATED_CUDA="gpus=2")

    assert wrong(checks) == {"nccl-hang": "Of 6 all-reduces, none has a kernel"}


@slow
def test_jax_passes_and_fails_on_faults():
    python, names = simulating_python(peer("jax", "python")), ["jax", "beside-jax"]

    assert not_ok(checked(python, names)) == {}
    found = wrong(checked(python, names, FAKE_CUPTI="zero_each=25", SIMULATED_CUDA="never_lent=1"))
    assert "kernel times" in found["jax"]
    assert "its kernels" in found["beside-jax"]


@slow
def test_a_library_that_is_missing_or_broken_is_skipped():
    broken = """[ "$2" = installed ] && { echo '{"installed": true}'; exit; }"""
    [missing] = checked(bare_python(), ["jax"]).values()
    [failing] = checked(bare_python(broken), ["jax"]).values()

    assert (missing["status"], missing["summary"]) == ("skipped", "JAX is not installed")
    assert (failing["status"], "without ranktape either" in failing["summary"]) == ("skipped", True)


@slow
@pytest.mark.parametrize(
    "names",
    [
        "monitor-times,monitor-no-wait,monitor-graphs,monitor-straggler",
        "monitor-cuda,monitor-cuda-no-wait,monitor-cuda-graphs",
    ],
)
def test_the_monitors_checks_pass(names):
    assert not_ok(checked(simulating_python(), names.split(","))) == {}


@slow
def test_the_monitors_checks_find_their_faults():
    names = ["monitor-times", "monitor-no-wait", "monitor-graphs", "monitor-cuda"]
    faults = "event_rate=2,events_wait=1,hidden_capture=1"
    checks = checked(simulating_python(), names, SIMULATED_CUDA=faults, FAKE_CUPTI="drop_each=25")
    found = wrong(checks)

    assert found["monitor-times"] == "Wrong: the kernel, the wait for data"
    assert found["monitor-no-wait"] == "Wrong: the host waited"
    assert "during a capture" in found["monitor-graphs"]
    assert found["monitor-cuda"] == "Wrong: the full steps"


@slow
def test_the_monitors_overhead_is_measured_both_ways():
    names = ["monitor-overhead", "monitor-cuda-overhead"]
    checks = checked(simulating_python(), names, SIMULATED_CUDA="recorder_us=300")

    assert (checks[names[0]]["status"], checks[names[1]]["status"]) == ("failed", "ok"), checks
    for check in checks.values():
        monitored_ms, plain_ms = check["figures"]["launch_bound_ms"]
        assert min(monitored_ms) > min(plain_ms)
