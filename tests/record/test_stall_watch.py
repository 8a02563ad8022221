import sys

import pytest
from support.commands import run
from support.runs import message

pytestmark = pytest.mark.quick


# The supervisor as `profile` runs it, around a job that makes one step and then waits for a look.
SUPERVISOR = """if True:
    import os, sys
    from ranktape.record.plan import CollectionOptions, Plan
    from ranktape.record.recorder import Sources
    from ranktape.record.supervisor import run_session

    def explain(recording, still_s):
        {fault}

    job = [sys.executable, "-c", sys.argv[1]]
    plan = Plan(CollectionOptions("run"), stall_after_s=0.01)
    run_session(job, plan, Sources(), {{}}, print, None, explain)
"""
JOB = """if True:
    import glob, json, os, pathlib, time
    from ranktape.record.control import Control

    Control(pathlib.Path(os.environ["RANKTAPE_CONTROL"]), None).page.progress = 1
    [facts] = glob.glob("run.ranktape/parts/*/part.json")
    while not json.load(open(facts))["diagnostics"]:
        time.sleep(0.02)
"""


@pytest.mark.parametrize(
    ("fault", "cause"), [("1 / 0", "ZeroDivisionError"), ("os.kill(os.getpid(), 9)", "died")]
)
def test_a_fault_in_a_look_leaves_a_diagnostic(fault, cause):
    said = run(sys.executable, "-c", SUPERVISOR.format(fault=fault), JOB).stderr

    assert said == ""
    assert cause in message("stall_watch_failed")
