"""XPlane files: one serialised `XSpace` for each host, in `plugins/profile/TIME/`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.importers.capture.format import Format
from ranktape.store.capabilities import Capability

if TYPE_CHECKING:
    from ranktape.importers.capture.sink import Sink

_NAMED = re.compile(r"\.(xplane\.pb|xspace(\.pb)?)(\.gz|\.zstd?)?$", re.IGNORECASE)
# The format has no magic number. A file begins with a plane's length, its id and its name.
_FIRST_PLANE = re.compile(
    rb"\n%(number)s(\x08%(number)s)?\x12.(/host:|/device:|Task Environment)"
    % {b"number": rb"[\x80-\xff]{0,9}[\0-\x7f]"},
    re.DOTALL,
)


def _is_xplane(head: bytes, path: Path) -> bool:
    return bool(_FIRST_PLANE.match(head) or (head.startswith(b"\n") and _NAMED.search(path.name)))


def without_derived_traces(files: list[Path]) -> list[Path]:
    """JAX and TensorFlow write an XPlane file's events again beside it, as JSON."""
    derived = {
        path.with_name(name)
        for path in files
        if _NAMED.search(path.name)
        for name in (_NAMED.sub(".trace.json.gz", path.name), "perfetto_trace.json.gz")
    }
    return [path for path in files if path not in derived]


def _read(path: Path, sink: "Sink") -> None:
    from ranktape.importers.xplane.convert import convert_space

    convert_space(path, sink)


XPLANE = Format(
    name="xplane",
    description="XPlane profile",
    recognises=_is_xplane,
    read=_read,
    suffixes=(".xplane.pb", ".xspace.pb", ".xspace"),
    capabilities={Capability.SESSIONS},
)
