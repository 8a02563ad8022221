"""`--cpuctxsw`, against the kernel's own counts."""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

import pytest
from support.commands import RANKTAPE, UNREPORTED, printed, profiling, run, unreported, wait_until
from support.perf import REFUSING_PERF
from support.perfetto import perfetto_rows
from support.runs import codes, column, rows, value

import ranktape
from ranktape.analysis.timeline.timeline import Timeline

# Two threads on one core sleep and hash, which frees the GIL, so each also preempts the other.
JOB = """
import hashlib, json, os, re, threading, time
os.sched_setaffinity(0, [core := max(os.sched_getaffinity(0))])
def counts():
    status = open("/proc/thread-self/status").read()
    return [time.time_ns(), *map(int, re.findall(r"ctxt_switches:\\s*(\\d+)", status))]
def work():
    while not os.path.exists("go"):
        time.sleep(0.01)
    before = counts()
    for _ in range(100):
        time.sleep(0.001)
        hashlib.sha512(bytes(1 << 20))
    found[threading.get_native_id()] = before, counts()
found = {}
(other := threading.Thread(target=work)).start()
json.dump([os.getpid(), other.native_id], open("threads", "w"))
work()
other.join()
json.dump([core, found], open("counts", "w"))
time.sleep(0.1)
"""


def is_followed():
    with contextlib.suppress(OSError, ValueError):
        tids = json.loads(Path("threads").read_text())
        return set(tids) <= set(column("select distinct tid from context_switches"))
    return False


def test_switches_agree_with_the_kernels_counts_and_reach_the_timeline_and_the_exports():
    with profiling(*UNREPORTED, "--cpuctxsw=process-tree", sys.executable, "-c", JOB) as job:
        wait_until(is_followed)
        Path("go").touch()
        assert job.wait() == 0
    core, counted = json.loads(Path("counts").read_text())

    assert codes() == {"no_events"}
    for tid, (before, after) in counted.items():
        within = f"tid = {tid} and start_ns between {before[0]} and {after[0]}"
        seen = dict(rows(f"select name, count(*) from context_switches where {within} group by 1"))
        # A switch may come between the reading of the counts and that of the clock.
        assert seen["blocked"] == pytest.approx(after[1] - before[1], abs=3)
        assert seen["preempted"] == pytest.approx(after[2] - before[2], abs=3)
        assert seen["running"] == pytest.approx(seen["blocked"] + seen["preempted"], abs=1)
        assert seen["blocked"] >= 100
        assert column(f"select distinct cpu from context_switches where {within}") == [core]

    with ranktape.open("run") as opened, contextlib.closing(Timeline(opened)) as timeline:
        timeline.index(owners := list(timeline.sizes))
        drawn = timeline.rows(dict.fromkeys(owners), 0, 1e12, 1 << 30)
        picture = timeline.picture(owners, drawn)
    labels = [track["label"] for tracks in picture["tracks"].values() for track in tracks]
    assert {own.split()[-1] for own in labels if own.startswith("Scheduling")} >= set(counted)
    assert {(f"on CPU {core}", "running"), ("preempted", "preempted")} <= set(picture["names"])

    printed("export", "--type", "sqlite", "-o", "run.sqlite", "run")
    with contextlib.closing(sqlite3.connect("run.sqlite")) as database:
        [exported] = database.execute("select count(*), sum(isSchedIn) from SCHED_EVENTS")
    query = "select count(*), countif(name = 'running') from context_switches"
    assert [exported] == rows(f"{query} where name <> 'unknown'")

    printed("export", "--type", "perfetto", "-o", "run.pftrace", "run")
    [[(slices,)]] = perfetto_rows(
        "run.pftrace", "select count(*) from slice where name = 'preempted'"
    )
    assert slices == pytest.approx(
        value("select count(*) from context_switches where name = 'preempted'"), abs=2
    )


def test_switches_are_off_unless_asked_for(emit):
    unreported("--sample=cpu", emit, "sleep", 500)

    assert value("select count(*) from context_switches") == 0


def test_refused_perf_events_give_a_diagnostic(emit):
    command = [*RANKTAPE, "profile", "--cpuctxsw=system-wide", "--html=false", "-orun"]
    done = run(sys.executable, "-c", REFUSING_PERF, *command, emit, "mark", "m", "sleep", 2000)

    assert codes() == {"context_switches_refused", "flags_not_honoured"}
    assert "perf_event_paranoid" in done.stderr
    assert "only the job's processes are followed" in done.stderr
    assert column("select name from ranges") == ["m"]
