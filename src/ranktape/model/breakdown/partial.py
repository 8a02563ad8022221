"""Summarises each file of ranges that is converted while a job runs, to spare its end that."""

from dataclasses import dataclass
from pathlib import Path

from ranktape.arrays.grouping import as_arrays
from ranktape.model.breakdown.host_activity import Activity, read_activity
from ranktape.model.steps.phases import PhaseRanges, compact_ranges, read_phase_ranges
from ranktape.store.layout import Origin, TableFile, fingerprint
from ranktape.store.run import Run
from ranktape.store.schema import PROCESSES, RANGES
from ranktape.store.subsets import PROCESS_SCOPE, Subsets
from ranktape.store.summaries import Summaries
from ranktape.util.scratch import temporary_folder

_SETTINGS = {"threads": "1", "memory_limit": "256MB"}  # the job has the machine


@dataclass(frozen=True)
class PartialSummary:
    """Of one file of one process that uses no GPU, on that process's clock."""

    ranges: int  # how many the file has
    phases: PhaseRanges | None
    activity: dict[int, Activity]  # by thread


def summarise_ranges(part: Path, process_id: int, file: Path) -> None:
    process = {"process_id": process_id, "role": "main", "clock_offset_ns": 0}
    origin = Origin([TableFile(RANGES.name, file)], {PROCESSES.name: [process]}, (RANGES,))
    with Run(origin, temporary_folder(), settings=_SETTINGS) as run:
        [(count,)] = run.sql("select count(*) from ranges")
        phases = read_phase_ranges(lambda query: run.sql(query).to_arrow(), "true").get(process_id)
        calls = run.sql("select start_ns from ranges where kind = 'collective' order by all")
        activity = read_activity(run, "true", {process_id: as_arrays(calls.to_arrow())["start_ns"]})
        by_thread = {tid: own for (_, tid), own in activity.items()}
        summary = PartialSummary(count, phases and compact_ranges(phases), by_thread)
        Summaries(part, PROCESS_SCOPE, run.scratch).save(_name(file), summary)


def partial_summaries(subsets: Subsets, process_id: int) -> dict[TableFile, PartialSummary]:
    files = [file for file in subsets.files[process_id] if file.table == RANGES.name]
    summaries = subsets.summaries(process_id)
    return {
        file: summary
        for file in files
        if len(files) > 1
        for summary in summaries.load(_name(file.path))
    }


def _name(file: Path) -> str:
    return f"ranges-{fingerprint(file)}"
