"""Slow links under `monitor`."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from simulated_history import Delay, Job, SlowLink, append, begin, simulate
from support.commands import ROOT, ranktape, report
from support.histories import history_of, monitored
from support.peers import require_namespaces

from ranktape.analysis.history.history import History
from ranktape.runformat.part import list_parts

NETWORKED = {"has_links": True, "ranks_per_node": 1}
ADDED_NS = 54e6  # by a link that is ten times as slow, to a step of 100 ms


def test_a_slow_link_is_one_episode_with_its_host_steps_and_cost():
    run = monitored(slow_link=SlowLink(2, since=300, until=600), **NETWORKED)
    [found] = history_of(run).episodes

    assert (found.kind, found.ranks, found.hosts) == ("slow_link", [2], ["node2"])
    assert (found.since_step, found.last_step) == pytest.approx((300, 599), abs=10)
    assert found.lost_ns == pytest.approx(300 * ADDED_NS, rel=0.05)
    assert "the link from rank 2 (node node2) to rank 1 carried" in found.summary
    assert report(run)["verdict"]["state"] == "slow_link"


def test_of_a_link_that_was_slow_from_the_start_the_cost_is_a_bound():
    [found] = history_of(monitored(slow_link=SlowLink(0, until=500), **NETWORKED)).episodes

    assert (found.ranks, found.since_step) == ([0], 1)
    assert found.last_step == pytest.approx(499, abs=7)
    assert found.cost_ns == pytest.approx(ADDED_NS, rel=0.2)
    assert "added up to" in found.summary


@pytest.mark.parametrize(
    ("delay", "kind"),
    [(Delay("data", 60, 300, ranks=[2]), "straggler"), (Delay("transfer", 60, 300), "slowdown")],
)
def test_with_sound_links_a_delay_is_what_it_was(delay, kind):
    [found] = history_of(monitored(delay, **NETWORKED)).episodes

    assert (found.kind, found.since_step) == (kind, pytest.approx(300, abs=10))


def test_read_as_it_comes_it_is_given_once_at_its_start_and_once_at_its_end():
    job = Job(slow_link=SlowLink(1, since=200, until=700), **NETWORKED)
    paths, records = begin(Path("run"), job), simulate(job, np.arange(job.steps), job.start_ns)
    history, events = History(), []
    for first in range(0, job.steps, 17):
        append(paths, records[:, first : first + 17])
        history.look_in(list_parts(Path("run")))
        events += [(own.kind, own.ranks, own.is_over) for own in history.update()]

    assert events == [("slow_link", [1], False), ("slow_link", [1], True)]
    assert history.episodes[0].lost_ns == pytest.approx(history_of("run").episodes[0].lost_ns)


@pytest.mark.slow
def test_a_real_link_is_said_as_it_starts_and_ends():
    require_namespaces()
    job = [sys.executable, ROOT / "benchmarks" / "networked_job.py", "--ranks=3", "--step-ms=200"]
    fault = ["--rank=2", "--mbit=40", "--since=70", "--until=105", "--steps=200"]
    ranktape("monitor", "-o", "run", "--html=false", *job, *fault, timeout=300)
    lines = Path("run.ranktape/findings.jsonl").read_text().splitlines()
    start, end = (line for line in map(json.loads, lines) if line["kind"] == "slow_link")

    assert (start["event"], start["ranks"]) == ("start", [2])
    assert (end["event"], end["id"]) == ("end", start["id"])
    assert "The job has ended" not in end["summary"]
    assert start["since_step"] == pytest.approx(70, abs=6)
    assert end["lost_s"] == pytest.approx(35 * 0.55, rel=0.3)
