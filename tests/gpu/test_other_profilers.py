"""A profiler that the job starts itself gets CUPTI, and ranktape has all that follows."""

import shutil
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, unreported
from support.gpu import call, machine, torch_job
from support.peers import peer
from support.runs import codes, column, counts, message, rows, value

BEFORE, AFTER = "init launches before 10 sync", "launches after 30 sync"
KEPT = "lend other_subscribe other_start other_stop reclaim"  # as Kineto keeps its subscription
JOINED = """select kernel.name, count(kernel.end_ns) from kernels as kernel
            join ranges as call using (process_id, correlation_id)
            where call.kernel = kernel.name and call.category_name = 'launch' group by all"""


def sessions(*parts, subscribes="yes", **variables):
    """Real PyTorch says when; its CPU build has no CUPTI client, so the job plays that part."""
    job = [sys.executable, *torch_job("sessions", subscribes, *parts)]
    return unreported(*job, env=machine().env | variables).stdout.splitlines()


@pytest.mark.slow
def test_torch_profiler_gets_cupti_and_gives_it_back():
    assert sessions(BEFORE, "cuda", AFTER, subscribes="no") == ["20 kernels"]
    assert dict(rows(JOINED)) == {"before": 10, "after": 30}
    assert codes() == {"cupti_lent"}
    # It leaves CUPTI on a clock of its own.
    assert value(
        """select bool_and(abs(kernel.end_ns - kernel.start_ns - 100) <= 2
               and abs(kernel.start_ns - call.start_ns) < 1e8)
           from kernels as kernel join ranges as call using (correlation_id)"""
    )


@pytest.mark.slow
def test_a_session_of_the_cpu_alone_costs_neither_profiler_its_later_kernels():
    said = sessions(BEFORE, "cpu", "cuda", "cpu", AFTER)

    assert said == ["subscribed", "0 kernels", "20 kernels", "0 kernels"]
    assert dict(rows(JOINED)) == {"before": 10, "after": 30}
    assert codes() == {"cupti_lent", "cuda_calls_buffered"}


@pytest.mark.slow
@pytest.mark.parametrize("first", ["cuda", "empty"], ids=["during", "after"])
def test_cuda_starts_during_or_after_the_first_session(first):
    assert sessions(first, f"init {AFTER}")[0] == "subscribed"
    assert dict(rows(JOINED)) == {"after": 30}


@pytest.mark.slow
def test_kineto_will_finalise_cupti():
    sessions(BEFORE, "cuda", AFTER, subscribes="no", TEARDOWN_CUPTI="1")

    assert dict(rows(JOINED)) == {"before": 10}
    assert "TEARDOWN_CUPTI" in message("cupti_not_returned")


@pytest.mark.slow
def test_captures_and_windows_work_without_the_subscription():
    flags = ["-c", "cudaProfilerApi", "--cuda-flush-interval=1"]
    unreported(*flags, sys.executable, *torch_job("graph_after_session"), env=machine().env)

    assert column("select name from kernels order by start_ns") == ["inside", "node"]
    assert value("select result from ranges where name like 'cudaStreamEndCapture%'") == 0


def test_calls_are_the_same_without_the_subscription(play):
    work = "push part malloc 64 launch _Z4fillPf 10 driver_launch triton 10 bad_launch sync pop"
    said = play(f"init {work} {KEPT} {work} lend thread_ids")
    calls = """select call.name, call.domain, call.detail, call.category_name, call.result,
                   call.depth, call.style, if(call.result = 0, call.kernel, null)
               from ranges as call, (from ranges where name = 'part' order by start_ns {}) as part
               where call.kind = 'cuda_api' and call.tid = part.tid
                   and call.start_ns between part.start_ns - 5000 and part.end_ns
               order by call.start_ns"""

    assert len(rows(calls.format("limit 1"))) == 5
    assert rows(calls.format("offset 1")) == rows(calls.format("limit 1"))
    assert value("select count(*) = count(distinct range_id) from ranges")
    assert said.splitlines()[-1] == "0"  # the next session gets CUPTI's own thread ids again


def test_collectives_keep_their_kernels_without_the_subscription(play):
    after = f"{call('AllReduce', 600_000)} {call('AllReduce', 2**64 - 1)} poll sleep 600 kill"
    play(f"init {KEPT} {after}", env={"RANKTAPE_CUDA_STALL_MS": "100"}, status=-9)

    assert rows("select timing, end_ns - gpu_start_ns from collectives order by seq") == [
        ("kernel", pytest.approx(600_000, rel=0.01)),
        ("kernel", None),
    ]


def test_queued_work_keeps_its_times(play):
    play(f"init launch slow 300000000 launches queued 20 {KEPT} sync")

    assert dict(rows(JOINED)) == {"slow": 1, "queued": 20}
    assert codes() == {"cupti_lent", "cuda_calls_buffered"}


@pytest.mark.slow
def test_a_hung_gpu_delays_the_other_profiler_only_so_long(play):
    assert play("init endless stuck lend other_subscribe reclaim") == "subscribed\n"
    assert codes() == {"cupti_lent", "cuda_calls_buffered", "gpu_work_unfinished"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "profiler"),
    [("jax", "jax_trace"), ("jax", "jax_pgle"), ("tensorflow", "tensorflow"), ("triton", "proton")],
)
def test_other_frameworks_profilers_get_cupti(framework, profiler):
    """Proton is a real client, which brings a copy of CUPTI, and raises if that is refused."""
    simulated = machine()
    shutil.copy(simulated.cupti, "libcupti.so")
    variables = simulated.env | {"JAX_PLATFORMS": "cpu", "TRITON_CUPTI_LIB_PATH": str(Path.cwd())}
    library = simulated.program(PROGRAMS / "gpu_job.c", "libgpu_job.so")
    job = [peer(framework, "python"), PROGRAMS / "own_profilers.py", library, profiler]
    said = unreported(*job, env=variables).stdout

    assert said == ("" if profiler == "proton" else "subscribed\n20 kernels\n")
    assert dict(rows(JOINED)) == {"before": 10, "after": 30}
    assert codes() == {"cupti_lent"}


def test_correlation_ids_stay_distinct_though_the_other_finalises_cupti(play):
    play(f"{BEFORE} lend other_subscribe other_start other_stop other_finalize reclaim {AFTER}")

    assert rows("select count(*) from kernels join ranges using (correlation_id)") == [(40,)]
    assert dict(rows(JOINED)) == {"before": 10, "after": 30}


def test_a_time_on_the_earlier_clock_is_discarded(play):
    play(f"init lend other_start other_stop reclaim {AFTER}", "old_clock_each=10")

    assert rows("select count(*), count(start_ns) from kernels") == [(30, 27)]
    assert counts()["gpu_times_missing"] == 3
