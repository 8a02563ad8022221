"""Opens what the user names as one `Run`."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ranktape.errors import RanktapeError
from ranktape.ingest.part import load_part, unconverted_bytes
from ranktape.progress import Progress
from ranktape.record.part import Part
from ranktape.store import database
from ranktape.store.attempts import assign_attempts
from ranktape.store.folders import find_parts, replaced_names
from ranktape.store.jobs import Job, group_into_jobs, launches_of
from ranktape.store.overview import overview_tables
from ranktape.store.run import Run


class LoadedParts:
    """Parts converted to tables and sorted into jobs, of which one can then be opened."""

    def __init__(self, parts: list[Part], progress: Progress) -> None:
        try:
            self._scratch = TemporaryDirectory(prefix="ranktape-", ignore_cleanup_errors=True)
        except OSError as error:
            raise RanktapeError(f"no temporary folder: {error}. Set TMPDIR to one.") from None
        progress.begin("Converting tapes", sum(map(unconverted_bytes, parts)))
        loaded = [load_part(part, Path(self._scratch.name), progress) for part in parts]
        # Read last: whoever began to remove parts while we loaded has listed them by now.
        replaced = replaced_names(parts)
        self._contents = {
            contents.part: contents
            for contents in loaded
            if contents.part.path.name not in replaced
            and (contents.processes or contents.diagnostics)
        }
        self.jobs = group_into_jobs(
            [
                launch
                for it in self._contents.values()
                for launch in launches_of(it.part, it.processes)
            ]
        )

    def job_of(self, part: Path) -> Job | None:
        return next((j for j in self.jobs if any(it.part.path == part for it in j.launches)), None)

    def open(self, job: Job | None) -> Run:
        """None opens empty tables."""
        job = job or Job()
        assign_attempts(job)
        # A part that left only a diagnostic may be of any job, so each job mentions it.
        parts = {launch.part for launch in job.launches}
        own = [it for it in self._contents.values() if it.part in parts or not it.processes]
        tables = overview_tables(self.jobs, job, [note for it in own for note in it.diagnostics])
        files = [file for contents in own for file in contents.files]
        return Run(database.connect(tables, files, Path(self._scratch.name)), self._scratch)


def open_inputs(
    inputs: Sequence[str | os.PathLike[str]],
    job: int | str | None = None,
    progress: Progress | None = None,
) -> Run:
    if not inputs:
        raise RanktapeError("no input was given. Name a run, such as report1.ranktape.")
    loaded = LoadedParts(find_parts(inputs), progress or Progress())
    return loaded.open(_choose(loaded.jobs, job))


def _choose(jobs: list[Job], wanted: int | str | None) -> Job | None:
    if wanted is None:
        return jobs[-1] if jobs else None
    by_key = {job.identity.job_key: job for job in jobs}
    by_number = {str(number): job for number, job in enumerate(jobs, 1)}
    chosen = by_key.get(wanted) if isinstance(wanted, str) else None
    chosen = chosen or by_number.get(str(wanted))
    if chosen is None:
        raise RanktapeError(
            f"there is no job {wanted}: the input holds {len(jobs)}, numbered from 1. "
            "`ranktape sql 'from jobs' INPUT` lists them."
        )
    return chosen
