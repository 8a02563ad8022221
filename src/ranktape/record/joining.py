"""The variables with which a process that the job did not start, a Ray worker, joins its recording.

agent/frameworks/ray/setup_hook.py asks, perhaps from another version, so only add to the messages.
"""

import json
import os
import socket
from pathlib import Path

from ranktape.record.filesystems import spool_root_for
from ranktape.record.recorder import (
    AGENT_FOLDER,
    CUDA_VARIABLE,
    NVTX_VARIABLE,
    installation_variables,
    is_taken,
)
from ranktape.runformat.part import END_FILE
from ranktape.util.errors import RanktapeError

# They are true only of the driver's own processes.
_NOT_PASSED_ON = ("RANKTAPE_SUPERVISOR", "RANKTAPE_PYTHONPATH")


def main(settings: str) -> None:
    given = json.loads(settings)
    answer: dict[str, object] = {}
    try:
        if variables := _variables(given["variables"], given["host"]):
            # The README in that folder says why the path goes through it.
            agent = AGENT_FOLDER / "importlib_bootstrap" / os.pardir / os.pardir
            answer = {"variables": variables, "agent": str(agent)}
    except RanktapeError as error:
        answer = {"problem": str(error).rstrip(".")}
    print(json.dumps(answer))


def _variables(given: dict[str, str], drivers_host: str) -> dict[str, str] | None:
    """None if the recording is over."""
    own = installation_variables()
    variables = {name: value for name, value in given.items() if name not in _NOT_PASSED_ON} | own
    for name in (NVTX_VARIABLE, CUDA_VARIABLE):
        is_wanted = variables.pop(name, None) == given["RANKTAPE_RECORDER"]
        if is_wanted and not is_taken(name, os.environ):
            variables[name] = own["RANKTAPE_RECORDER"]
    variables["RANKTAPE_AGENT"] = str(AGENT_FOLDER)
    variables["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(AGENT_FOLDER), os.environ.get("PYTHONPATH")])
    )

    control, output = given.get("RANKTAPE_CONTROL", ""), given.get("RANKTAPE_OUTPUT")
    part = output and given.get("RANKTAPE_PART") and Path(output, "parts", given["RANKTAPE_PART"])
    if drivers_host == socket.gethostname() and os.access(control, os.W_OK):
        variables["RANKTAPE_JOINED_WHILE"] = control
    elif not output:
        raise RanktapeError("a session that `launch` began reaches only its own node")
    elif part and (part / END_FILE).exists():
        return None
    else:
        variables["RANKTAPE_SPOOL"] = str(spool_root_for(Path(output).resolve()) or "")
        variables["RANKTAPE_JOINED_UNTIL"] = str(part / END_FILE) if part else ""
    if output and not os.access(part or output, os.W_OK):
        is_there = os.path.exists(part or output)
        raise RanktapeError(f"the run's folder is not {'writable' if is_there else 'shared'}")
    return variables
