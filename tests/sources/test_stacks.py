import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from support.commands import RANKTAPE, profiling, run, unreported
from support.native import program
from support.perf import REFUSING_PERF
from support.runs import codes, column, rows

STUCK = """
import os, time, torch
def wait_for_a_file_that_never_comes():
    print(os.getpid(), flush=True)
    time.sleep(600)
wait_for_a_file_that_never_comes()
"""

TWO_THREADS = """
import threading, time
def load():
    time.sleep(1)
def train():
    end = time.monotonic() + 1
    while time.monotonic() < end:
        pass
threading.Thread(target=load).start()
train()
"""

SLOW_START = """
import multiprocessing, os, subprocess, sys, time
print(time.time_ns(), flush=True)
def download():
    time.sleep(float(sys.argv[1]))
def work():
    print(time.time_ns(), flush=True)
    time.sleep(1.6)
subprocess.run([sys.executable, "-c", "import time; time.sleep(0.3)"])
download()
os.environ.update(RANK="0", WORLD_SIZE="1")
import mpi4py
worker = multiprocessing.get_context("fork").Process(target=work)
worker.start()
worker.join()
"""


def test_cpu_samples_name_the_functions_and_their_callers():
    unreported("--sample=cpu", program("spin"))

    stacks = Counter(map(tuple, column("select stack[-3:] from samples where kind = 'cpu'")))
    [(commonest, count)] = stacks.most_common(1)
    assert commonest == ("main", "outer", "inner")
    assert 50 < count <= 1.6 * 200


def test_refused_perf_events_give_a_diagnostic_and_the_rest_is_recorded(emit):
    job = [emit, "mark", "m", "sleep", 2000]
    done = run(sys.executable, "-c", REFUSING_PERF, *RANKTAPE, "profile", "-scpu", "-orun", *job)

    assert codes() == {"cpu_sampling_refused"}
    assert "perf_event_paranoid" in done.stderr
    assert column("select name from ranges") == ["m"]


def test_python_sampling_sees_each_thread():
    unreported("--python-sampling=true", sys.executable, "-c", TWO_THREADS)

    seen = rows(
        "select split_part(stack[-1], ' ', 1), tid = pid from samples "
        "group by all having count(*) > 15 order by 1"
    )
    assert seen == [("load", False), ("train", True)]


def test_a_killed_rank_leaves_its_last_stack_with_no_flag():
    Path("train.py").write_text(STUCK)
    with profiling(sys.executable, "train.py") as job:
        pid = int(job.stdout.readline())
        time.sleep(2.5)
        os.kill(pid, signal.SIGKILL)
        job.wait()

    [last] = column("select stack[-1] from samples order by start_ns desc limit 1")
    assert last.startswith("wait_for_a_file_that_never_comes (")
    assert last.endswith("train.py:5)")


@pytest.mark.parametrize("seconds", [1, pytest.param(5.5, marks=pytest.mark.slow)])
def test_stacks_begin_with_the_process_and_a_brief_tool_leaves_nothing(seconds):
    Path("mpi4py.py").touch()
    Path("train.py").write_text(SLOW_START)
    done = unreported(sys.executable, "train.py", seconds)

    began_ns, forked_ns = map(int, done.stdout.split())
    main, worker = rows("select role, rank, start_ns from processes order by start_ns")
    assert main[:2] == ("main", 0)
    assert began_ns - 2e9 < main[2] < began_ns
    assert worker[:2] == ("helper", 0)
    assert began_ns + seconds * 1e9 < worker[2] < forked_ns
    counts = dict(rows("select split_part(name, ' ', 1), count(*) from samples group by all"))
    assert counts["download"] >= 4
    assert counts["work"] >= 4


@pytest.mark.slow
def test_a_tool_that_lasts_is_a_helper_and_changes_no_rank(emit):
    tool = f"SLURM_PROCID=1 SLURM_NTASKS=4 {sys.executable} -c 'import time; time.sleep(6)'"
    unreported("sh", "-c", f"{tool}; RANK=0 WORLD_SIZE=1 {emit} mark m")

    assert rows("select role, rank, attempt from processes order by start_ns") == [
        ("helper", None, 0),
        ("main", 0, 0),
    ]
    assert column("select distinct name from samples") == ["<module> (<string>:1)"]


@pytest.mark.slow
def test_stacks_outside_a_window_are_marked_and_are_no_coverage():
    Path("mpi4py.py").touch()
    job = "import mpi4py, ranktape, time; time.sleep(1.5); ranktape.start(); time.sleep(1); "
    job += "ranktape.stop(); time.sleep(1)"
    unreported("-c", "cudaProfilerApi", sys.executable, "-c", job)

    [(opened_ns, closed_ns)] = rows("select start_ns, end_ns from coverage")
    assert rows(
        f"select distinct start_ns > {opened_ns}, start_ns > {closed_ns}, outside_window "
        "from samples order by all"
    ) == [(False, False, True), (True, False, None), (True, True, True)]


# Each sample has another stack of some 30 kB, so these would soon fill a small cap.
DEEP_AFTER_WINDOW = """
import mpi4py, ranktape, threading, time
ranktape.start()
with ranktape.range("kept"):
    time.sleep(0.3)
ranktape.stop()
def wander(thread):
    for turn in range(40):
        name = f"f{thread}_{turn}" + "_" * 900
        text = f"def {name}(depth): {name}(depth - 1) if depth else time.sleep(0.1)\\n{name}(40)"
        exec(text, {"time": time})
for thread in range(6):
    threading.Thread(target=wander, args=(thread,)).start()
"""


@pytest.mark.slow
def test_stacks_after_a_window_never_push_it_out():
    Path("mpi4py.py").touch()
    flags = ["-c", "cudaProfilerApi", "--max-size", "4M"]
    unreported(*flags, sys.executable, "-c", DEEP_AFTER_WINDOW)

    assert column("select name from ranges") == ["kept"]
    assert 0 < column("select count(distinct name) from samples where outside_window")[0] < 60
    assert codes() == set()


THREAD_STATES = """
import ctypes, time
api = ctypes.pythonapi
api.PyInterpreterState_Head.restype = api.PyInterpreterState_ThreadHead.restype = ctypes.c_void_p
api.PyThreadState_GetID.restype = ctypes.c_uint64
def newest():
    interpreter = ctypes.c_void_p(api.PyInterpreterState_Head())
    return api.PyThreadState_GetID(ctypes.c_void_p(api.PyInterpreterState_ThreadHead(interpreter)))
import threading
before = newest()
time.sleep(0.5)
threading.Thread(target=lambda: print(newest() - before)).start()
"""


def test_a_sample_makes_no_thread_state_since_a_fork_meanwhile_would_hang():
    done = unreported("--python-sampling", "true", sys.executable, "-c", THREAD_STATES)

    assert done.stdout == "1\n"  # the job's own thread is the next to get one
    assert len(column("select start_ns from samples where kind = 'python'")) > 2
