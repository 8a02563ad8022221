"""A GPU that stands still: a hang is written out, and a long wait keeps its end."""

import signal

import pytest
from support.commands import forked, profile, profiling, report, run, wait_until
from support.gpu import call, machine, torch_job
from support.runs import codes, counts, rows, value

FOR_EVER = 2**64 - 1
SOON = {"RANKTAPE_CUDA_STALL_MS": "100", "RANKTAPE_CUDA_FLUSH_MS": "40"}
WAIT_NS = 700_000_000
LATEST_NS = 200_000_000  # for a thread to notice, on a busy machine
COLLECTIVES = "select timing, end_ns - gpu_start_ns from collectives order by seq"
BEGUN = "select name, start_ns, end_ns from kernels where start_ns is not null order by start_ns"


@pytest.mark.slow_except("13.5")
@pytest.mark.parametrize("version", ["12.1", "13.5"])
def test_a_watchdog_that_polls_does_not_hide_a_hang(version):
    simulated = machine(version)
    finished = f"{call('AllReduce', 500)} " * 5
    script = f"init {finished} {call('AllReduce', FOR_EVER)} poll sleep 1000 kill"
    variables = simulated.recording() | SOON | {"RANKTAPE_TRACE": "nccl,cuda-all-calls"}
    run(simulated.job, *script.split(), env=variables, status=-9)

    assert rows(COLLECTIVES) == [("kernel", 500)] * 5 + [("kernel", None)]
    assert counts()["gpu_work_unfinished"] == 1


def test_polling_an_unfinished_event_is_no_synchronisation(play):
    play("init endless stuck poll sleep 100")

    assert value("select count(*) from gpu_ranges") == 0


@pytest.mark.slow_except("sanitized-sync")
@pytest.mark.parametrize(
    "waiting",
    ["sync", "stream_sync", "stream 0 item", "sleep 400 sync", "sleep 700 launch next 10 sync"],
)
def test_a_long_wait_keeps_its_end(waiting, play):
    play(f"init stream 1 {call('AllReduce', WAIT_NS)} poll {waiting}", env=SOON)

    [(timing, waited_ns)] = rows(COLLECTIVES)
    assert timing == "kernel"
    assert WAIT_NS - 10_000 < waited_ns < WAIT_NS + LATEST_NS
    assert value("select max(end_ns - start_ns) from kernels") == waited_ns
    assert "gpu_times_estimated" in codes()
    assert "gpu_work_unfinished" not in codes()


@pytest.mark.slow
def test_a_collective_that_was_queued_behind_a_long_wait_is_not_left_open(play):
    queued = call("AllReduce", 500, communicator=11)
    play(f"init {call('AllReduce', WAIT_NS)} {queued} sync sleep 100 kill", env=SOON, status=-9)

    assert rows("select timing, end_ns is null from collectives order by start_ns") == [
        ("kernel", False),
        ("enqueue", False),
    ]


def test_work_on_another_stream_gives_a_hung_kernel_no_end(play):
    play("init endless stuck sleep 400 stream 1 launch other 10 stream_sync", env=SOON)

    assert rows("select name from kernels where end_ns is null") == [("stuck",)]
    assert codes() == {"gpu_work_unfinished"}


@pytest.mark.parametrize("faults", ["", "gives_starts=1"])
def test_only_the_work_that_was_running_gets_a_start(faults, play):
    queued = "launch queued 10 malloc 8 memset 8 sleep 400 launch later 10"
    play(
        f"init launch first 20000000 endless stuck {queued} sleep 400 kill", faults, SOON, status=-9
    )

    [(_, _, first_end_ns), stuck] = rows(BEGUN)
    assert stuck == ("stuck", pytest.approx(first_end_ns, abs=10_000), None)
    assert value("select count(start_ns) from memops") == 0
    assert (counts()["gpu_work_unfinished"], counts()["gpu_times_missing"]) == (1, 3)


def test_two_long_waits_in_a_row_do_not_overlap(play):
    play(f"init launch one {WAIT_NS} sync launch two {WAIT_NS} sync", env=SOON)

    one, two = rows(BEGUN)
    assert one[2] <= two[1]
    for _, start_ns, end_ns in (one, two):
        assert WAIT_NS - 10_000 < end_ns - start_ns < WAIT_NS + LATEST_NS
    assert codes() == {"gpu_times_estimated"}


def test_work_that_ended_without_times_is_not_taken_for_the_stuck_one(play):
    play("init launches small 4 endless stuck sleep 400 kill", "zero_each=3", SOON, status=-9)

    assert [name for name, _, end_ns in rows(BEGUN) if end_ns is None] == ["stuck"]


def test_a_job_that_hung_in_a_kernel_is_said_to(profile_gpu):
    script = "init launches small 20 endless stuck launch queued 10 sleep 3500 kill"
    profile_gpu(script, "--cuda-stall-timeout=0.1", status=-9, reports=False)
    [finding] = report()["findings"]

    assert (finding["kind"], finding["details"]["reason"]) == ("hang", "kernel_never_ended")
    assert "the kernel `stuck` ran for" in finding["summary"]


def two_ranks(pause, seconds):
    """The default timeout is shortened behind the supervisor's back."""
    python, *launcher = forked(2)
    job = ["env", "RANKTAPE_CUDA_STALL_MS=1500", python, *launcher]
    return ["--stall-after=1", *job, *torch_job("long_wait", pause, seconds)]


LONGEST_WAIT = """select max(end_ns - gpu_start_ns) / 1e9 from collectives
                  where rank = 1 and name = 'all_reduce'"""
TIMED = "select rank, count(*), count(end_ns) from kernels group by rank order by rank"


@pytest.mark.slow
def test_a_wait_behind_a_checkpoint_loses_nothing():
    done = profile(*two_ranks("save", 6), env=machine().env)

    assert rows(TIMED) == [(0, 264, 264), (1, 264, 264)]
    assert value(LONGEST_WAIT) == pytest.approx(6, abs=0.3)
    assert not {"gpu_times_estimated", "gpu_times_missing", "gpu_work_unfinished"} & codes()
    assert "hang" not in done.stderr


@pytest.mark.slow
def test_a_wait_behind_a_checkpoint_loses_nothing_under_the_defaults():
    done = profile(*forked(2), *torch_job("long_wait", "save", 40), env=machine().env)

    assert rows(TIMED) == [(0, 264, 264), (1, 264, 264)]
    assert value(LONGEST_WAIT) == pytest.approx(40, abs=0.3)
    assert "hang" not in done.stderr


@pytest.mark.slow
def test_a_wait_that_outlasts_a_given_timeout_stays_in_its_step():
    job = [*forked(2), *torch_job("long_wait", "sleep", 3)]
    profile("--cuda-stall-timeout=1.5", *job, env=machine().env)
    [finding] = report()["findings"]

    assert rows(TIMED) == [(0, 264, 264), (1, 264, 244)]
    assert value(LONGEST_WAIT) == pytest.approx(3, abs=0.3)
    assert value("select arg_max((rank, step), wait_ns) from step_times") == (1, 6)
    assert (finding["kind"], finding["ranks"]) == ("straggler", [0])
    assert finding["details"]["steps"] == [6]


@pytest.mark.slow
def test_a_hang_is_still_flushed_and_explained():
    with profiling(*two_ranks("sleep", 600), env=machine().env) as job:
        wait_until(lambda: job.poll() is not None or "steps have stalled" in job.stderr.readline())
        wait_until(lambda: "gpu_work_unfinished" in codes())
        [finding] = [it for it in report()["findings"] if it["kind"] == "hang"]
        job.send_signal(signal.SIGKILL)

    assert (finding["ranks"], finding["details"]["collective"]["name"]) == ([0], "all_reduce")
    assert rows(
        """select count(*), count(end_ns) from collectives
           where rank = 1 and name = 'all_reduce'"""
    ) == [(7, 6)]


@pytest.mark.slow
def test_a_hang_is_explained_though_a_copy_blocks_the_flush():
    variables = machine().env | {"FAKE_CUPTI": "waits_for_copies=1"}
    with profiling(*two_ranks("sleep", 600), env=variables) as job:
        wait_until(lambda: job.poll() is not None or "steps have stalled" in job.stderr.readline())
        wait_until(lambda: any(it["kind"] == "hang" for it in report()["findings"]))
        [finding] = [it for it in report()["findings"] if it["kind"] == "hang"]
        job.send_signal(signal.SIGKILL)

    assert (finding["ranks"], finding["details"]["collective"]["name"]) == ([0], "all_reduce")
    assert "kernels_not_observed" in codes()
    assert "gpu_work_unfinished" not in codes()
