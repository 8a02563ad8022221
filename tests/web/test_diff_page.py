"""The page of a diff, in Chromium."""

import json

import pytest
from simulation import Fault
from support.commands import printed
from support.pages import MARKUP, cells, shown, simulated_with_names
from support.runs import column
from support.verdicts import simulated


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
