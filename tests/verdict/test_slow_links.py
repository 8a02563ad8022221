"""The finding `slow_link`, on simulated jobs and on real ones in network namespaces."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from simulation import Fault, SlowLink
from support.commands import ROOT, printed, report, unreported
from support.peers import require_namespaces
from support.verdicts import report_on, simulated

from ranktape.analysis.links.comparison import are_own_faults

JOB = [sys.executable, ROOT / "benchmarks" / "networked_job.py"]
TWO_LEVELS = {"layout": "tensor", "ranks": 8, "ranks_per_host": 2, "layers": 2}


def slow_links(found):
    return [own for own in found["findings"] if own["kind"] == "slow_link"]


@pytest.mark.parametrize(("figures", "since"), [("tcp", 0), ("tcp", 8), ("ports", 0)])
def test_a_links_figures_give_its_host_and_cost_and_no_advice_on_overlap(figures, since):
    link = SlowLink((2,), 5, since)
    truth, path = simulated(ranks_per_host=1, link=link, link_figures=figures)
    found = report_on(path)
    [finding] = found["findings"]

    assert (found["verdict"]["state"], finding["ranks"]) == ("slow_link", [2])
    assert finding["cost_ms_per_step"] == pytest.approx(truth.cost_ms, rel=0.15)
    assert finding["details"]["since_step"] == max(since, 1)
    assert finding["details"]["hosts"] == ["node2"]
    assert "exposed_communication" not in [advice["kind"] for advice in found["advice"]]
    assert "over a slow link" in printed("report", path)


@pytest.mark.slow
def test_several_ranks_that_send_slowly_from_one_host_are_not_taken_for_their_receiver():
    _, path = simulated(ranks=8, ranks_per_host=2, link=SlowLink((2, 3), 5), link_figures="tcp")
    [finding] = report_on(path)["findings"]

    assert finding["ranks"] == [2, 3]
    assert finding["summary"].startswith("2 links of ranks 2-3 (node node1) are slow.")


def test_a_slow_group_among_its_like_is_found_in_traces_but_not_located():
    truth, path = simulated("traces", link=SlowLink((3,), 6), **TWO_LEVELS)
    [finding] = report_on(path)["findings"]

    assert (finding["kind"], finding["ranks"]) == ("slow_link", [])
    assert finding["details"]["suspects"] == [1, 3, 5, 7]
    assert "cannot be located" in finding["summary"]
    assert finding["cost_ms_per_step"] == pytest.approx(truth.cost_ms, rel=0.15)
    printed("report", "--format", "html", "-o", "page.html", path)
    assert "cannot be located" in Path("page.html").read_text()


@pytest.mark.slow
def test_the_member_that_the_slow_groups_share_is_named():
    layout = {"layout": "pipeline", "ranks": 6, "stages": 2, "layers": 1, "ranks_per_host": 1}
    _, path = simulated(link=SlowLink((4,), 8), **layout)
    [finding] = slow_links(report_on(path))

    assert finding["ranks"] == [4]
    assert "What they share is rank 4 (node node4)" in finding["summary"]


def test_transfers_that_become_slow_are_a_slow_link_and_not_also_a_slowdown():
    _, path = simulated(ranks_per_host=1, link=SlowLink((1,), 8, since=8))
    [finding] = report_on(path)["findings"]

    assert (finding["kind"], finding["ranks"]) == ("slow_link", [])
    assert finding["summary"].startswith("Since step 8, transfers among ranks 0-3 take")


@pytest.mark.parametrize("figures", [None, pytest.param("tcp", marks=pytest.mark.slow)])
def test_a_late_rank_is_no_slow_link(figures):
    _, path = simulated(fault=Fault("backward", (3,), cost=1), link_figures=figures, **TWO_LEVELS)

    assert [own["kind"] for own in report_on(path)["findings"]] == ["straggler"]


def test_the_way_back_over_a_far_slower_link_is_not_at_fault():
    both_ways = [("a", "b"), ("b", "a")]

    assert are_own_faults(both_ways, np.array([50, 140])).tolist() == [True, False]
    assert are_own_faults(both_ways, np.array([50, 60])).tolist() == [True, True]


def test_a_real_link_that_is_limited_in_mid_run():
    require_namespaces()
    unreported(*JOB, "--ranks=3", "--rank=2", "--mbit=40", "--since=30", "--steps=40")
    [finding] = slow_links(report())
    steps_ms = 1e3 * np.diff(json.loads(Path("step-ends.json").read_text()))

    assert (finding["ranks"], finding["details"]["hosts"]) == ([2], ["node2"])
    assert finding["details"]["links"][0]["target"] == "10.77.0.2"
    assert 8 * finding["details"]["bytes_per_s"] == pytest.approx(40e6, rel=0.25)
    true_ms = steps_ms[29:].mean() - steps_ms[:29].mean()
    assert finding["details"]["slow_step_cost_ms"] == pytest.approx(true_ms, rel=0.35)


@pytest.mark.slow
def test_a_real_late_rank_is_no_slow_link():
    require_namespaces()
    unreported(*JOB, "--rank=2", "--late-ms=150", "--steps=25")
    found = report()

    assert (found["findings"][0]["ranks"], slow_links(found)) == ([2], [])
