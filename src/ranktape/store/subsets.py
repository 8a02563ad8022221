"""A few processes' events, as something that can be sent to a worker and opened there."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from ranktape.parallel import OutOfReach
from ranktape.store import database
from ranktape.store.layout import Origin, TableFile, is_intact
from ranktape.store.range_totals import LANDMARKS, tallied_files
from ranktape.store.run import Run
from ranktape.store.schema import PROCESSES, RANGES
from ranktape.transfer.storage import Storage, StorageError
from ranktape.util.scratch import temporary_folder

_SETTINGS = {"memory_limit": "400MB"}


@dataclass(frozen=True)
class ProcessSubset:
    processes: database.Rows  # with their clocks fitted
    sizes: dict[TableFile, int]
    urls: Mapping[Path, str] = field(default_factory=dict)  # of the files that are copies

    @contextlib.contextmanager
    def opened(self, threads: int) -> Iterator[Run]:
        """It has `processes`, and the tables that can be narrowed."""
        scratch = temporary_folder()
        with scratch as folder:
            files = [
                self._in_reach(file, folder / f"{at}.parquet") for at, file in enumerate(self.sizes)
            ]
            connection = database.connect_events(
                self.processes, files, folder, threads=str(threads), **_SETTINGS
            )
            with Run(connection, scratch, Origin(files)) as run:
                yield run

    def _in_reach(self, file: TableFile, copy: Path) -> TableFile:
        if is_intact(file.path, self.sizes[file]):
            return file
        if url := self.urls.get(file.path):
            with contextlib.suppress(StorageError):
                Storage(url).download(copy)
                if is_intact(copy, self.sizes[file]):
                    return replace(file, path=copy)
        raise OutOfReach(f"a worker cannot read {file.path}")


class Subsets:
    def __init__(self, run: Run, only_landmarks: bool = False) -> None:
        """`only_landmarks` stand in for the ranges, where those have them."""
        self._run = run
        self._processes = {row["process_id"]: row for row in run.sql("from processes").to_pylist()}
        self._files: dict[int, list[TableFile]] = defaultdict(list)
        files = run.origin.files
        if only_landmarks:
            derived, files = tallied_files(files)
            files += [
                replace(file, table=RANGES.name) for file in derived if file.table == LANDMARKS.name
            ]
        for file in files:
            if any(file.table == table.name for table in database.NARROWED_TABLES):
                for owner in self._processes if file.owners is None else file.owners:
                    self._files[owner].append(file)

    def share(self, process_ids: Collection[int]) -> ProcessSubset:
        names = [column.name for column in PROCESSES.stored]
        rows = [
            {name: self._processes[process_id][name] for name in names}
            for process_id in process_ids
        ]
        files = dict.fromkeys(
            file for process_id in process_ids for file in self._files[process_id]
        )
        sizes = {
            replace(file, path=file.path.absolute()): file.path.stat().st_size for file in files
        }
        urls = {file.path: url for file in sizes if (url := self._run.origin.url_of(file.path))}
        return ProcessSubset(rows, sizes, urls)
