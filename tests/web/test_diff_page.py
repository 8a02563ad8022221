"""The page of a diff, in Chromium."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from simulation import Fault
from support.captures import event, write_trace
from support.commands import printed, ranktape, unreported
from support.pages import MARKUP, cells, page_of, shown, simulated_with_names
from support.runs import column
from support.verdicts import simulated

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def test_it_shows_what_the_json_has_and_names_stay_text(browser):
    before = simulated("=cmd()<img src=x onerror=alert(1)>.ranktape", seed=1)[1]
    fault = Fault("backward", (0, 1, 2, 3), via="extra", cost=0.2)
    after = simulated_with_names("b.ranktape", {".*gemm.*": MARKUP}, seed=2, fault=fault)
    diff = json.loads(printed("diff", before, after, "-f", "json", "--top", 300))

    printed("diff", before, after, "-o", "diff.html", "--fail-above", "5%", status=2)

    with shown(browser, "diff.html") as page:
        assert diff["summary"].startswith(page.locator(".headline").inner_text())
        assert str(before) in page.locator("h1").inner_text()
        assert [it["Change ms"] for it in cells(page, "#phases")] == [
            it["change_ms"] for it in (diff["step"], *diff["phases"])
        ]
        steps = "select avg(end_ns - start_ns) / 1e6 from step_times where is_timed group by step"
        assert page.locator("#step-curves").evaluate("it => it.data[1].y") == pytest.approx(
            column(f"{steps} order by step", after), abs=0.01
        )

        page.locator("#names").get_by_role("button", name="Change ms").click()
        changes = sorted((it["change_ms"] for it in diff["names"]), reverse=True)
        assert [it["Change ms"] for it in cells(page, "#names")] == changes
        page.get_by_label("Search").fill("onerror")
        assert page.locator("#names .name").all_inner_texts() == [MARKUP]
        assert page.locator("img").count() == 0


def loading(name, waits_ms):
    """A trace whose steps wait that long for their batches, and then work for 20 ms."""
    events, at_us = [], 1e6
    for step, wait_us in enumerate(1000 * np.array(waits_ms, float)):
        events += [
            event("user_annotation", f"ProfilerStep#{step}", at_us, wait_us + 20_000),
            event("user_annotation", LOADER, at_us + 1, wait_us),
            event("cpu_op", "aten::mm", at_us + wait_us + 2, 19_000),
        ]
        at_us += wait_us + 20_001
    return write_trace(name, events)


def test_bursts_of_a_loaders_workers_are_no_noise():
    jitter = np.random.default_rng(0).uniform(1, 20, (2, 21))
    bursts = np.arange(21) % 4 == 0
    a, b = loading("a.json", jitter[0] + 320 * bursts), loading("b.json", jitter[1] + 570 * bursts)
    shorter = loading("c.json", (jitter[1] + 320 * bursts)[:-1])

    diff = json.loads(printed("diff", a, b, "-f", "json"))

    [data] = [it for it in diff["phases"] if it["is_clear"]]
    assert (data["name"], data["change_ms"]) == ("data", pytest.approx(250 / 4, abs=5))
    assert [it["name"] for it in diff["names"]] == [LOADER]
    assert printed("diff", a, shorter).startswith("No change")  # though it lacks a burst


@pytest.mark.slow
def test_a_real_loader_that_became_slower_is_named(browser):
    script = """if True:
        import sys, time, torch
        class Slow(torch.utils.data.Dataset):
            def __len__(self): return 25
            def __getitem__(self, _): return time.sleep(float(sys.argv[1])) or torch.ones(8)
        model = torch.nn.Linear(8, 8)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for batch in torch.utils.data.DataLoader(Slow(), num_workers=4):
            model(batch).sum().backward()
            optimizer.step()"""
    for name, seconds in (("a", 0.4), ("b", 0.65)):
        unreported(sys.executable, "-c", script, seconds)
        Path("run.ranktape").rename(f"{name}.ranktape")

    with shown(browser, page_of("a.ranktape", "b.ranktape", command="diff")) as page:
        assert page.title().startswith("a.ranktape → b.ranktape · A step is ")
        assert "data" in page.locator("#phase-table tr:has(.clear)").nth(1).inner_text()
        bars = page.locator("#phase-bars").evaluate("it => it.data[0].x")
        data = cells(page, "#phases")[1]
        assert bars == pytest.approx([data["A ms"], data["B ms"]])
        assert "DataLoader.next" in page.locator("#names .name").all_inner_texts()


@pytest.mark.slow
def test_noise_of_more_than_a_step_cannot_tell(browser):
    a = loading("a.json", [1, 1, 1, 900, 1, 1, 1, 1])
    b = loading("b.json", [1, 1, 1, 1, 1, 1500, 1, 1])

    done = ranktape("diff", a, b, "-o", "diff.html", "--fail-above", "5%", status=1)

    assert "--fail-above cannot be judged. Cannot tell" in done.stderr
    with shown(browser, "diff.html") as page:
        assert page.locator(".badge").text_content() == "Cannot tell"
