"""Starts the agent in a Ray worker, and then runs the job's own setup hook.

The driver sends this text. It stands alone, since the node may have another ranktape or none.
"""

import contextlib
import importlib.util
import json
import os
import socket
import subprocess
import sys
from typing import Any, Dict, Iterator, List, MutableMapping, Optional

RUN_NAME = "ranktape_setup_hook"
HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
SETTINGS_VARIABLE = "RANKTAPE_RAY"
NAMESPACE = b"ranktape"  # in the cluster's key-value store
TIMEOUT_S = 10  # well within the minute in which Ray wants a worker to start

_SCRIPT = "run_joining.py"


def restore_own_hook(settings: Dict[str, Any], variables: MutableMapping[str, str]) -> None:
    variables.pop(HOOK_VARIABLE, None)
    if settings["own_hook"]:
        variables[HOOK_VARIABLE] = settings["own_hook"]


def _commands(given: Dict[str, str]) -> Iterator[List[str]]:
    """The driver's ranktape, if the node has it at that path; or else that of this Python."""
    beside_copier = os.path.join(os.path.dirname(given["RANKTAPE_COPIER"]), _SCRIPT)
    yield [given["RANKTAPE_PYTHON"], beside_copier]
    spec = importlib.util.find_spec("ranktape")
    for folder in (spec and spec.submodule_search_locations) or ():
        yield [sys.executable, os.path.join(folder, "record", _SCRIPT)]


def _ask_ranktape(settings: Dict[str, Any]) -> Dict[str, Any]:
    """In a child, since the run's folder may not answer. See record/joining.py."""
    command = next(
        (it for it in _commands(settings["variables"]) if all(map(os.path.exists, it))), None
    )
    if command is None:
        return {"problem": "ranktape is not installed, or is too old"}
    child = subprocess.Popen(
        [command[0], "-I", command[1], json.dumps(settings)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    try:
        answer: Dict[str, Any] = json.loads(child.communicate(timeout=TIMEOUT_S)[0])
        return answer
    except subprocess.TimeoutExpired:
        child.kill()
        return {"problem": f"the run's folder did not answer in {TIMEOUT_S} s"}


def _start(settings: Dict[str, Any]) -> Optional[str]:
    """Returns why it did not."""
    if "_ranktape_agent" in sys.modules:  # the node itself was started under ranktape
        is_same = os.environ.get("RANKTAPE_OUTPUT") == settings["variables"].get("RANKTAPE_OUTPUT")
        return None if is_same else "the node records into a run of its own"
    answer = _ask_ranktape(settings)
    if "variables" in answer:
        os.environ.update(answer["variables"])
        # As boot/sitecustomize.py does.
        agent = sys.modules["_ranktape_agent"] = type(sys)("_ranktape_agent")
        agent.__path__ = [answer["agent"]]
        __import__("_ranktape_agent.startup").startup.install()
    return answer.get("problem")


def _tell_driver(job: str, problem: str) -> None:
    """Ray shows a worker's stderr at the driver, and the key lets the report say it again."""
    host = socket.gethostname()
    gcs = sys.modules["ray._private.worker"].global_worker.gcs_client
    if gcs.internal_kv_put(f"{job}:{host}:{problem}".encode(), b"", False, NAMESPACE, TIMEOUT_S):
        sys.stderr.write(f"ranktape: Ray's workers on {host} are not recorded: {problem}.\n")


def _set_up() -> None:
    if SETTINGS_VARIABLE not in os.environ:
        return
    settings = json.loads(os.environ.pop(SETTINGS_VARIABLE))
    restore_own_hook(settings, os.environ)
    # Another job may have been given a copy of this one's runtime_env.
    if os.environ.get("RAY_JOB_ID", settings["job"]) == settings["job"]:
        try:
            problem = _start(settings)
        except Exception as error:
            problem = f"it could not start ({type(error).__name__})"
        if problem:
            with contextlib.suppress(Exception):
                _tell_driver(settings["job"], problem)
    if settings["own_hook"]:
        hooks = sys.modules["ray._private.runtime_env.setup_hook"]
        failure = hooks.load_and_execute_setup_hook(settings["own_hook"])
        if failure is not None:
            raise RuntimeError(failure)


if __name__ == RUN_NAME:
    _set_up()
