"""A history has a tape's promises: in a spool, in a folder that the job removes, and under -f."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, RANKTAPE, ranktape, report, started, wait_until
from support.runs import codes

from ranktape.record.control import Control
from ranktape.record.full_steps import FullSteps
from ranktape.record.rescue import HeldTapes
from ranktape.runformat.history import RECORD_BYTES
from ranktape.runformat.part import list_parts
from ranktape.store.history import StepLogs

STEPPER = [sys.executable, PROGRAMS / "stepper.py"]
MONITOR = ["monitor", "-o", "out/run", "--html=false"]
UNREPORTED = [*MONITOR, "--finish-timeout", 0]
RUN = Path("out/run.ranktape")
SPOOL = {"RANKTAPE_SPOOL": "spool"}


def steps_in_output():
    """The spool is not looked at."""
    sizes = [path.stat().st_size for path in RUN.glob("parts/*/tapes/*.steps")]
    return [size // RECORD_BYTES - 1 for size in sizes]


def numbers():
    [log] = StepLogs().find_new(list_parts(RUN))
    return log.read(10_000)["step"].tolist()


def test_a_spooled_history_arrives_as_it_grows_and_is_whole_after_a_kill():
    job = (*STEPPER, 20, "read line", 10, "echo; read line")
    with started(*RANKTAPE, *UNREPORTED, *job, env=SPOOL) as process:
        wait_until(lambda: steps_in_output() == [20])
        print(file=process.stdin, flush=True)
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not any(Path("spool").iterdir()))

    assert numbers() == list(range(30))


@pytest.mark.parametrize("way", [{}, pytest.param(SPOOL, marks=pytest.mark.slow)])
def test_a_history_outlives_the_removal_of_the_output(way):
    copied = "until ls out/*/parts/*/tapes/*.steps; do sleep 0.1; done"
    job = (*STEPPER, 5, f"{copied}; rm -r out/*; {copied}", 4, "rm -r out")
    ranktape(*UNREPORTED, *job, env=way)

    assert (steps_in_output(), numbers()) == ([9], list(range(9)))
    assert "output_restored" in codes(RUN)


def test_a_held_history_is_not_taken_for_a_deleted_tape_and_a_short_copy_is_completed():
    history = Path("part/tapes/1-2.steps")
    history.parent.mkdir(parents=True)
    history.write_bytes(content := os.urandom(3 * RECORD_BYTES))
    held = HeldTapes(Path("part"))
    held.add_unsent()
    held.prune()
    held.prune()
    history.unlink()
    history.write_bytes(content[:200])

    assert held.lacking() == [history.name]
    held.copy_back()
    assert (history.read_bytes(), held.lacking()) == (content, [])
    held.close()


@pytest.mark.slow
def test_overwriting_drops_the_earlier_jobs_kept_steps_and_findings():
    ranktape(*UNREPORTED, *STEPPER, "120x1", "until ls out/*/kept/*/parts/*; do sleep 0.1; done")
    [earlier] = list_parts(RUN)
    assert list(RUN.glob(f"kept/*/parts/{earlier.path.name}"))
    lines = [json.dumps({"time_s": ns / 1e9}) + "\n" for ns in (earlier.end.end_ns, 1 << 62)]
    (RUN / "findings.jsonl").write_text("".join(lines))

    ranktape(*MONITOR, "-f", "true", *STEPPER, "20x1")

    [later] = list_parts(RUN)
    assert list(RUN.glob("kept/*")) == [RUN / "kept/step-10.ranktape"]
    assert [path.name for path in RUN.glob("kept/*/parts/*")] == [later.path.name]
    assert (RUN / "findings.jsonl").read_text() == lines[1]
    assert report("out")["history"] == report(RUN)["history"]


@pytest.mark.slow
def test_cancelling_leaves_no_part_and_no_kept_steps():
    job = (*STEPPER, "20x1", "read line")
    with started(*RANKTAPE, *UNREPORTED, "--session-new", "own", *job):
        wait_until(lambda: any(RUN.glob("kept/*/parts/[!.]*")))
        ranktape("cancel", "--session", "own")

        assert os.listdir(RUN / "parts") == [] and not (RUN / "kept").exists()


def test_full_steps_are_kept_though_the_next_begin_before_the_monitor_looks():
    ranktape(*UNREPORTED, *STEPPER, 1)
    [part], control = list_parts(RUN), Control(Path("control"), True)
    full_steps = FullSteps(part, control, RUN, 1 << 30)

    for step in (78, 100):
        control.page.detail_step, control.page.detail_began_ns = step, step
        full_steps.tick()

    assert [path.name for path in RUN.glob("kept/*")] == ["step-78.ranktape"]
