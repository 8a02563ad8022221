"""The finding `memory_growth`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from support.commands import (
    PROGRAMS,
    RANKTAPE,
    forked,
    ranktape,
    report,
    started,
    unreported,
    wait_until,
)
from support.histories import history_of

from ranktape.analysis.history.alignment import Steps
from ranktape.analysis.history.memory_levels import MemoryLevels
from ranktape.analysis.memory.trend import find_trend
from ranktape.store.history import MEMORIES, RECORD

HUNGRY, MIB = PROGRAMS / "hungry.py", 1 << 20
STEPS = np.arange(1000)


def trend_of(mib, memory="host", noise_mib=8):
    noise = np.random.default_rng(0).normal(0, noise_mib, len(STEPS))
    return find_trend(memory, STEPS, STEPS * 10**9, (1000 + mib + noise) * MIB)


@pytest.mark.parametrize(
    ("mib", "each", "since"),
    [
        (STEPS, 1, 100),
        (STEPS // 50 * 20, 0.4, 100),
        (np.maximum(STEPS - 800, 0) * 5, 5, 780),
        (STEPS + 300 * (STEPS % 100 < 10), 1, 100),
    ],
    ids=["steady", "each epoch", "from some step on", "beside evaluations"],
)
def test_a_leak_is_measured(mib, each, since):
    trend = trend_of(mib)

    assert trend.bytes_per_step == pytest.approx(each * MIB, rel=0.1)
    assert trend.since_step == pytest.approx(since, abs=30)


@pytest.mark.parametrize(
    "mib",
    [
        0 * STEPS,
        2000 * (1 - np.exp(-STEPS / 100)),
        np.minimum(STEPS, 600) * 3,
        2000 * (STEPS > 500),
        2000 * (STEPS > 990),
        STEPS % 250 * 4,
        STEPS % 900 * 4,
        STEPS / 50,
    ],
    ids=["flat", "warm-up", "cache", "jump", "late jump", "epochs", "freed", "slight"],
)
def test_this_is_no_leak(mib):
    assert trend_of(mib) is None


def test_a_gpus_exact_counter_shows_less():
    assert trend_of(STEPS / 50, "gpu", noise_mib=0).bytes_per_step == pytest.approx(MIB / 50)


def test_a_leak_of_the_last_minutes_of_a_long_history_is_found_in_few_points():
    records = np.zeros((2, 300_000), RECORD)
    records["step"] = steps = np.arange(300_000)
    records["end_ns"] = steps * 10**9
    records["memory_bytes"][:, :, 0] = 1000 * MIB
    records["memory_bytes"][1, :, 0] += np.maximum(steps - 299_700, 0) * MIB
    levels = MemoryLevels(ranks := np.array([4, 5]))
    for first in range(0, 300_000, 7000):
        levels.add(Steps(ranks, records[:, first : first + 7000]))

    [(key, trend)] = levels.trends().items()
    assert (key, trend.bytes_per_step) == ((5, "host"), pytest.approx(MIB, rel=0.15))
    assert levels._levels.shape[1] < 300


def test_the_rank_that_grows_is_named_and_a_sigkill_is_not_taken_for_the_oom_killers():
    unreported(*forked(2), HUNGRY, "forward+kill", 25, status=None)
    death, growth, *_ = report()["findings"]

    assert (death["kind"], death["ranks"]) == ("dead_rank", [1])
    assert death["advice"].startswith("The kernel counted no OOM kill")
    assert (growth["kind"], growth["ranks"], growth["cause"]) == ("memory_growth", [1], "forward")
    assert growth["details"]["bytes_per_step"] == pytest.approx(16 * MIB, rel=0.05)
    assert growth["details"]["steps_to_limit"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "memory", "mib", "phase"),
    [
        ("other", "host", 16, "other"),
        ("forward+closure", "host", 16, "forward"),
        ("worker", "workers", 16, None),
        ("batches", "shared", 32, "other"),
    ],
)
def test_each_kind_of_memory(way, memory, mib, phase):
    unreported(
        sys.executable, HUNGRY, way, 40, env={"PAUSE_S": "0.4" if way == "worker" else "0.05"}
    )
    growth = report()["findings"][0]

    assert (growth["details"]["memory"], growth["details"]["phase"]) == (memory, phase)
    assert growth["details"]["bytes_per_step"] == pytest.approx(mib * MIB, rel=0.1)


@pytest.mark.slow
def test_growth_outside_tensors_is_not_blamed_on_them():
    unreported("--memory=true", sys.executable, HUNGRY, "objects", 30)
    growth = report()["findings"][0]

    assert growth["summary"].endswith("That growth is not in tensors.")
    assert (growth["where"], "tracemalloc" in growth["advice"]) == (None, True)


@pytest.mark.slow
def test_a_history_has_the_workers_memory():
    job = [sys.executable, HUNGRY, "worker", 40]
    ranktape("monitor", "-o", "run", "--finish-timeout=0", *job, env={"PAUSE_S": "0.6"})
    latest = history_of("run.ranktape").totals.recent.records["memory_bytes"][0, -1]

    assert 100 * MIB < latest[MEMORIES.index("workers")] < 700 * MIB


@pytest.mark.slow
def test_monitor_says_it_while_the_job_runs():
    file, job = Path("run.ranktape/findings.jsonl"), [*forked(2), HUNGRY, "other", 120]

    def said():
        lines = map(json.loads, file.read_text().split("\n")[:-1] if file.exists() else [])
        return [line for line in lines if line["kind"] == "memory_growth"]

    with started(
        *RANKTAPE, "monitor", "-o", "run", "--keep=5s", *job, env={"PAUSE_S": "0.25"}
    ) as own:
        [start] = wait_until(said)
        assert own.poll() is None
        own.communicate()

    assert (start["ranks"], start["cause"]) == ([1], "other")
    assert "is reached about" in start["summary"]
    assert [line["event"] for line in said()] == ["start", "end"]
    [growth] = (own for own in report()["findings"] if own["kind"] == "memory_growth")
    assert growth["details"]["since_step"] < 30
