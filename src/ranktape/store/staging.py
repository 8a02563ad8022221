"""A folder of Parquet files that appears whole, by one rename, or not at all."""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ranktape.store.cache import is_in_cache, make_private, make_private_folder
from ranktape.store.checksums import write_manifest
from ranktape.store.layout import DRAFT_PREFIX
from ranktape.util.scratch import draft_folder

_GROWING_COLUMNS = (
    *("start_ns", "end_ns", "enqueued_ns", "range_id", "sequence_nr", "seq", "step"),
    *("correlation_id", "gpu_start_ns"),
)
_FILTERED_COLUMNS = ("process_id", "kind", "start_ns", "end_ns")


class StagingDir:
    def __init__(self, folder: Path) -> None:
        self._is_private = is_in_cache(folder)
        if self._is_private:
            make_private_folder(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = draft_folder(folder, DRAFT_PREFIX, 0o700 if self._is_private else 0o777)
        self.path = self._folder.path
        self._files = contextlib.ExitStack()
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._adopted: list[str] = []

    def file(self, name: str) -> Path:
        return self.path / f"{name}.parquet"

    def write(self, name: str, rows: pa.Table) -> None:
        """Each call adds a row group."""
        if name not in self._writers:
            growing = [column for column in rows.column_names if column in _GROWING_COLUMNS]
            file = self._files.enter_context(self.file(name).open("xb"))
            self._writers[name] = self._files.enter_context(
                pq.ParquetWriter(
                    file,
                    rows.schema,
                    compression="zstd",
                    use_dictionary=[
                        column for column in rows.column_names if column not in growing
                    ],
                    column_encoding=dict.fromkeys(growing, "DELTA_BINARY_PACKED"),
                    write_statistics=[c for c in rows.column_names if c in _FILTERED_COLUMNS],
                    write_page_checksum=True,
                    store_schema=False,
                )
            )
        self._writers[name].write_table(rows)

    def adopt(self, name: str, finished: Path) -> None:
        try:
            os.link(finished, self.file(name))
        except OSError:  # another file system, or one without links
            shutil.copyfile(finished, self.file(name))
        self._adopted.append(name)

    def remove(self, name: str) -> None:
        """Of a finished file."""
        self.file(name).unlink()
        if not self._writers.pop(name, None):
            self._adopted.remove(name)

    def finish_files(self) -> dict[str, int]:
        """Makes the files written so far readable, and gives their sizes. Others may follow."""
        self._files.close()
        return {name: self.file(name).stat().st_size for name in (*self._adopted, *self._writers)}

    def publish(self, name: str, manifest: dict[str, Any]) -> bool:
        """False if another reader took that name first."""
        write_manifest(self.path, {**manifest, "sizes": self.finish_files()})
        if self._is_private:
            make_private(self.path)
        for path in (*self.path.iterdir(), self.path):
            _sync(path)
        target = self.path.with_name(name)
        try:
            self.path.rename(target)
        except OSError:
            if target.exists():
                return False
            raise
        _sync(target.parent)
        return True

    def close(self) -> None:
        """Removes the draft, unless it was published."""
        with contextlib.suppress(OSError):
            self._files.close()
        self._folder.cleanup()


def _sync(path: Path) -> None:
    if os.name != "posix":
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError:
        if not path.is_dir():  # some network filesystems cannot sync a folder
            raise
    finally:
        os.close(fd)
