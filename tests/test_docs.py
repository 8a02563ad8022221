import re
import runpy

import pytest
from support.commands import ROOT
from support.manual import PAGES

from ranktape.cli.main import build_parser
from ranktape.diagnostics import CATALOG

pytestmark = pytest.mark.quick


def test_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in titles}


def test_links_lead_somewhere():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"


def test_every_page_is_listed_in_the_readme():
    readme = (ROOT / "README.md").read_text()

    assert [it.name for it in (ROOT / "docs").glob("*.md") if f"docs/{it.name}" not in readme] == []


def test_every_flag_is_explained_beyond_its_help():
    manual = "".join(page.read_text() for page in PAGES if page.name != "commands.md")
    commands = build_parser()._subparsers._group_actions[0].choices.values()
    flags = {flag for it in commands for action in it._actions for flag in action.option_strings}
    flags.remove("--help-all")  # argparse's name for what is typed as --help=all

    assert {it for it in flags if it.startswith("--")} <= set(re.findall(r"--[\w-]+", manual))


def test_every_diagnostic_that_the_job_can_leave_is_explained():
    sources = [*(ROOT / "native").rglob("*.[ch]*"), *(ROOT / "src").rglob("*.py")]
    calls = (
        r'(?:count_problem\(|problem_ = |[dD]iagnostic\(|refuse\(|\.note\(|problems\[)\s*"(\w+)"'
    )
    used = {code for source in sources for code in re.findall(calls, source.read_text())}

    assert "nesting_too_deep" in used
    assert used <= CATALOG.keys()
