"""The manual's commands, as a reader would type them."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from simulated_history import Job, write_history
from simulation import Fault
from support.captures import small_export
from support.commands import ROOT, forked, many_commands, run, words
from support.manual import PAGES, ranktape_arguments, snippets
from support.runs import value
from support.verdicts import simulated
from support.viewer import viewing

from ranktape.cli.main import build_parser

BIN = Path(sys.executable).parent
READERS = ("report", "diff", "stats", "analyze", "sql", "export", "dlprof", "copy", "cache")
TRAINER = """
import torch
model = torch.nn.Linear(4, 2)
for _ in range(120):
    model(torch.ones(4)).sum().backward()
"""
TIMED_LOOP = """
import nvtx
for _ in range(120):
    with nvtx.annotate("step"):
        pass
"""


def every_command():
    found = {}
    for page in PAGES:
        for language, command in snippets(page):
            for arguments in ranktape_arguments(command) if language == "sh" else ():
                found[tuple(arguments)] = page.name
    return found


def test_every_command_parses(subtests):
    commands, parser = every_command(), build_parser()

    assert {("env", "-o", "run"), ("kube", "collect", "train")} <= commands.keys()
    for arguments, page in commands.items():
        # A Python that is not here is refused as the flag is read.
        arguments = re.sub(r"(?<=--python )\S+", sys.executable, shlex.join(arguments))
        with subtests.test(f"{page}: {arguments}"):
            try:
                options, unknown = parser.parse_known_args(shlex.split(arguments))
            except SystemExit as end:  # as after --version
                assert end.code == 0
            else:
                assert ("run" in options, unknown) == (True, [])


def only_reads(arguments):
    is_remote = any("://" in it or it.startswith("--scheduler") for it in arguments)
    is_job = arguments[0] == "dlprof" and not any("--database" in it for it in arguments)
    return arguments[0] in READERS and not is_remote and not is_job


def with_small_inputs(arguments, parser):
    """Each input becomes a small one of its kind. An export stands in for nsys's report."""
    options = vars(parser.parse_args(arguments))
    given = [*options.get("inputs", ()), *(options.get("database") or ())]
    given += [options[it] for it in ("before", "after", "source") if it in options]
    kinds = {".ranktape": "run.ranktape", ".nsys-rep": "job.sqlite", ".sqlite": "job.sqlite"}
    small = {it: kinds.get(Path(it).suffix, "traces") for it in given}
    if any(it.startswith("--span") for it in arguments):
        small = dict.fromkeys(given, "monitored.ranktape")
    small |= {f"--database={name}": f"--database={it}" for name, it in small.items()}
    return tuple(small.get(it, it) for it in arguments)


@pytest.mark.slow
def test_every_command_that_only_reads_runs():
    for name in ("run.ranktape", "traces"):
        simulated(name, ranks=2, steps=5, layers=1, fault=Fault())
    small_export()
    write_history(Path("monitored.ranktape"), Job(ranks=2, steps=6000, step_ms=2000))
    parser = build_parser()
    commands = {with_small_inputs(it, parser) for it in every_command() if only_reads(it)}
    # No two write one name, and the cache is cleared last.
    commands = sorted(commands, reverse=True)
    answers = many_commands([apart(it, n) for n, it in enumerate(commands)])

    assert len(commands) > 20
    for command, (status, _, said) in zip(commands, answers, strict=True):
        assert status == 0, f"{shlex.join(command)}\n{said}"


def apart(arguments, number):
    if arguments[0] == "dlprof":
        return [*arguments, f"--output_path={number}"]
    return [*arguments, "-f", "true"] if arguments[0] == "export" else arguments


def follow(page, skipped, first_on_path=BIN):
    """What its commands print."""
    variables = {"PATH": f"{first_on_path}:{BIN}:{os.environ['PATH']}"}
    said = ""
    for language, text in snippets(page):
        if re.search(skipped, text):
            continue
        if text.startswith("ranktape view"):
            with viewing(*next(ranktape_arguments(text))[1:], env=variables) as link:
                said += link + "\n"
            continue
        program = sys.executable if language == "python" else "bash"
        done = run(program, "-c", text, env=variables, timeout=1200)
        assert "Traceback" not in done.stderr, done.stderr
        said += done.stdout + done.stderr
    return said


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher", ["forked", pytest.param("torchrun", marks=pytest.mark.release)]
)
def test_the_tutorial(launcher, tmp_path):
    Path("examples").symlink_to(ROOT / "examples")
    if launcher == "forked":  # in a third of the time
        ranks = shlex.join(words(forked("")[:-1]))
        Path("torchrun").write_text(f'#!/bin/sh\nshift 4\nexec {ranks} "$@"\n')
        Path("torchrun").chmod(0o755)
    said = " ".join(follow(ROOT / "docs" / "tutorial.md", "^$", tmp_path).split())

    assert re.search(r"Rank 1 \(node \S+\) delays [^.]*\. It spends [^.]* data loader", said)
    assert "Give the DataLoader num_workers" in said
    assert re.search(r"A step is [\d.]+ ms faster", said)
    assert value("select count(*) from steps", "mended") == 2 * 30


def test_the_readme_around_a_small_job():
    """Its other lines are run above, or by the tests of their launchers."""
    Path("train.py").write_text(TIMED_LOOP)
    said = follow(ROOT / "README.md", r"^(?!ranktape .* python train\.py$)")

    assert said.count("the trace is kept") == 3
    assert value("select count(*) from ranges") == 120
    assert Path("dlprof_summary.csv").exists()


@pytest.mark.release
@pytest.mark.timeout(3600)
def test_the_readme_in_a_fresh_clone(monkeypatch):
    run("git", "clone", "--quiet", ROOT, ".")
    for name in ("CI", "RANKTAPE_CORPUS"):
        monkeypatch.delenv(name, raising=False)
    Path("train.py").write_text(
        f"import os, runpy\nif 'RANK' in os.environ:\n"
        f"    runpy.run_path('examples/slow_rank.py', run_name='__main__')\n{TRAINER}"
    )
    for name in ("traces", "traces-before"):
        simulated(name)
    said = follow(ROOT / "README.md", r"kube|srun|nsys-rep", Path(".venv/bin").absolute())
    # Of `make test`, only some that need the corpus or a peer.
    needy = "tests/captures/test_corpus.py tests/pytorch/test_versions.py"
    said += run("make", "test", env={"PYTEST_ADDOPTS": needy}).stdout

    assert said.count("Rank 2 (node") >= 2
    assert re.search(r"\d+ skipped", said)
    assert not run("git", "status", "--porcelain", "--untracked-files=no").stdout
