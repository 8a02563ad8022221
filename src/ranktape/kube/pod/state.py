"""What the sidecar keeps in the pod's volume, so that it can crash and go on."""

import contextlib
import json
import time
from dataclasses import asdict, dataclass
from typing import Any

from ranktape.kube.layout import OWN, RUN
from ranktape.record.plan import CollectionOptions
from ranktape.runformat.files import is_held, write_json
from ranktape.runformat.tape_format import TAPE_SUFFIX

FAILURE = OWN / "failure"  # why nothing is recorded
DELIVERY = OWN / "delivery.json"
TOLD_TO_END = OWN / "ending"  # the sidecar may have only 2 s left
OVER = OWN / "over"  # the job has ended, and no part will change again
COLLECTED = OWN / "collected"  # by a `collect` that saw that
VISITORS = OWN / "visitors"  # a locked file for each `collect` that is connected

_STATE = OWN / "state.json"
_SLOWEST_DEATH_S = 10


@dataclass
class State:
    output: str
    part: str
    options: CollectionOptions
    began_ns: int = 0  # 0 until the sidecar has taken over from the init container

    def save(self) -> None:
        write_json(_STATE, asdict(self))

    @staticmethod
    def load() -> "State":
        saved = json.loads(_STATE.read_bytes())
        return State(**saved | {"options": CollectionOptions.from_json(saved["options"])})


def has_live_tapes() -> bool:
    for tape in RUN.glob(f"parts/*/tapes/*{TAPE_SUFFIX}"):
        with contextlib.suppress(OSError):
            if is_held(tape):
                return True
    return False


def is_all_written() -> bool:
    """A killed process holds its tape until the kernel has freed its memory."""
    with contextlib.suppress(OSError):
        has_waited = time.time() > OVER.stat().st_mtime + _SLOWEST_DEATH_S
        return has_waited or not has_live_tapes()
    return False


def last_delivery() -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(DELIVERY.read_bytes()))
    return {}
