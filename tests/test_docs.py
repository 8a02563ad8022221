import re
import runpy

from support.commands import ROOT

from ranktape.cli.main import build_parser
from ranktape.diagnostics import CATALOG

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "docs" / "generate.py")["pages"]().items():
        assert path.read_text() == text, "run `make docs`"


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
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
