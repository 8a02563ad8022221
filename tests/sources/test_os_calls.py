import csv
import sys
from collections import Counter

import pytest
from support.captures import record_with_nsys
from support.commands import PROGRAMS, profile, ranktape, run, unreported
from support.gpu import machine
from support.native import program
from support.peers import peer
from support.runs import column, rows

WAITS = {
    "usleep": 3,
    "poll": 2,
    "nanosleep": 6,
    **dict.fromkeys(("select", "epoll_wait", "read", "recv", "waitpid"), 1),
    **dict.fromkeys(("pthread_cond_wait", "sem_wait", "pthread_mutex_lock", "pthread_join"), 1),
}


def long_calls(table):
    lines = [line for line in table.splitlines() if line.count(",") > 5]
    return {it["Name"]: int(it["Num Calls"]) for it in csv.DictReader(lines) if it["Name"] in WAITS}


def test_osrt_sum_has_the_calls_and_counts_of_real_nsys():
    flags = ["--osrt-threshold", "10000000", program("waits")]
    theirs = record_with_nsys("theirs", *flags, trace="osrt")
    unreported("-t", "osrt", *flags)

    summary = ["stats", "-r", "osrt_sum", "-f", "csv"]
    assert long_calls(run(peer("nsys", "nsys"), *summary, theirs).stdout) == WAITS
    assert long_calls(ranktape(*summary, "run").stdout) == WAITS


def test_calls_under_the_threshold_are_left_out():
    unreported("-t", "osrt", "--osrt-threshold", 500_000_000, "sh", "-c", "sleep 0.01; sleep 0.6")

    assert Counter(column("select name from ranges where name like '%sleep'")) == {"nanosleep": 1}


@pytest.mark.slow_except("jemalloc")
@pytest.mark.parametrize("allocator", ["", "libjemalloc.so.2"])
def test_a_job_that_forks_spawns_and_takes_signals_is_the_same_with_every_source(allocator):
    job = [sys.executable, "-W", "ignore", PROGRAMS / "busy_family.py"]
    env = machine().env | {"LD_PRELOAD": allocator}
    plain = run(*job, status=3, env=env)
    flags = "-t cuda,nvtx,cublas,cudnn,nccl,osrt,mpi --osrt-threshold 0 -s cpu"
    flags += " --python-sampling true --gpu-metrics-devices all --cuda-memory-usage true"

    assert plain.stderr == ""  # such as that the allocator is missing
    assert profile(*flags.split(), *job, status=3, env=env).stdout == plain.stdout
    assert rows("select count(distinct pid) > 30 from ranges where kind = 'osrt'") == [(True,)]
    assert "python" in column("select kind from samples")
