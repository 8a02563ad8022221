"""The viewer's selections, search, links and tracks in real Chromium, on known runs."""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from large_runs import write_large_run
from simulation import Fault, SlowLink
from support.browser import opened
from support.captures import (
    KERNEL,
    kernel,
    nvtx,
    small_export,
    thread,
    trace_events,
    trace_text,
    write_export,
)
from support.commands import PROGRAMS, forked, profiling, unreported
from support.pages import page_of, shown
from support.peers import peer
from support.runs import rows, value
from support.verdicts import simulated
from support.viewer import Timeline, address_of, view_of, viewing

pytestmark = pytest.mark.slow

GPU = 1 << 48
LEVELS = {"SM Active [%]": (10, 20, 40, 30), "Idle Counter": (0, 0, 0, 0)}
HANGING = """
import time, torch, torch.distributed as dist
def stand_still():
    print(flush=True)
    time.sleep(600)
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters())
for step in range(9):
    if step == 6 and dist.get_rank() == 1:
        stand_still()
    model(torch.ones(4)).sum().backward()
    optimizer.step()
"""
TWO_FUNCTIONS = """
import nvtx, time
def spin(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until: pass
def short(): spin(0.5)
def long(): spin(1.5)
with nvtx.annotate("work"):
    short()
    long()
"""


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    """`small_export`, with an all-reduce beside its second kernel, and two metrics."""
    nccl = kernel(10_000, 12_000, 4, "ncclKernel_AllReduce_RING_LL_Sum_float()", streamId=8)
    return small_export(
        tmp_path_factory.mktemp("job") / "job.sqlite",
        kernel=[kernel(2500, 3500, 2), kernel(8000, 11_000, 3), nccl],
        GPU_METRICS=[
            {"timestamp": 1000 + 3000 * turn, "typeId": GPU, "metricId": number, "value": level}
            for number, levels in enumerate(LEVELS.values())
            for turn, level in enumerate(levels)
        ],
        TARGET_INFO_GPU_METRICS=[
            {"typeId": GPU, "metricId": number, "metricName": name}
            for number, name in enumerate(LEVELS)
        ],
    )


@pytest.fixture(scope="module")
def link(capture):
    with viewing(capture) as address:
        yield address


def search(page, text, presses=1):
    page.fill("search input", text)
    for _ in range(presses):
        page.press("search input", "Enter")


def test_a_selection_cuts_times_and_has_the_gpus_and_the_metrics(browser, link, capture):
    origin = value("select min(start_ns) % 1000000 from processes", capture)
    area = f'{{"start":{3000 - origin},"end":{11_500 - origin},"tracks":{{"r0":null}}}}'
    with opened(browser, f"{link}#{urlencode({'area': area})}") as page:
        timeline = Timeline(page)

        assert {("step", 2, 2000 + 3000), (KERNEL, 2, 500 + 3000)} <= set(timeline.totals())
        [(name, *times, share)] = timeline.table("GPU", "GPUs")
        assert (name, times) == ("rank 0, GPU 0", ["4000", "500", "4500"])
        assert float(share) == pytest.approx(4000 / 8500)
        [(mean, peak)] = [it[1:] for it in timeline.table("metric", "Metrics") if "SM" in it[0]]
        assert float(mean) == pytest.approx((10 * 1000 + 20 * 3000 + 40 * 3000) / 7000)
        assert float(peak) == 40
        with opened(browser, address_of(page)) as again:
            assert again.locator("table[data-subject=metric]").inner_text()


def test_a_range_lists_its_kernels_and_has_exact_times(browser, link, capture):
    with opened(browser, link + "#t=0,12000") as page:
        timeline = Timeline(page)
        search(page, "inner", presses=2)
        page.get_by_text("1 of 1").wait_for()

        fields = timeline.fields()
        assert (fields["length"], fields["launched"], fields["GPU time"]) == (
            "1.000 µs",
            "1",
            "3000",
        )
        start_ns = value("select start_ns from ranges where name = 'inner'", capture)
        assert fields["start in SQL"] == str(start_ns)
        page.locator(".tl-details li button").click()
        assert (timeline.title(), timeline.fields()["length"]) == (KERNEL, "3.000 µs")


def test_tracks_are_hidden_pinned_and_drawn_to_100_percent(browser, link):
    with opened(browser, link + "#t=0,12000", viewport={"width": 1000, "height": 330}) as page:
        timeline = Timeline(page)
        assert not timeline.line("Idle Counter").count()

        page.evaluate("document.querySelector('.tl-scroller').scrollTop = 1000")
        timeline.press("Pin", "SM Active")
        timeline.press("Hide", "GPU 0, stream 8")

        assert timeline.labels()[0].startswith("rank 0: GPU 0: SM Active")
        assert "2 hidden tracks" in timeline.labels()
        assert page.locator(".tl-scroller").evaluate("it => it.scrollTop") > 0
        top = page.locator(".tl-scroller").bounding_box()["y"]
        assert timeline.line("SM Active").bounding_box()["y"] == top
        assert timeline.tip("SM Active", 0.65).startswith("40")
        filled = page.locator("canvas").evaluate(
            """it => it.getContext("2d").getImageData(0.65 * it.width, 32, 1, 26).data
                   .filter((value, place) => place % 4 == 3 && value > 40).length"""
        )
        assert filled == pytest.approx(0.4 * 26, abs=1)
        with opened(browser, address_of(page)) as again:
            copy = Timeline(again)
            again.get_by_text("2 hidden tracks").click()
            copy.press("Show", "Idle Counter")
            assert "1 hidden track" in copy.labels()
            assert copy.labels()[0] == timeline.labels()[0]


def test_search_finds_a_hidden_metric_and_escape_clears_it(browser, link):
    with opened(browser, link + "#t=0,12000") as page:
        timeline = Timeline(page)
        search(page, "idle c", presses=2)
        page.get_by_text("1 of 1").wait_for()

        assert timeline.table("metric") == [["rank 0, GPU 0: Idle Counter", "0", "0"]]
        assert timeline.line("Idle Counter").count() == 1
        page.press("search input", "Escape")
        assert (page.input_value("search input"), page.inner_text("search output")) == ("", "")
        assert "q=" not in address_of(page)


def test_search_visits_each_of_the_hits_that_start_together(browser):
    hits = [(start, tid) for start in (1000, 5000) for tid in (100, 101, 102)]
    ranges = [nvtx("hit", start, start + 900, tid=tid) for start, tid in hits]
    path = write_export("job.sqlite", NVTX_EVENTS=ranges)
    with viewing(path) as address, opened(browser, address + "#t=-1,1e4") as page:
        timeline = Timeline(page)
        search(page, "hit")
        page.get_by_text("6 found").wait_for()

        def visit(keys, number):
            page.press("search input", keys)
            page.get_by_text(f"{number} of 6").wait_for()
            fields = timeline.fields()
            return int(fields["start in SQL"]) % 10**6, int(fields["tid"])

        assert [visit("Enter", number) for number in (1, 2, 3, 4, 5, 6, 1)] == [*hits, hits[0]]
        assert [visit("Shift+Enter", number) for number in range(6, 0, -1)] == hits[::-1]


def test_a_link_works_on_a_copy_of_a_capture(browser, link, capture):
    copy = shutil.copy(capture, "renamed.sqlite")
    with opened(browser, link + "#t=0,12000") as page, viewing(copy) as other:
        timeline = Timeline(page)
        timeline.press("Pin", "SM Active")
        search(page, "inner", presses=2)
        page.get_by_text("1 of 1").wait_for()

        with opened(browser, f"{other}#{urlsplit(address_of(page)).fragment}") as again:
            assert Timeline(again).fields() == timeline.fields()
            assert Timeline(again).labels() == timeline.labels()


def test_paper_gets_the_tracks_that_are_drawn_and_the_colours_of_the_key(browser):
    _, run = simulated(ranks=64, steps=3, layers=1)
    with viewing(run) as address, opened(browser, address) as page:
        height = "it => it.clientHeight"
        assert "rank 0" in Timeline(page).labels()
        page.get_by_role("button", name="A typical step").wait_for()
        on_screen = page.locator(".tl-scroller").evaluate(height)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.set_viewport_size({"width": 1000, "height": 1400})

        assert page.locator(".tl-scroller").evaluate(height) <= on_screen
        assert page.evaluate("document.documentElement.scrollWidth") == 1000
        swatch = page.locator(".tl-legend i").first
        assert swatch.evaluate("it => getComputedStyle(it).printColorAdjust") == "exact"


def test_missing_ranks_take_one_line(browser):
    text = trace_text(trace_events(8), rank=5).replace('"world_size": 2', '"world_size": 2000')
    Path("trace.json").write_text(text)
    with viewing("trace.json") as address, opened(browser, address) as page:
        timeline = Timeline(page)

        assert [it for it in timeline.labels() if "rank" in it] == ["1,999 ranksmissing", "rank 5"]
        assert page.get_by_title("No trace of ranks 0-4, 6-1999").is_visible()
        assert "GPU 0, stream 7" in timeline.labels()
    with shown(browser, page_of("trace.json")) as page:
        assert "GPU 0, stream 7" in Timeline(page).labels()


def test_samples_make_flame_graphs_hits_and_a_ranges_line(browser):
    Path("job.py").write_text(TWO_FUNCTIONS)
    unreported("--python-sampling", "true", sys.executable, "job.py")
    with viewing("run.ranktape") as address, opened(browser, address + "#t=-1e9,1e12") as page:
        timeline = Timeline(page)
        page.keyboard.press("m")
        timeline.table("name", "Flame graph")

        def width(function):
            bar = page.locator(".tl-flame .own", has_text=re.compile(f"^{function} "))
            return int(bar.get_attribute("data-samples")), bar.bounding_box()["width"]

        short, long = (
            value(f"select count(*) from samples where contains(stack::text, '{it} (')")
            for it in ("short", "long")
        )
        assert (width("short")[0], width("long")[0]) == (short, long)
        assert width("long")[1] / width("short")[1] == pytest.approx(long / short, rel=0.01)
        page.locator(".tl-flame").get_by_text("short (job.py:6)").click()
        assert width("short")[1] == page.locator(".tl-flame").bounding_box()["width"]

        search(page, "long (")
        [(name, count, total, mean, longest)] = timeline.table("name", None)
        assert name.endswith("job.py:7) (sampled)")
        assert float(total) > 0 and not (count or mean or longest)
        page.press("search input", "Enter")
        page.get_by_text(re.compile(r"^1 of \d+$")).wait_for()
        assert timeline.title() == "long (job.py:7)"
        search(page, "work", presses=1)
        page.mouse.click(*timeline.point(re.compile(r"^(python|thread)\S* \d+$"), 0.6))
        assert timeline.fields()["line"].startswith("spin (job.py:5), in ")


def test_native_samples_have_a_flame_graph(browser):
    stacks = [["leaf", "main"], ["leaf", "main"], ["other", "main"]]
    path = small_export(
        COMPOSITE_EVENTS=[
            {"id": number, "start": 2000 + 1000 * number, "globalTid": thread(100), "cpuCycles": 1}
            for number in range(len(stacks))
        ],
        SAMPLING_CALLCHAINS=[
            {"id": number, "symbol": frame, "stackDepth": depth}
            for number, stack in enumerate(stacks)
            for depth, frame in enumerate(stack)
        ],
    )
    with viewing(path) as address, opened(browser, address + "#t=0,12000") as page:
        timeline = Timeline(page)
        page.keyboard.press("m")
        timeline.table("name", "Flame graph")

        bars = page.locator(".tl-flame[data-kind=native] button:not(.thread)")
        drawn = bars.evaluate_all("all => all.map(it => [it.textContent, it.dataset.samples])")
        assert drawn == [["main", "3"], ["leaf", "2"], ["other", "1"]]


def test_a_hangs_show_opens_the_rank_at_its_stack(browser):
    Path("job.py").write_text(HANGING)
    with profiling("--duration", 25, "--kill", "sigkill", *forked(2), "job.py") as job:
        job.communicate(timeout=200)
    with viewing("run.ranktape") as address, opened(browser, address) as page:
        page.locator("#verdict .finding").first.get_by_role("button", name="Show").click()
        timeline = Timeline(page)

        assert timeline.title() == "stand_still (job.py:5)"
        assert timeline.fields()["where"].startswith("rank 1, ")
        assert page.locator(".tl-stack .own").all_inner_texts()[1].endswith("job.py:11)")
        page.wait_for_url(re.compile("pin=[^&,]+,[^&,]+&"))
    with shown(browser, page_of("run.ranktape")) as page:
        page.get_by_text("Show in the timeline").first.click()

        assert Timeline(page).fields()["where"].startswith("rank 1, ")
        assert "stand_still" in page.inner_text(".tl-stack")


def test_a_verdict_on_memory_pins_the_ranks_memory(browser):
    unreported(sys.executable, PROGRAMS / "hungry.py", "huge", 3, status=1)
    with viewing("run.ranktape") as address, opened(browser, address) as page:
        page.get_by_text("Show memory").click()

        page.locator(".tl-labels .pinned", has_text=re.compile(": Memory$")).first.wait_for()


def test_a_verdict_on_a_link_pins_its_figures(browser):
    _, path = simulated(ranks=16, link=SlowLink((9,)), link_figures="ports")
    with viewing(path) as address, opened(browser, address) as page:
        page.get_by_text("Show the link").click()

        page.locator(".tl-labels .pinned", has_text="Port Speed: mlx5_1/1").wait_for()
        assert Timeline(page).labels()[0].endswith(": mlx5_1/1")


def test_the_stages_of_a_pipeline_have_their_roles(browser):
    _, path = simulated(layout="pipeline", ranks=8, fault=Fault("data", (2,)))
    with viewing(path) as address, opened(browser, address) as page:
        page.wait_for_selector("#verdict nav")

        roles = [it.partition("role ")[2] for it in Timeline(page).labels()]
        assert len(roles) == 8
        assert "" not in roles
        assert roles[0] != roles[-1]


def test_jaxs_calls_have_a_phase_of_their_own(browser):
    job = peer("jax", "python"), PROGRAMS / "jax_job.py", "ahead"
    unreported(*job, env={"JAX_PLATFORMS": "cpu"})
    with viewing("run.ranktape") as address, opened(browser, address) as page:
        page.wait_for_selector("#verdict nav")
        timeline = Timeline(page)

        tip = timeline.tip(re.compile(r"^(rank 0|pid \d+)"), 0.5)
        assert tip.endswith(("in the framework", "asleep"))
        assert "in the framework" in page.inner_text(".tl-legend")


def test_a_large_run_is_drawn_whole_before_it_is_indexed(browser):
    path = write_large_run(Path("run.ranktape"), 2_000_000)
    with viewing(path) as address, browser.new_page() as page:
        refinements = []
        page.route(
            "**/api/rows",
            lambda route: (
                refinements.append(route)
                if route.request.post_data_json["inFullDetail"]
                else route.continue_()
            ),
        )
        page.goto(address + "#t=0,1e12")
        timeline = Timeline(page)

        assert page.inner_text(".tl-notice").startswith("This is an overview.")
        assert "events" in timeline.tip("GPU 0, stream 7", 0.9)
        page.unroute("**/api/rows")
        search(page, "AdamW.step", presses=2)
        page.wait_for_selector(".timeline[data-state=ready][data-detail=full] .tl-details")
        start, end = view_of(page)
        [(first_ns, length_ns)] = rows(
            """select start_ns - (select min(start_ns) from processes), end_ns - start_ns
               from ranges where name = 'AdamW.step' order by 1 limit 1""",
            path,
        )
        share = (first_ns + length_ns / 2 - start) / (end - start)
        assert timeline.tip("python 4100", share, 0.08).endswith("AdamW.step")
