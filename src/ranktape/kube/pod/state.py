"""What the sidecar keeps in the pod's volume, so that it can crash and go on."""

import contextlib
import json
from dataclasses import asdict, dataclass
from typing import Any

from ranktape.kube.layout import OWN
from ranktape.record.plan import CollectionOptions
from ranktape.runformat.files import write_json

FAILURE = OWN / "failure"  # why nothing is recorded
DELIVERY = OWN / "delivery.json"
OVER = OWN / "over"  # the job has ended, and no part will change again
COLLECTED = OWN / "collected"  # by a `collect` that saw that
VISITORS = OWN / "visitors"  # a locked file for each `collect` that is connected

_STATE = OWN / "state.json"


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


def last_delivery() -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return dict(json.loads(DELIVERY.read_bytes()))
    return {}
