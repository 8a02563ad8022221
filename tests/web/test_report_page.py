"""The report's page, in Chromium."""

import os
import pty
import random
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from simulation import Fault
from simulation.stored import rank_process, write_tables
from support.captures import write_trace
from support.commands import RANKTAPE, profile, ranktape
from support.pages import MARKUP, cells, packed_in, page_of, shown, simulated_with_names
from support.runs import rows, value
from support.verdicts import simulated

from ranktape.analysis.bottleneck import headline
from ranktape.cli.main import main
from ranktape.render.web.report_words import BOUND_TITLES
from ranktape.store import schema

MS = 10**6
EPOCH_NS = 1_750_000_000 * 10**9
TAGGED = "<a href=x>y</a>"  # which a chart would make a link
NAME = "Module, operator, kernel"
TIMED = "(process_id, step) in (select (process_id, step) from step_times where is_timed)"


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    """A GPU job whose rank 2 has a slow loader."""
    path = tmp_path_factory.mktemp("slow") / "run.ranktape"
    return simulated(str(path), fault=Fault("data", (2,)), gpu_metrics=True)[1]


@pytest.fixture(scope="module")
def page(browser, slow):
    with shown(browser, page_of(slow, output=slow.with_suffix(".html"))) as it:
        yield it


def test_the_culprit_is_in_the_verdict_and_marked_in_every_chart(page):
    assert page.locator(".headline").inner_text().startswith("Rank 2 ")
    assert page.locator("nav a").all_inner_texts() == [
        *("Verdict", "Lateness", "Step time", "Advice", "Timeline", "Operators"),
        *("Collectives", "GPU time", "Metrics"),
    ]
    assert page.locator("#missing dt").all_inner_texts() == ["Memory"]
    for chart in page.locator(".chart:not(#step-curve)").all():
        [mark] = chart.get_by_text("▸").all_text_contents()
        assert mark.startswith("▸ rank 2")
    late_ms = np.array(page.locator("#heat-map").evaluate("it => it.data[0].z"))
    assert (late_ms.argmax(axis=0) == 2).all()
    assert page.get_by_text("Full timeline", exact=True).count() == 0


def test_ranks_sort_and_have_the_times_of_sql(page, slow):
    page.get_by_text("Table of 4 ranks").click()
    page.locator("#rank-table").get_by_role("button", name="wait", exact=True).click()

    query = """select 'rank ' || rank, avg(wait_ns) / 1e6 as ms, avg(data_ns) / 1e6 from step_times
               where is_timed group by all order by ms desc"""
    assert [(it["Rank"], it["wait"], it["data"]) for it in cells(page, "#rank-table")] == [
        pytest.approx(it, abs=1e-3) for it in rows(query, slow)
    ]


def test_the_keyboard_drills_from_module_to_operator_to_kernel(page, slow):
    def per_step(time, source, condition):
        steps = "(select count(*) from step_times where is_timed)"
        joined = f"{source} as it join op_nodes as node using (node_id)"
        query = f"select sum({time}) / 1e6 / {steps} from {joined} where {TIMED} and {condition}"
        return pytest.approx(value(query, slow))

    section = page.locator("#operators")
    section.get_by_role("button", name="Model").click()
    section.get_by_label("Search").fill("MLP")
    found = cells(page, "#operators")
    assert sorted(it[NAME] for it in found[1:]) == ["0", "1", "2", "mlp", "mlp", "mlp"]

    section.get_by_role("button", name="mlp").first.focus()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)

    _, layer, module, operator, kernel, *_ = cells(page, "#operators")
    path = f"/{found[0][NAME]}/{layer[NAME]}/mlp/"
    assert module["GPU ms"] == per_step("gpu_ns", "op_calls", f"starts_with(path, '{path}')")
    own = f"node.name = '{path}{operator[NAME]}'"
    assert operator["Backward"] == per_step(
        "gpu_ns", "op_calls", f"{own} and direction = 'backward'"
    )
    assert kernel["GPU ms"] == per_step(
        "end_ns - start_ns", "op_kernels", f"{own} and it.name = '{kernel[NAME]}'"
    )


def test_kernels_are_searched_and_sorted_as_by_sql(page, slow):
    section = page.locator("#operators")
    section.get_by_role("button", name="Kernels").click()
    section.get_by_label("Search").fill("gemm")
    section.get_by_role("button", name="Longest µs").click()

    query = """select name, count(*), max(end_ns - start_ns) / 1e3 as us from kernels
               where name ilike '%gemm%' group by all order by us desc"""
    listed = [(it["Kernel"], it["Calls"], it["Longest µs"]) for it in cells(page, "#operators")]
    assert listed == rows(query, slow)
    assert len(listed) > 1


def test_search_looks_in_every_tab(page):
    section = page.locator("#operators")
    section.get_by_role("button", name="Kernels").click()
    section.get_by_label("Search").fill("aten::item")

    assert section.locator(".controls button").all_inner_texts() == [
        *("Model (0)", "Kernels (0)", "Operators (1)")
    ]
    assert [it["Operator"] for it in cells(page, "#operators")] == ["aten::item"]
    section.get_by_label("Search").fill("nothing of the kind")
    assert "No tab has" in section.get_by_role("status").inner_text()


def test_the_title_has_the_script_the_time_and_the_verdict(page, slow):
    began = datetime.fromtimestamp(value("select min(start_ns) / 1e9 from processes", slow), UTC)

    script, time, verdict, _ = page.title().split(" · ")

    assert script == "train.py"
    assert time.endswith(f"{began:%b %Y, %H:%M:%S} UTC")
    assert verdict.startswith("Rank 2 ")


def test_charts_follow_the_theme(page):
    def shades():
        return page.locator("#heat-map").evaluate("it => it.data[0].colorscale")

    light = shades()
    page.get_by_label("Light or dark").click()

    assert shades() != light


@pytest.mark.slow
def test_a_served_page_links_each_cell_to_its_step(browser, page, slow):
    with browser.new_context() as context:
        content = slow.with_suffix(".html").read_text()
        context.route("**", lambda it: it.fulfill(body=content, content_type="text/html"))
        served = context.new_page()
        served.goto("http://viewer.test/proxy/report")
        assert served.get_by_text("Full timeline", exact=True).get_attribute("href") == "./"
        cells_area = served.locator("#heat-map .nsewdrag")
        served.wait_for_selector("body[data-ready]")
        box = cells_area.bounding_box()
        with served.expect_navigation(wait_until="commit"):
            cells_area.click(position={"x": 5, "y": box["height"] * 2.5 / 4}, force=True)

        [(start, end)] = rows(
            """select min(start_ns) - origin, max(end_ns) - origin
               from step_times, (select min(start_ns) as origin from processes)
               where is_timed group by step, origin order by step limit 1""",
            slow,
        )
        assert served.url == f"http://viewer.test/proxy/#t={start},{end}&ranks=2"


def test_names_stay_text(browser):
    renamed = {
        "^DataLoader.next$": "=cmd()",
        ".*gemm.*": MARKUP,
        "SM Clock": MARKUP,
        "^MHz$": TAGGED,
    }
    spec = {"fault": Fault("data", (2,)), "gpu_metrics": True, "steps": 8}
    run = simulated_with_names("run.ranktape", renamed, host=MARKUP, **spec)

    with shown(browser, page_of(run)) as page:
        assert f"(node {MARKUP})" in page.locator(".headline").inner_text()
        assert "=cmd()" in page.locator("#verdict code").all_inner_texts()
        assert MARKUP in page.locator("figcaption strong").all_inner_texts()
        assert any(TAGGED in it for it in page.locator("#metrics .ytick").all_text_contents())
        assert cells(page, "#rank-table")[2]["Host"] == MARKUP
        page.locator("#operators").get_by_label("Search").fill("onerror")
        assert MARKUP in page.locator("#operators .kernel").all_inner_texts()
        assert page.locator("img").count() == 0


def long_run(ranks, steps, late, samples, names):
    """Steps of 10 ms, of which `late`, a rank and a step, has 8 ms more of its loader."""
    rank, step = np.divmod(np.arange(ranks * steps), steps)
    start_ns = EPOCH_NS + step * 20 * MS
    data_ns = MS + 8 * MS * ((rank == late[0]) & (step == late[1]))
    end_ns = start_ns + data_ns + 9 * MS + np.random.default_rng(0).integers(0, MS, len(rank))
    common = {"process_id": rank + 1, "tid": rank + 1, "start_ns": start_ns}
    ranges = pa.table({**common, "end_ns": start_ns + data_ns})
    for column, text in {"kind": "data", "name": "DataLoader.next", "style": "pushpop"}.items():
        ranges = ranges.append_column(column, pa.repeat(text, len(rank)))
    marks = {"name": pa.repeat("step", len(rank)), "source": pa.repeat("optimizer", len(rank))}
    tables = {
        schema.RANGES: ranges,
        schema.STEPS: pa.table({**common, **marks, "end_ns": end_ns, "step": step}),
    }
    owner, turn = np.divmod(np.arange(ranks * samples), samples)
    values = np.random.default_rng(1).random(len(turn))
    values[len(values) // 3] = 1000
    times = EPOCH_NS + turn * (steps * 20 * MS // samples)
    tables[schema.METRICS] = pa.table(
        {
            "process_id": owner + 1,
            "start_ns": times,
            "end_ns": times,
            "value": values,
            "name": pa.array(names).take(turn % len(names)),
        }
    )
    last_ns = int(end_ns.max())
    processes = [rank_process(it, ranks, f"n{it // 8}", EPOCH_NS, last_ns) for it in range(ranks)]
    return write_tables(Path("run.ranktape"), processes, tables, most_parts=1)


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "steps", "samples"), [(1024, 6, 120), (2, 100_000, 500_000)])
def test_the_size_is_bounded_and_the_worst_is_kept(ranks, steps, samples):
    late = (ranks * 7 // 10, steps * 7 // 10 + 1)
    names = [random.Random(it).randbytes(200).hex() for it in range(60)]
    path = page_of(long_run(ranks, steps, late, samples, names=names))

    assert path.stat().st_size < 10_000_000
    contents = packed_in(path, "contents")
    lateness = contents["lateness"]
    late_ms = np.array(lateness["late_ms"])
    assert late_ms.shape[0] <= 128 and late_ms.shape[1] <= 256
    y, x = np.unravel_index(late_ms.argmax(), late_ms.shape)
    track, step = (str(lateness[key][y][x]) for key in ("track", "step"))
    assert (lateness["tracks"][track]["rank"], lateness["steps"][step][0]) == late
    assert late_ms.max() == pytest.approx(8, abs=1)
    charts = contents["metrics"]["charts"]
    assert len(charts) == 48 and max(len(it["all"]["bins"]) for it in charts) <= 201
    assert max(max(it["all"]["greatest"]) for it in charts) == 1000
    assert "Each cell is the worst of" in path.read_text()


@pytest.mark.slow
def test_a_job_without_a_gpu_drills_down_by_cpu_time(browser):
    script = """if True:
        import torch
        model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh())
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(6):
            model(torch.ones(3, 5)).sum().backward()
            optimizer.step()"""
    done = profile("--html=true", sys.executable, "-c", script)

    assert done.stderr.index("Top operators") < done.stderr.index("run.ranktape/report.html")
    with shown(browser, "run.ranktape/report.html") as page:
        page.locator("#operators").get_by_label("Search").fill("linear")
        *_, linear = cells(page, "#operators")
    assert linear["Module, operator"] == "linear"
    assert linear["CPU ms"] == pytest.approx(
        value(
            f"""select sum(cpu_ns) / 1e6 / count(distinct step) from op_calls
                join op_nodes using (node_id) where type = 'linear' and {TIMED}"""
        )
    )


@pytest.mark.slow
def test_the_title_stays_text(browser):
    name = f"{MARKUP.replace('/', '')}.json"

    with shown(browser, page_of(write_trace(name))) as page:
        assert name in page.locator("h1").inner_text()


def test_an_empty_run_says_why_and_replaces_the_earlier_page(browser):
    Path("run.ranktape").mkdir()
    Path("run.ranktape/report.html").write_text("an earlier job")
    profile("--html=true", "-f", "true", "sh", "-c", "exit 3", status=3)

    assert os.path.getsize("run.ranktape/report.html") < 500_000  # it needs no chart library
    with shown(browser, "run.ranktape/report.html") as page:
        assert "exit 3" in page.locator("h1").inner_text()
        assert "no process used CUDA" in page.locator(".finding").inner_text()
        assert page.locator("nav a").all_inner_texts() == ["Verdict", "Diagnostics"]
        assert "--gpu-metrics-devices" in page.locator("#missing").inner_text()


def test_a_page_that_cannot_be_written_costs_nothing_else(emit):
    Path("run.ranktape/report.html").mkdir(parents=True)

    said = profile("--html=true", emit, "ranges", 1, "exit", 3, status=3).stderr

    assert said.index("Top ranges") < said.index("the page was not written")
    assert "To see this again" in said


def test_the_page_goes_to_a_pipe_but_not_to_a_terminal(capfd):
    Path("a.ranktape/parts").mkdir(parents=True)
    main(["report", "a", "-f", "html"])
    assert capfd.readouterr().out.startswith("<!doctype html>")

    with open(pty.openpty()[1]) as terminal:
        command = [*RANKTAPE, "report", "a.ranktape", "-f", "html"]
        done = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, check=True)

    assert done.stderr.endswith(b"ranktape: wrote a.html\n")
    assert "An empty run" in Path("a.html").read_text()


def test_a_page_over_the_size_cap_is_not_written_and_no_earlier_one_stays():
    fill = "cd run.ranktape; echo earlier > report.html; cd parts/*; head -c 4M /dev/zero > ballast"

    said = profile("--html=true", "--max-size", "4M", "sh", "-c", fill).stderr

    assert "--max-size leaves no room" in said
    assert not Path("run.ranktape/report.html").exists()


def test_the_page_is_written_unless_it_is_turned_off(emit):
    page = Path("run.ranktape/report.html")
    ranktape("profile", "-o", "run", emit, "ranges", 1)
    assert page.exists()

    profile(emit, "ranges", 1)
    assert not page.exists()  # or the earlier job's would pass for this one's


def test_the_badge_of_a_job_whose_ranks_are_missing_names_its_bottleneck():
    text = page_of(write_trace(rank=0)).read_text()

    assert packed_in("page.html", "verdict")["verdict"]["state"] == "unknown"
    assert '<span class="badge">Bound by ' in text
    assert "Cannot tell" not in text
    assert BOUND_TITLES.keys() == headline._BOUNDS.keys()
