"""Figures on the report's page that are easily misread, in Chromium."""

import sys
from pathlib import Path

import pytest
from simulation import Fault, Noise, SlowLink
from support.captures import corpus
from support.commands import PROGRAMS, ROOT, forked, printed, profile, report
from support.pages import cells, page_of, shown
from support.verdicts import simulated

pytestmark = pytest.mark.slow


def figure(page, label):
    return page.locator(f".figures div:has(dt:text-is('{label}')) .value").first.inner_text()


def test_collectives_are_sorted_by_their_cost_in_a_step(browser):
    _, run = simulated(layout="fsdp", ranks=4, seed=11, ranks_per_host=2)
    steps = report(run)["steps"]["timed"]

    with shown(browser, page_of(run)) as page:
        listed = cells(page, "#collectives")

    costs, means = ([it[key] for it in listed] for key in ("ms a step", "ms a call"))
    assert costs == sorted(costs, reverse=True)
    assert means != sorted(means, reverse=True)
    for it in listed:
        assert it["ms a step"] == pytest.approx(it["ms a call"] * it["Calls"] / 4 / steps)
        assert it["Wait ms"] + it["Transfer ms"] == pytest.approx(it["ms a step"], rel=0.01)
    assert "a rank's ms in a step" in printed("report", run, "--full")


def test_wait_and_transfer_are_parts_of_the_cost_where_calls_are_unmatched(browser):
    noise = Noise(lost_share=0.1)
    _, run = simulated("traces", ranks=2, noise=noise, fault=Fault(), kineto_arguments="none")
    assert any(it["unmatched"] for it in report(run)["collectives"])

    with shown(browser, page_of(run)) as page:
        for it in cells(page, "#collectives"):
            assert 0 < it["Wait ms"] + it["Transfer ms"] < it["ms a step"]
        assert "wait or transfer" in page.inner_text("#collectives .key")


def test_recorded_includes_the_time_in_which_a_killed_job_hung(browser):
    script = """if True:
        import os, time, ranktape
        with ranktape.range("stuck"):
            time.sleep(4)
            os.kill(os.getpid(), 9)"""
    profile("--html=true", sys.executable, "-c", script, status=None)

    with shown(browser, "run.ranktape/report.html") as page:
        seconds, unit = figure(page, "Recorded").split()
    assert unit == "s" and float(seconds) >= 4


def test_recorded_leaves_out_the_time_before_a_capture_began(browser, shared_cache):
    with shown(browser, page_of(corpus("nsys_2rank_nccl_before"))) as page:
        assert figure(page, "Recorded") == "300 ms"


def test_the_rank_that_the_verdict_names_leads_the_table(browser, shared_cache):
    with shown(browser, page_of(corpus("kineto_dlrm_8rank"))) as page:
        assert "Rank 7 enters 5 of 8 collectives last" in page.inner_text(".finding")
        assert "mostly in waits for other ranks" in page.inner_text(".finding")
        assert "The table has the 6 latest of 8." in page.inner_text("#lateness")
        first, second, *_ = cells(page, "#latest")
    assert (first["Rank"], first["Entered last"], second["Rank"]) == ("rank 7", 5, "rank 3")


def test_a_range_around_the_backward_pass_does_not_pass_for_it(browser, shared_cache):
    with shown(browser, page_of(corpus("nsys_2025_transformer_step"))) as page:
        names = page.locator("#operators .name").all_inner_texts()
        assert "forward pass" in names and "backward pass" not in names
        assert "Backward operators take 92 ms" in page.inner_text("#operators")


def test_the_gpu_metrics_of_nsys_have_units(browser, shared_cache):
    with shown(browser, page_of(corpus("nsys_2022_mnist_gpu_metrics"))) as page:
        captions = page.locator("#metrics figcaption span").all_inner_texts()
        clock = page.locator("figure", has_text="GPC Clock Frequency")
        assert "peak 1,155 MHz" in clock.inner_text()
        assert "1000 MHz" in clock.locator(".ytick").all_text_contents()
    assert len(captions) > 5 and all(it.endswith(("%", "MHz")) for it in captions)


def test_a_metrics_band_spans_ranks_that_are_sampled_in_turns(browser):
    profile(*forked(2), PROGRAMS / "hungry.py", "other", 40, env={"PAUSE_S": "0.02"})

    with shown(browser, page_of("run")) as page:
        chart = page.locator("figure", has_text="Anonymous Memory").locator(".chart")
        least, greatest, steady, growing = chart.evaluate("it => it.data.map(own => own.y)")
    middle = slice(len(least) // 2, -5)
    assert max(least[middle]) <= max(steady) < min(greatest[middle]) < max(growing)


def test_missing_ranks_are_left_out_of_the_table_of_step_time(browser, shared_cache):
    with shown(browser, page_of(corpus("kineto_1_of_16_ranks"))) as page:
        assert "ranks 1-15" in page.inner_text("#verdict")
        assert page.locator("#rank-table tbody tr").count() == 1


@pytest.mark.parametrize("figures", ["ports", "tcp"])
def test_a_slow_link_leads_its_table_and_makes_no_rank_late(browser, figures):
    _, run = simulated(ranks=8, ranks_per_host=2, link=SlowLink((3,)), link_figures=figures)

    with shown(browser, page_of(run)) as page:
        assert page.get_by_text("Show the links").get_attribute("href") == "#links"
        slowest, *_, quickest = cells(page, "#links")
        assert page.locator("#links tbody tr").first.locator(".blamed").count() == 1
        assert page.locator("#latest .blamed").count() == 0
    assert slowest["Host"] == "node1"
    assert slowest["Gbit/s"] == pytest.approx(quickest["Gbit/s"] / 4, rel=0.3)


def test_the_stages_of_a_pipeline_are_named_as_roles(browser):
    _, run = simulated(layout="pipeline", ranks=4, layers=1)

    with shown(browser, page_of(run)) as page:
        assert "make the same calls: ranks 0-1; ranks 2-3." in page.inner_text("#lateness")


def test_a_leak_links_to_the_memory_and_its_line_is_code(browser):
    job = [sys.executable, PROGRAMS / "hungry.py", "other", 30]
    profile("--html=true", "--memory", "true", *job, env={"PAUSE_S": "0.1"})

    with shown(browser, "run.ranktape/report.html") as page:
        assert page.get_by_text("Show the memory").get_attribute("href") == "#memory"
        assert page.locator(".headline code").first.inner_text().startswith("take (hungry.py:")


def test_the_demos_page_is_under_a_megabyte():
    profile("--html=true", *forked(4), ROOT / "examples" / "slow_rank.py")

    assert "Rank 2" in (page := Path("run.ranktape/report.html")).read_text()
    assert page.stat().st_size < 1_000_000
