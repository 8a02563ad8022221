"""The main paths of the viewer and the page in Firefox, and of the viewer behind nginx."""

import contextlib
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from simulation import Fault
from support.browser import opened
from support.commands import started, wait_until
from support.firefox import firefox
from support.pages import page_of
from support.peers import peer
from support.runs import column, rows
from support.verdicts import simulated
from support.viewer import Timeline, view_of, viewing

pytestmark = pytest.mark.slow

ENTER = "\ue007"  # as WebDriver has it
LOADING = """select name, count(*), sum(end_ns - start_ns) from ranges
             where name = 'DataLoader.next' group by all"""
PREFIX = "/user/ada/proxy/"
NGINX = """
daemon off;
master_process off;
user {user} {group};
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary}
    server {{
        listen 127.0.0.1:{port};
        location {prefix} {{
            proxy_pass http://{server}/;
            proxy_set_header Host hub.example;
        }}
    }}
}}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A GPU job whose rank 2 has a slow loader."""
    path = tmp_path_factory.mktemp("slow") / "run.ranktape"
    return simulated(str(path), fault=Fault("data", (2,)), gpu_metrics=True)[1]


@contextlib.contextmanager
def proxied(link):
    """The link below a path of nginx's, which asks under a name of its own."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    folder, parts = Path.cwd(), urlsplit(link)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    places = {"folder": folder, "port": port, "prefix": PREFIX, "server": parts.netloc}
    places |= {"user": folder.owner(), "group": folder.group()}
    Path("nginx.conf").write_text(NGINX.format(temporary=temporary, **places))
    with started(peer("nginx", "nginx"), "-e", "stderr", "-c", folder / "nginx.conf"):
        wait_until(Path("nginx.pid").exists)
        yield f"http://127.0.0.1:{port}{PREFIX}{parts.path.strip('/')}"


def use_the_viewer(page, run):
    page.wait_for_selector("#verdict nav")
    timeline, at_first = Timeline(page), view_of(page)
    assert page.locator(".tl-labels .culprit").all_inner_texts() == ["rank 2"]
    tips = [timeline.tip("rank 0", share / 10, 0.8) for share in range(1, 10)]
    assert any(tip.endswith("(waiting)") for tip in tips)

    page.keyboard.press("w")
    closer = view_of(page)
    assert closer[1] - closer[0] < at_first[1] - at_first[0]
    page.keyboard.press("0")
    assert view_of(page) != closer
    page.evaluate("history.back()")
    page.wait_for_function(f"() => location.hash.startsWith('#t={closer[0]:.0f},')")
    assert view_of(page) == closer

    page.keyboard.press("m")
    assert [row[0] for row in timeline.table("GPU", "GPUs")][2].startswith("rank 2, GPU")
    timeline.press("Pin", "rank 3")
    assert timeline.labels()[0].startswith("rank 3")

    page.keyboard.press("/")
    page.keyboard.type("dataloader.next")
    page.keyboard.press("Enter")
    [expected] = rows(LOADING, run)
    assert timeline.totals() == [expected]
    page.keyboard.press("Enter")
    page.get_by_text(f" of {expected[1]}").wait_for()
    assert timeline.fields()["kind"] == "data"

    page.get_by_role("link", name="Report").click()
    page.wait_for_selector("body[data-ready]")
    page.get_by_text("Open this in the full timeline").click()
    page.wait_for_selector("#verdict nav")
    assert view_of(page) == at_first


def test_the_viewer_behind_a_proxy_with_a_path_prefix(browser, run):
    with (
        viewing(run, "--allow-host", "hub.example") as link,
        proxied(link) as address,
        opened(browser, address) as page,
    ):
        use_the_viewer(page, run)

        assert urlsplit(page.url).path.startswith(PREFIX)


def test_the_viewer_in_firefox(run):
    with viewing(run) as link, firefox(link) as page:
        page.find("#verdict nav")
        assert page.find(".tl-labels .culprit").text == "rank 2"
        assert any(tip.endswith("(waiting)") for tip in page.tips("rank 0"))

        at_first = page.find(".tl-span").text
        page.press("0")
        wait_until(lambda: page.find(".tl-span").text != at_first)
        page.driver.back()
        page.find(".tl-span", at_first)

        page.press("m")
        page.find(".tl-panel button", "GPUs").click()
        assert page.values("[data-subject=GPU] tbody tr")[2][0].startswith("rank 2, GPU")
        page.actions().move_to_element(page.find(".tl-labels .name", "rank 3")).perform()
        page.find("[aria-label='Pin rank 3']").click()
        page.find(".tl-labels .pinned", "rank 3")

        page.press("/", "dataloader.next", ENTER)
        [(name, count, total_ns)] = rows(LOADING, run)
        page.find("search output", f"{count} found")
        assert page.values("[data-subject=name] tbody tr")[0][:3] == [
            name,
            str(count),
            str(total_ns),
        ]
        page.press(ENTER)
        page.find("search output", f" of {count}")
        page.find(".tl-details dd", "data")


def test_the_page_in_firefox(run):
    with firefox(page_of(run).as_uri()) as page:
        page.find("body[data-ready]")
        assert page.find(".headline").text.startswith("Rank 2 ")
        assert page.find("#lateness .chart").rect["height"] > 50
        page.find("#lateness .chart *", "rank 2")

        def scroll_to(selector):
            script = "arguments[0].scrollIntoView({behavior: 'instant', block: 'center'})"
            page.driver.execute_script(script, page.find(selector))

        scroll_to("#operators input")
        page.find("#operators button", "Kernels").click()
        page.find("#operators input").send_keys("gemm")
        kernels = column("select distinct name from kernels where name ilike '%gemm%'", run)
        assert sorted(row[0] for row in page.values("#operators tbody tr")) == sorted(kernels)

        scroll_to(".timeline")
        assert any(tip.endswith("(waiting)") for tip in page.tips("rank 0"))
