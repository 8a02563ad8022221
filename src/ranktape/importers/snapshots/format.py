"""How a memory snapshot is recognised. It is the pickle of a dict, whose first key is near."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.importers.capture.format import Format
from ranktape.store.capabilities import Capability

if TYPE_CHECKING:
    from ranktape.importers.capture.sink import Sink

_START = re.compile(rb"\x80[\x02-\x05].{0,32}(segments|device_traces)", re.DOTALL)


def _read(path: Path, sink: "Sink") -> None:
    from ranktape.importers.snapshots.convert import convert_snapshot

    convert_snapshot(path, sink)


SNAPSHOT = Format(
    name="memory_snapshot",
    description="memory snapshot",
    recognises=lambda head, _: bool(_START.match(head)),
    read=_read,
    shared_suffixes=(".pickle", ".pkl"),
    capabilities={Capability.PYTORCH},
)
