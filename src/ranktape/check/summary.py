"""gpu-check's result. It is for strangers, so it names no path, host or GPU of this machine."""

import datetime
import os
import re
import socket
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ranktape.check.environment import Environment
from ranktape.check.hardware import Attempt

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
# The system's own files, such as /dev/nvidia0, are the same everywhere.
_FOLDERS = re.compile(r"(?<![\w/.])/(?!dev/nvidia|proc/driver/|sys/)(?:[^\s/'\"]+/)+")


def summarise(
    environment: Environment,
    attempts: Sequence[Attempt],
    names: Sequence[str],
    python: str,
    *,
    quick: bool,
    has_ended: bool,
) -> dict[str, Any]:
    checks = [asdict(each) for each in environment.checks if each.name != "Output"]
    checks += [
        asdict(attempt.check)
        | {
            "seconds": round(attempt.seconds, 1),
            "traceback": attempt.traceback,
            "runs": [folder.name for folder in attempt.folders],
        }
        for attempt in attempts
    ]
    # A folder with a space in its name is not found by its form.
    known = [Path(python).parent, Path(environment.cupti).parent, Path(__file__).parents[2]]
    known += map(Path, (tempfile.gettempdir(), sys.prefix, os.path.expanduser("~")))
    spaced = sorted({str(path) for path in known if " " in str(path)}, key=len, reverse=True)
    for check in checks:
        for key in check.keys() & {"summary", "remedy", "figures", "traceback"}:
            check[key] = _anonymous(check[key], spaced)
    done = {attempt.check.name for attempt in attempts if attempt.has_run}
    not_run = [name for name in names if name not in done]
    return {
        "ranktape": version("ranktape"),
        "date": datetime.date.today().isoformat(),
        "quick": quick,
        "gpus": [{key: row[key] for key in row if key != "uuid"} for row in environment.gpus],
        "passed": has_ended and all(row["status"] != "failed" for row in checks),
        "complete": has_ended and not not_run,
        "not_run": not_run,
        "checks": checks,
    }


def _anonymous(value: Any, folders: Sequence[str]) -> Any:
    if isinstance(value, dict):
        return {key: _anonymous(it, folders) for key, it in value.items()}
    if isinstance(value, list):
        return [_anonymous(it, folders) for it in value]
    if not isinstance(value, str):
        return value
    for folder in folders:
        value = value.replace(folder, "/folder")
    value = _UUID.sub("UUID", _FOLDERS.sub("", value))
    return re.sub(rf"(?<![\w-]){re.escape(socket.gethostname())}(?![\w-])", "HOST", value)
