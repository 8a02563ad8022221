"""`ranktape view` and the report's timeline in real Chromium, against what `ranktape sql` gives."""

import json
import re
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support.browser import opened
from support.captures import call, corpus, kernel, nvtx, small_export
from support.commands import ROOT, forked, profile, profiling, unreported
from support.pages import packed_in, page_of, shown
from support.runs import rows
from support.verdicts import simulated
from support.viewer import Timeline, address_of, view_of, viewing

MARKUP = "</script><img src=x onerror=alert(1)>"
SCROLLING_HAS_ENDED = """async () => {
    for (let still = 0, before; still < 10; still = before === scrollY ? still + 1 : 0) {
        before = scrollY;
        await new Promise(requestAnimationFrame);
    }
}"""
ORIGIN = "(select min(start_ns) from processes)"


@pytest.fixture(scope="module")
def slow_loader(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    unreported(*forked(4), ROOT / "examples" / "slow_rank.py", "--steps", 20, cwd=folder)
    return folder / "run.ranktape"


@pytest.fixture(scope="module")
def link(slow_loader):
    with viewing(slow_loader) as address:
        yield address


@pytest.fixture
def timeline(browser, link):
    with opened(browser, link) as page:
        page.wait_for_selector("#verdict nav")
        yield Timeline(page)


def assert_the_culprit_loads_while_the_others_wait(timeline):
    assert timeline.page.locator(".tl-labels .culprit").all_inner_texts() == ["rank 2"]
    shares = [it / 12 for it in range(1, 12)]
    loading = [it for it in shares if timeline.tip("rank 2", it, 0.25).endswith("\ndata")]
    assert len(loading) >= 3
    for rank in ("rank 0", "rank 1", "rank 3"):
        assert timeline.tip(rank, loading[len(loading) // 2], 0.7).endswith("all_reduce (waiting)")


@pytest.mark.slow
def test_one_click_from_the_reports_verdict_shows_the_wait(browser, slow_loader):
    with opened(browser, page_of(slow_loader)) as page:
        page.wait_for_selector(".timeline", state="attached")
        assert page.locator(".timeline").bounding_box()["y"] > page.viewport_size["height"]

        page.get_by_text("Show in the timeline").first.click()

        bottom = "document.querySelector('.tl-scroller').getBoundingClientRect().bottom"
        page.wait_for_function(f"() => {bottom} < innerHeight")
        page.evaluate(SCROLLING_HAS_ENDED)
        assert_the_culprit_loads_while_the_others_wait(Timeline(page))


def test_the_viewer_starts_at_the_answer_and_one_click_leads_back(timeline):
    page, at_first = timeline.page, view_of(timeline.page)
    page.keyboard.press("0")
    assert view_of(page) != at_first

    whole = view_of(page)

    page.locator("#verdict .finding button").first.click()

    assert view_of(page) == at_first
    assert_the_culprit_loads_while_the_others_wait(timeline)
    for earlier in (whole, at_first):
        page.go_back()
        assert view_of(page) == earlier


def test_a_click_gives_the_tables_own_values(timeline, slow_loader):
    share = next(
        it / 12 for it in range(5, 12) if "waiting" in timeline.tip("rank 0", it / 12, 0.7)
    )
    start, end = view_of(timeline.page)
    timeline.page.mouse.click(*timeline.point("rank 0", share, 0.7))

    [(wait_ns, transfer_ns, size)] = rows(
        f"""select wait_ns, transfer_ns, bytes from collective_waits where rank = 0
            and {ORIGIN} + {round(start + share * (end - start))} between start_ns and end_ns""",
        slow_loader,
    )
    expected = {"wait": wait_ns, "transfer": transfer_ns, "bytes": size, "last rank to enter": 2}
    assert timeline.fields().items() >= {name: str(it) for name, it in expected.items()}.items()


def test_search_sums_sorts_and_steps_through_the_matches(timeline, slow_loader):
    page, matching = timeline.page, "from ranges where contains(name, 'aten::add')"
    page.keyboard.press("/")
    page.keyboard.type("ATEN::add")
    page.keyboard.press("Enter")

    totals = f"select name, count(*), sum(end_ns - start_ns) {matching} group by all"
    assert timeline.totals() == rows(f"{totals} order by 3 desc", slow_loader)
    page.click(".tl-panel th >> text=count")
    by_count = [count for _, count, _ in rows(f"{totals} order by 2 desc", slow_loader)]
    assert [count for _, count, _ in timeline.totals()] == by_count
    assert len(set(by_count)) > 1

    start, _ = view_of(page)
    following = f"select start_ns - {ORIGIN} as ns {matching} and ns >= {start} order by 1 limit 2"
    for (start_ns,) in rows(following, slow_loader):
        page.click("[aria-label='Next match']")
        page.wait_for_selector(f".tl-panel dd[data-value='{start_ns / 1e9:.9f} s']")


@pytest.mark.slow
def test_a_zoomed_selection_sums_as_sql_does_and_its_link_leads_back(
    browser, timeline, slow_loader
):
    page, (start, end) = timeline.page, view_of(timeline.page)
    page.mouse.move(*timeline.point("rank 1", 0.9))
    page.keyboard.press("w")
    closer_start, closer_end = view_of(page)
    assert closer_end - closer_start == pytest.approx((end - start) / 1.4, rel=1e-4)
    assert 0.1 * closer_start + 0.9 * closer_end == pytest.approx(0.1 * start + 0.9 * end, abs=1e5)

    page.mouse.move(*timeline.point("rank 1", 0.1))
    page.mouse.down()
    page.mouse.move(*timeline.point("rank 2", 0.95), steps=3)
    page.mouse.up()
    page.get_by_text("Show more").click()

    area = json.loads(parse_qs(urlsplit(address_of(page)).fragment)["area"][0])
    first, last = (f"{ORIGIN} + {area[edge]}" for edge in ("start", "end"))
    expected = rows(
        f"""select name, count(*), sum(least(end_ns, {last}) - greatest(start_ns, {first}))
            from ranges where rank in (1, 2) and start_ns <= {last} and end_ns >= {first}
            group by all order by 3 desc, 1""",
        slow_loader,
    )
    assert timeline.totals() == expected
    with opened(browser, address_of(page)) as again:
        assert Timeline(again).totals() == expected[:50]
        assert view_of(again) == [closer_start, closer_end]


@pytest.mark.slow
def test_the_keyboard_alone_goes_from_a_kernel_to_its_launch_and_names_stay_text(browser):
    path = small_export(
        f"{MARKUP.replace('/', '')}.sqlite",
        NVTX_EVENTS=[nvtx(MARKUP, 1000, 5000), nvtx("=cmd()", 1500, 4000)],
        runtime=[call("cudaLaunchKernel", 2000, 2900, 2)],
        kernel=[kernel(2500, 9000, 2, f"{MARKUP}<float>")],
        memcpy=None,
        ThreadNames=[{"nameId": MARKUP, "globalTid": 1 << 48 | 100 << 24 | 100, "priority": 0}],
    )
    with viewing(path) as address, opened(browser, address + "#t=0,10000") as page:
        timeline = Timeline(page)
        page.focus(".tl-scroller")
        titles = []
        for key in ("Enter", "ArrowDown", "ArrowDown", "ArrowDown"):
            page.keyboard.press(key)
            titles.append(timeline.title())

        assert titles == [MARKUP, "=cmd()", "cudaLaunchKernel", f"{MARKUP}<float>"]
        page.keyboard.press("[")
        page.wait_for_selector(".tl-panel h3[title=cudaLaunchKernel]")
        page.keyboard.press("]")
        page.wait_for_selector(".tl-details li:nth-child(3)")
        related = page.locator(".tl-details li button").all_inner_texts()
        assert related == ["cudaLaunchKernel", "=cmd()", MARKUP]
        assert path.name in page.inner_text("h1")
        assert MARKUP in page.inner_text(".tl-labels")
        page.wait_for_selector("#verdict nav")
        assert not page.locator("img").count()


@pytest.mark.slow
def test_the_links_of_a_large_job_keep_its_rank_in_view(browser):
    _, path = simulated(ranks=64, steps=3)
    with viewing(path) as address, opened(browser, address + "#t=0,1e9") as page:
        timeline = Timeline(page)
        page.fill("search input", "rank 60")
        page.press("search input", "Enter")
        where = timeline.point("rank 60", 0.5)

        assert where[1] < page.viewport_size["height"]
        with opened(browser, address_of(page)) as again:
            again.wait_for_selector("#verdict nav")
            page.wait_for_selector("#verdict nav")
            assert Timeline(again).point("rank 60", 0.5) == timeline.point("rank 60", 0.5)


def test_each_rank_of_a_dumped_hang_stands_in_its_oldest_unfinished_call(browser):
    dumps = corpus("field/flight_lock_gil_1st")
    with shown(browser, page_of(dumps)) as page:
        page.locator(".timeline").evaluate("it => it.scrollIntoView({behavior: 'instant'})")
        timeline = Timeline(page)

        assert "send (waiting)" in timeline.tip("rank 0", 0.95)
        assert "all_to_all (waiting)" in timeline.tip("rank 8", 0.95)
        page.mouse.click(*timeline.point("rank 8", 0.95))
        assert re.fullmatch("over .*; unfinished", timeline.fields()["length"])
    [stop] = packed_in("page.html", "verdict")["places"]
    assert stop["start"] == 0


@pytest.mark.slow
def test_an_empty_run_says_so(browser):
    profile("true")
    with viewing("run.ranktape") as address, opened(browser, address) as page:
        Timeline(page)
        page.wait_for_selector("#verdict .calm")

        assert page.inner_text(".tl-notice") == "No event was recorded. The report says why."
        page.keyboard.press("m")
        assert Timeline(page).totals() == []
        assert "0 events" in page.inner_text(".tl-panel")


@pytest.mark.slow
def test_a_running_job_can_be_refreshed(browser):
    Path("job.py").write_text(
        "import nvtx, sys\nfor line in sys.stdin:\n"
        "    with nvtx.annotate(line.strip()): pass\n    print(flush=True)\n"
    )
    with profiling(sys.executable, "job.py") as job:

        def record(name):
            print(name, file=job.stdin, flush=True)
            job.stdout.readline()

        def found():
            page.fill("search input", "turn")
            page.press("search input", "Enter")
            return sorted(name for name, _, _ in timeline.totals())

        record("turn one")
        with viewing("run.ranktape") as address, opened(browser, address) as page:
            timeline = Timeline(page)
            record("turn two")
            assert found() == ["turn one"]
            assert "running" in page.inner_text(".tl-labels")

            with page.expect_response(re.compile("api/outline")):
                page.click("text=Refresh")

            assert found() == ["turn one", "turn two"]
            record("turn three")
            page.reload()
            assert found() == ["turn one", "turn three", "turn two"]
            page.get_by_text(re.compile(r"Running; read [3-9] s ago")).wait_for()


@pytest.mark.slow
def test_a_running_jobs_verdict_is_of_the_events_that_its_timeline_has(browser):
    Path("job.py").write_text(
        "import nvtx, sys, time\nfor line in sys.stdin:\n    for _ in range(int(line)):\n"
        "        with nvtx.annotate('step'): time.sleep(0.01)\n    print(flush=True)\n"
    )
    with profiling(sys.executable, "job.py") as job:

        def train(steps):
            print(steps, file=job.stdin, flush=True)
            job.stdout.readline()

        def train_first(route):
            train(200)
            route.continue_()

        train(12)
        with viewing("run.ranktape") as address, browser.new_page() as page:
            page.route("**/report", train_first)
            page.goto(address)
            page.wait_for_selector("#verdict nav button")

            assert "step" in Timeline(page).tip(re.compile("^rank 0|^pid"), 0.5)
            typical = page.inner_text("#verdict nav button")
            assert int(re.search(r"no\. (\d+)", typical)[1]) <= 12


@pytest.mark.slow
def test_an_unfinished_collective_has_no_length(browser):
    with viewing(corpus("field/flight_lock_gil_1st")) as address, opened(browser, address) as page:
        page.wait_for_selector("#verdict nav")
        timeline = Timeline(page)

        page.mouse.click(*timeline.point("rank 8", 0.95))

        assert timeline.title() == "all_to_all (waiting)"
        assert timeline.fields()["end"] == "never seen"
        assert re.fullmatch("over .*; unfinished", timeline.fields()["length"])
