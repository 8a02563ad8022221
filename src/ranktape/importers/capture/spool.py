"""Rows that a reader sets aside until it knows enough to write them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

ROWS_PER_BATCH = 60_000  # each becomes a row group


class Spool:
    """Full batches wait on the disk, so memory does not grow with the capture."""

    def __init__(self, path: Path) -> None:
        self._path, self._files = path, contextlib.ExitStack()
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None
        self._held: list[pa.Table] = []

    def append(self, rows: pa.Table) -> None:
        if sum(map(len, self._held)) >= ROWS_PER_BATCH:
            if not self._writer:
                options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
                file = self._files.enter_context(self._path.open("wb"))
                self._writer = self._files.enter_context(
                    pa.ipc.new_stream(file, rows.schema, options=options)
                )
            self._writer.write_table(self._joined())
            self._held = []
        self._held.append(rows)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """The rows in their order, as often as is asked. None may be appended afterwards."""
        self._files.close()
        if self._writer:
            with self._path.open("rb") as file:
                yield from pa.ipc.open_stream(
                    file, options=pa.ipc.IpcReadOptions(use_threads=False)
                )
        if self._held:
            yield from self._joined().to_batches()

    def _joined(self) -> pa.Table:
        self._held = [pa.concat_tables(self._held).combine_chunks()]
        return self._held[0]

    def close(self) -> None:
        self._held = []
        self._files.close()
