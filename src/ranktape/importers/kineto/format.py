"""The JSON traces of PyTorch's profiler, which its library Kineto writes."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.importers.capture.format import Format
from ranktape.store.capabilities import Capability
from ranktape.util import limits

if TYPE_CHECKING:
    from ranktape.importers.capture.sink import Sink

_TRACE_KEY = re.compile(r'"(traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds)"')
_BARE_EVENTS = re.compile(r'\s*\[\s*\{.*?"ph"\s*:', re.DOTALL)


def _is_trace(head: bytes, _: Path) -> bool:
    text = limits.text_of(head, errors="replace")
    is_object = text.lstrip().startswith("{")
    return bool(_TRACE_KEY.search(text) if is_object else _BARE_EVENTS.match(text))


def _read(path: Path, sink: "Sink") -> None:
    from ranktape.importers.kineto.convert import convert_trace

    convert_trace(path, sink)


TRACE = Format(
    name="pytorch",
    description="PyTorch trace",
    recognises=_is_trace,
    read=_read,
    suffixes=(".trace.json",),
    shared_suffixes=(".json",),
    capabilities={Capability.PYTORCH, Capability.CYCLES, Capability.COMMON_ORIGIN},
)
