"""What one part holds once its tapes are tables."""

import contextlib
import difflib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ranktape.diagnostics import Diagnostic
from ranktape.jobs.bystanders import place_bystanders, split_off_bystanders
from ranktape.jobs.pods import add_container_ends
from ranktape.jobs.ranks import ancestors, assign_ranks, ignore_ranks_of_ray_nodes
from ranktape.runformat.part import DROPPED_FILE, GPU_METRICS, Part, PartEnd, PartFacts
from ranktape.store.layout import TableFile
from ranktape.store.process import Process, Recorded
from ranktape.store.range_totals import LANDMARKS, TALLIES
from ranktape.store.segments import Segment

_MAX_NAMES = 20
_UNREADABLE = (OSError, ValueError, TypeError, KeyError)


@dataclass
class PartContents:
    part: Part
    processes: list[Process] = field(default_factory=list)
    files: list[TableFile] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    samplers: list[Process] = field(default_factory=list)  # ranktape's own, and none of the job's

    @property
    def gpu_samplers(self) -> list[Process]:
        return [process for process in self.samplers if process.recorded.samples == "gpu"]


def read_contents(
    part: Part, segments: list[Segment], notes: list[Diagnostic], scratch: Path
) -> PartContents:
    """`segments` come oldest first. Where two hold one tape, a whole or else later one wins.

    What is intact of damaged tables is copied into `scratch`.
    """
    contents = PartContents(part, diagnostics=list(notes))
    held = list(map(_held_by, segments))
    best: dict[int, tuple[bool, int]] = {}
    for index, processes in enumerate(held):
        for process_id, is_whole in processes.items():
            best[process_id] = max(best.get(process_id, (False, 0)), (is_whole, index))
    for index, segment in enumerate(segments):
        superseded = frozenset(
            process_id for process_id in held[index] if best[process_id][1] != index
        )
        if not superseded or len(superseded) < len(held[index]):
            _add_segment(contents, segment, superseded, scratch / f"salvaged-{index}")

    ignore_ranks_of_ray_nodes(contents.processes)
    contents.processes, bystanders = split_off_bystanders(contents.processes, part.facts)
    assign_ranks(contents.processes)
    place_bystanders(bystanders, contents.processes)
    if part.facts is not None and not contents.processes:
        contents.processes.append(_stand_in(part))
    if contents.processes:
        contents.processes += bystanders
    _add_child_ends(contents.processes)
    _add_supervisor_facts(contents)
    contents.diagnostics += add_container_ends(part, contents.processes)
    contents.diagnostics += [Diagnostic("part_damaged", file) for file in part.unreadable]
    return contents


def _held_by(segment: Segment) -> dict[int, bool]:
    """Whether it has all of each process. With no manifest, only its table names them."""
    if segment.sources:
        is_sound = not segment.damaged_tables
        return {source.process_id: source.whole and is_sound for source in segment.sources.values()}
    with contextlib.suppress(*_UNREADABLE):
        return {recorded.process_id: False for recorded in segment.processes()}
    return {}


def _add_segment(
    contents: PartContents, segment: Segment, superseded: frozenset[int], scratch: Path
) -> None:
    try:
        recorded = segment.processes()
    except _UNREADABLE as error:
        contents.diagnostics.append(Diagnostic("part_damaged", f"{segment.path} ({error})"))
        return
    name = contents.part.path.name
    kept = [facts for facts in recorded if facts.process_id not in superseded]
    contents.processes += [Process(facts, name) for facts in kept if facts.samples is None]
    contents.samplers += [
        Process(facts, name, role="sampler") for facts in kept if facts.samples is not None
    ]
    owners = frozenset(facts.process_id for facts in kept)
    for stem in segment.sizes:
        file: Path | None = segment.file(stem)
        if stem in segment.damaged_tables:
            file, note = _salvaged(segment.file(stem), scratch)
            contents.diagnostics.append(note)
        if file:
            table = stem.partition(".")[0]
            contents.files.append(TableFile(table, file, superseded, owners, contents.part.path))


def _salvaged(file: Path, scratch: Path) -> tuple[Path | None, Diagnostic]:
    """Tallies and landmarks are left out whole, so that queries read the ranges."""
    # Imported late: a sound part opens without Arrow.
    from ranktape.store.salvage import salvage
    from ranktape.store.segment_schemas import columns_of
    from ranktape.store.staging import StagingDir

    columns = columns_of(file.stem)
    if columns is not None and not file.name.startswith((TALLIES.name, LANDMARKS.name)):
        with contextlib.suppress(OSError), contextlib.closing(StagingDir(scratch)) as draft:
            kept, stated = salvage(file, columns, draft)
            if kept and draft.publish(file.stem, {}):
                detail = f"{file}, with {kept:,} of its {stated:,} rows"
                return scratch / file.stem / file.name, Diagnostic("table_damaged", detail)
    return None, Diagnostic("part_damaged", str(file))


def _add_child_ends(processes: list[Process]) -> None:
    """A parent knows a child's signal. It may notice late, so its time is only an upper bound."""
    for process in processes:
        if process.replaced_by_exec:
            continue
        facts = process.recorded
        for parent in ancestors(process):
            for end in parent.recorded.child_ends:
                is_own = end.pid == facts.pid and end.noticed_ns >= facts.start_ns
                if is_own and process.status is None:
                    process.status = end.status
                    if facts.exit_code is None:
                        facts.last_seen_ns = max(facts.last_seen_ns, end.noticed_ns)


def _add_supervisor_facts(contents: PartContents) -> None:
    part, facts = contents.part, contents.part.facts
    if facts is None:
        return
    contents.diagnostics += [Diagnostic(*note) for note in facts.diagnostics.items()]
    contents.diagnostics += _gpu_shortfalls(contents, facts)
    with contextlib.suppress(OSError):
        count = (part.path / DROPPED_FILE).stat().st_size
        contents.diagnostics.append(Diagnostic("tapes_dropped", count=count))
    if part.end is None:
        return
    is_server = any((process.task or "").startswith("ps ") for process in contents.processes)
    # A parameter server takes no steps, so a window of them is not its own.
    if part.end.unopened and not (is_server and part.end.awaited_steps):
        contents.diagnostics.append(_unopened(part.end, contents.processes))
    if part.end.job_goes_on:
        for process in contents.processes + contents.samplers:
            process.was_left = process.recorded.exit_code is None
        return
    # The supervisor knows how the job's first process ended, even by a signal or `_exit`.
    for process in contents.processes:
        is_first = process.recorded.pid == facts.pid and not process.replaced_by_exec
        is_first = is_first and not process.recorded.work  # Ray's may have that pid on its node
        if is_first and process.recorded.start_ns <= part.end.end_ns:
            process.status = part.end.status
            process.recorded.last_seen_ns = max(process.recorded.last_seen_ns, part.end.end_ns)


def _unopened(end: PartEnd, processes: list[Process]) -> Diagnostic:
    """Names come nearest first, since the usual cause is a slip in one."""
    cause, wanted = end.unopened, end.awaited_range
    seen = sorted({name for process in processes for name in process.recorded.names_seen})
    if not seen:
        return Diagnostic(
            "window_never_opened",
            cause + ("; no NVTX range was seen" if wanted else ""),
        )
    seen.sort(key=lambda name: -difflib.SequenceMatcher(None, wanted, name).ratio())
    names = ", ".join(f"`{name}`" for name in seen[:_MAX_NAMES])
    more = f" and {len(seen) - _MAX_NAMES} more" if len(seen) > _MAX_NAMES else ""
    return Diagnostic("window_never_opened", f"{cause}; the NVTX ranges seen were {names}{more}")


def _gpu_shortfalls(contents: PartContents, facts: PartFacts) -> Iterator[Diagnostic]:
    """A job may bring a driver of its own, as in a container, so its tapes have the last word."""
    used_cuda = any(p.recorded.cupti_version is not None for p in contents.processes)
    lacking = [name for name in facts.gpu_sources if name == GPU_METRICS or not used_cuda]
    if lacking and not facts.has_gpu_driver:
        yield Diagnostic("gpu_driver_missing", f"the trace lacks {', '.join(lacking)}")
    elif set(lacking) - {GPU_METRICS} and contents.part.end is not None:
        yield Diagnostic("cuda_not_started")
    has_ended = contents.part.end is not None and not contents.part.end.job_goes_on
    if has_ended and any(
        process.state not in ("finished", "detached") for process in contents.gpu_samplers
    ):
        yield Diagnostic("gpu_metrics_failed", "the driver's library crashed or stopped answering")


def _stand_in(part: Part) -> Process:
    """A process for a job that recorded nothing, so that its rank and its end are still known."""
    facts = part.facts
    assert facts is not None
    recorded = Recorded(
        process_id=zlib.crc32(part.path.name.encode(errors="replace")) << 21 | facts.pid << 1,
        pid=facts.pid,
        start_ns=facts.start_ns,
        last_seen_ns=facts.start_ns,
        host=facts.host,
        command=facts.command,
        alive=part.end is None and part.supervisor_is_alive,
    )
    return Process(recorded, part.path.name, identity=facts.identity, is_root=True, has_tape=False)
