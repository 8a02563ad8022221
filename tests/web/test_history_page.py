"""The pages of a monitored job, in Chromium."""

import json
from pathlib import Path

import pytest
from simulated_history import START_NS, Delay, Job, write_history
from support.browser import opened
from support.commands import ROOT, forked, printed, ranktape, report
from support.histories import monitored
from support.pages import MARKUP, cells, packed_in, page_of, shown
from support.viewer import viewing

SLOW_LOADER = Delay("data", 60, since=200, until=350, ranks=[2])


def sections(page):
    return page.locator(".bar nav a").all_inner_texts()


def long_job(run="run.ranktape"):
    """Two attempts of 64 ranks, with seven stragglers in each."""
    start_ns = START_NS
    for attempt, first in enumerate((0, 1400)):
        sinces = range(first + 100, first + 1500, 200)
        delays = [Delay("gc", 9000, since, since + 50, [since // 100]) for since in sinces]
        job = Job(64, 1500, 20_000, delays, first_step=first, start_ns=start_ns, attempt=attempt)
        start_ns = write_history(Path(run), job) + 3600 * 10**9
    return run


def test_a_long_history_with_no_events_left_is_shown_as_the_json_has_it(browser):
    history = report(long_job())["history"]
    episodes = history["episodes"]

    with shown(browser, page_of("run.ranktape")) as page:
        assert sections(page)[:3] == ["Verdict", "History", "Last events"]
        assert "No events are left" in page.inner_text("#last-events")
        assert page.locator("#missing").count() == 0
        assert "in 2 attempts" in page.inner_text("#history")
        assert len(episodes) == 14
        assert [(it["Steps"], it["Ranks"], it["Lost"]) for it in cells(page, "#episodes")] == [
            (it["since_step"], str(it["ranks"][0]), it["lost_s"])
            for it in sorted(episodes, key=lambda it: -it["lost_s"])
        ]
        for chart, key in (("#history-curve", "mean_ms"), ("#history-longest", "max_ms")):
            line, shapes = page.locator(chart).evaluate("it => [it.data[0], it.layout.shapes]")
            assert set(line["y"]) == {None, *(it[key] / 1000 for it in history["curve"])}
            assert line["x"] == sorted(line["x"])
            assert "step 2,899" in line["hovertext"][-1]
            assert len(shapes) == len(episodes) + 1  # and the restart

        page.get_by_text("Table of 64 ranks").click()
        assert [it["gc"] for it in cells(page, "#history-ranks")] == pytest.approx(
            [1e3 * it["phases_s"]["gc"] / history["steps"] for it in history["ranks"]], abs=1e-3
        )


def test_the_page_of_a_span_has_only_that_and_names_stay_text(browser):
    run = monitored(SLOW_LOADER, steps=500)
    [episode] = report(run)["history"]["episodes"]
    said = {**episode, "event": "start", "where": MARKUP, "kept": "kept/step-260.ranktape"}
    (run / "findings.jsonl").write_text(json.dumps(said) + "\n")

    with shown(browser, page_of(run, "--span", "150:400")) as page:
        assert sections(page) == ["Verdict", "History"]
        assert page.locator("#goodput").is_visible()
        assert "steps 150 to 399" in page.inner_text("#history")
        assert page.get_attribute(".finding .show", "href") == "#history"
        [row] = cells(page, "#episodes")
        assert (row["Line"], row["Kept steps"]) == (MARKUP, "kept/step-260.ranktape")
        assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_viewer_sends_an_episode_to_the_history(browser):
    with viewing(monitored(SLOW_LOADER, steps=500)) as link, opened(browser, link) as page:
        page.get_by_role("link", name="Show in the history").click()

        page.wait_for_selector("body[data-ready]")
        assert page.url.endswith("/report#history")
        assert cells(page, "#episodes")[0]["Ranks"] == "2"


def test_the_page_of_a_diff_has_both_histories(browser):
    runs = monitored(run="a.ranktape", steps=500), monitored(SLOW_LOADER, steps=500)
    diff = json.loads(printed("diff", *runs, "-f", "json"))

    with shown(browser, page_of(*runs, command="diff")) as page:
        assert [it["Change ms"] for it in cells(page, "#phases")] == [
            it["change_ms"] for it in (diff["step"], *diff["phases"])
        ]
        assert "Waiting for stragglers" in page.inner_text("#ledgers")
        assert page.locator("#episodes-A table").count() == 0
        assert [it["Cause"] for it in cells(page, "#episodes-B")] == ["data"]


@pytest.mark.slow
def test_an_episode_before_a_real_jobs_last_events_is_not_looked_for_in_them(browser):
    job = [*forked(2), ROOT / "benchmarks" / "faulty_job.py", "--steps", 700]
    fault = ["--fault", "data", "--ranks", 1, "--since", 50, "--until", 250]
    ranktape("monitor", "-o", "run", "--keep", "2s", *job, *fault)
    path, found = Path("run.ranktape/report.html"), report("run.ranktape")
    kinds = [(it["kind"], it["ranks"], it["details"].get("pattern")) for it in found["findings"]]
    place = kinds.index(("straggler", [1], "episode"))

    assert packed_in(path, "verdict")["links"]["findings"][place] == ""
    with shown(browser, path) as page:
        assert page.locator(".finding .show").nth(place).get_attribute("href") == "#history"
        last = page.inner_text("#last-events")
        assert f"steps {found['steps']['first']} to {found['steps']['last']}" in last
        assert "are not the whole job's" in last
        assert "The worst step" not in page.inner_text("#excerpts")
        assert "Recorded" not in page.locator(".figures dt").all_inner_texts()
        assert page.locator("#verdict .figures").count() == 0
    kept = min(Path("run.ranktape/kept").glob("step-*.ranktape"))
    diff = printed("diff", "run.ranktape", kept, "-f", "json")
    assert "Of A, which was monitored, this uses the last events" in json.loads(diff)["summary"]
