"""The report's page on paper and on a phone, in Chromium."""

import re

import pytest
from simulation import Fault
from support.captures import event, write_trace
from support.pages import page_of, shown
from support.verdicts import simulated

PHONE = {"width": 390, "height": 800}
MOST_SHRINKING = 1.5  # by which Chromium fits a page to the paper
# Runs after the page's own listeners, and so sees what goes on the paper.
WATCH_PRINTING = """() => addEventListener("beforeprint", () => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const right = (it) => it.getBoundingClientRect().right;
    const edge = right(document.querySelector("main"));
    const canvas = document.querySelector("canvas");
    window.printed = {
        page: getComputedStyle(document.body).backgroundColor,
        shades: document.getElementById("heat-map").data[0].colorscale,
        spare: all(".chart").map(it => it.clientWidth - it.querySelector("svg").clientWidth),
        beyond: all("table, canvas").filter(it => right(it) > edge + 1).length,
        cut: all(".scrolls").filter(it => it.scrollHeight > it.clientHeight + 1).length,
        folded: all("details:not([open]):has(table)").length,
        timeline: canvas.toDataURL(),
    };
})"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    run = tmp_path_factory.mktemp("layout") / "run.ranktape"
    simulated(str(run), ranks=24, steps=6, layers=1, fault=Fault("data", (2,)), gpu_metrics=True)
    return page_of(run, output=run.with_suffix(".html"))


def print_from(browser, path, **options):
    with shown(browser, path, **options) as page:
        page.wait_for_selector(".timeline[data-state=ready]")
        page.evaluate(WATCH_PRINTING)
        pdf = page.pdf(format="A4")
        assert page.locator("details[open], [data-printing]").count() == 0
        return page.evaluate("printed"), pdf


@pytest.mark.slow
def test_paper_is_light_and_whole_whatever_the_screen_was(browser, path):
    printed, pdf = print_from(browser, path, viewport=PHONE, color_scheme="dark")

    assert printed["page"] == "rgb(255, 255, 255)"
    assert set(printed["spare"]) == {0}
    assert (printed["beyond"], printed["cut"], printed["folded"]) == (0, 0, 0)
    assert printed == print_from(browser, path, color_scheme="light")[0]
    assert 3 <= len(re.findall(rb"/Type /Page\b", pdf)) <= 8


@pytest.mark.slow
def test_a_script_that_prints_on_load_gets_the_charts(browser, path):
    with browser.new_page() as page:
        page.add_init_script(
            "onload = () => { window.wasReady = 'ready' in document.body.dataset }"
        )
        page.goto(path.as_uri())

        assert page.evaluate("wasReady")


@pytest.mark.slow
def test_paper_keeps_the_keys_and_fits_a4(browser, path):
    with shown(browser, path, viewport={"width": 718, "height": 1000}) as page:  # less its margins
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")

        assert page.evaluate("document.documentElement.scrollWidth") <= MOST_SHRINKING * 718
        assert not page.locator(".bar").is_visible()
        for swatch in (page.locator(it).first for it in (".key .swatch", ".tl-legend i")):
            assert swatch.is_visible()
            assert swatch.evaluate("it => getComputedStyle(it).printColorAdjust") == "exact"


@pytest.mark.slow
def test_charts_follow_a_window_that_narrows(browser, path):
    with shown(browser, path) as page:
        page.set_viewport_size(PHONE)

        page.wait_for_function("() => document.documentElement.scrollWidth == 390")
        assert page.locator("#phase-bars svg").first.bounding_box()["width"] > 340


def test_long_names_are_told_apart_and_read_in_full_by_keyboard_on_a_phone(browser):
    stem, middle = f"void at::native::{'elementwise_kernel<' * 20}", ", float" * 20
    names = [f"{stem}{a}{middle}{b}>" for a in ("Add", "Mul") for b in ("half", "double")]
    names += ["void copy", "copy", names[0] + "()"]
    events = [event("cpu_op", it, 1e6 + 100 * at, 90 - at) for at, it in enumerate(names)]

    with shown(browser, page_of(write_trace("trace.json", events)), viewport=PHONE) as page:
        page.get_by_role("button", name="Operators").click()
        labels = page.locator("#operators .name")
        assert len(set(labels.all_inner_texts())) == len(names)
        assert max(map(len, labels.all_inner_texts())) < 200

        page.get_by_role("button", name="Longest µs").focus()
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)

        assert labels.first.inner_text() == names[0]
        box = labels.first.bounding_box()
        assert box["width"] >= 200 and box["x"] + box["width"] <= 390
        assert labels.first.evaluate("it => it.scrollWidth <= it.clientWidth")
