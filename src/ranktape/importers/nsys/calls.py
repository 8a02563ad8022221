"""Calls into CUDA, cuBLAS, cuDNN, MPI and the OS, and the profiler's own overhead."""

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.nsys import codes
from ranktape.importers.nsys.database import Slice
from ranktape.importers.nsys.export import Export, labelled
from ranktape.store.schema import RANGES

_PLAIN_CALLS = {
    "CUBLAS_EVENTS": "cublas",
    "CUDNN_EVENTS": "cudnn",
    "PROFILER_OVERHEAD": "overhead",
    "CUPTI_ACTIVITY_KIND_OVERHEAD": "overhead",
    "OSRT_API": "osrt",
}
_MPI_ARGUMENTS = ("commHandle", "tag", "remoteRank", "rootRank", "size", "recvSize")


def convert_calls(export: Export) -> None:
    _cuda_calls(export)
    for table, kind in _PLAIN_CALLS.items():
        _plain_calls(export, table, kind)
    for source, table in codes.MPI_TABLES.items():
        _mpi_calls(export, table, source)


def _cuda_calls(export: Export) -> None:
    def write(rows: Slice) -> None:
        symbols = export.strings(rows["nameId"])
        names = pc.replace_substring_regex(symbols.dictionary, codes.API_VERSION, "")
        columns = {
            **export.on_thread(rows),
            "kind": "cuda_api",
            "style": "pushpop",
            "name": pa.DictionaryArray.from_arrays(symbols.indices, names),
            "detail": symbols,
            "domain": labelled(pc.sign(rows["eventClass"]).cast("int64"), ("runtime", "driver")),
            "correlation_id": rows["correlationId"],
            "result": rows["returnValue"],
        }
        export.sink.write(RANGES, columns)

    wanted = "start end globalTid nameId eventClass correlationId returnValue"
    export.database.convert("CUPTI_ACTIVITY_KIND_RUNTIME", write, wanted)


def _plain_calls(export: Export, table: str, kind: str) -> None:
    def write(rows: Slice) -> None:
        # The start and the end of tracing are filed among the OS calls.
        is_mark = pc.and_(pc.not_equal(rows["eventClass"], codes.OSRT_CLASS), kind == "osrt")
        columns = {
            **export.on_thread(rows),
            "kind": kind,
            "style": labelled(is_mark.fill_null(False).cast(pa.int8()), ("pushpop", "mark")),
            "name": export.strings(rows["nameId"]),
            "result": rows["returnValue"],
        }
        export.sink.write(RANGES, columns)

    export.database.convert(table, write, "start end globalTid nameId returnValue eventClass")


def _mpi_calls(export: Export, table: str, source: str) -> None:
    def write(rows: Slice) -> None:
        columns = {
            **export.on_thread(rows),
            "kind": "mpi",
            "style": "pushpop",
            "name": export.strings(rows["textId"]),
            "domain": source,
            "payload": rows["arguments"],
        }
        export.sink.write(RANGES, columns)

    wanted = "start end globalTid textId"
    pairs = [f"'{name}', {name}" for name in _MPI_ARGUMENTS if export.database.has(table, name)]
    arguments = f"json_object({', '.join(pairs)})" if pairs else None
    clauses = "where true"
    if source == "start-wait" and export.database.has(table, *wanted.split()):
        # MPI_Waitall has a row for each of its requests.
        calls = f"select min(rowid) from {table} group by globalTid, start, end, textId"
        clauses = f"where rowid in ({calls})"
    export.database.convert(table, write, wanted, texts={"arguments": arguments}, clauses=clauses)
