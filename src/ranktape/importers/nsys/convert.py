"""Converts an SQLite export of any schema version. Tables and columns are found by name."""

import contextlib
from pathlib import Path

from ranktape.importers.capture.files import Unreadable
from ranktape.importers.capture.sink import Sink
from ranktape.importers.nsys.calls import convert_calls
from ranktape.importers.nsys.database import Database
from ranktape.importers.nsys.devices import convert_devices
from ranktape.importers.nsys.export import Export
from ranktape.importers.nsys.gpu import convert_gpu_work
from ranktape.importers.nsys.nvtx import convert_nvtx
from ranktape.importers.nsys.samples import convert_samples
from ranktape.importers.nsys.session import describe_processes, note_warnings, read_session

_TELLING_TABLES = (
    *("StringIds", "NVTX_EVENTS", "OSRT_API"),
    *("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"),
)


def convert_export(path: Path, sink: Sink, progress_bytes: int) -> None:
    with contextlib.closing(Database(path, sink, progress_bytes)) as database:
        if database.has("StringTable"):
            raise Unreadable("is from nvprof. Convert it with `nsys import`, or record it again")
        if not any(map(database.has, _TELLING_TABLES)):
            raise Unreadable(
                "is an SQLite file with none of nsys's tables. "
                "Make one with `nsys export -t sqlite`, or give the report itself"
            )
        export = Export(database, sink)
        read_session(export)
        thread_names = convert_nvtx(export)
        convert_calls(export)
        convert_gpu_work(export)
        convert_samples(export)
        sink.sum_up()
        convert_devices(export)
        describe_processes(export, thread_names)
        note_warnings(export)
