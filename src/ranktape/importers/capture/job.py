"""Makes captures one job: gives their processes ranks and attempts, and puts them on one clock."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ranktape.diagnostics import Diagnostic
from ranktape.importers.capture.additions import (
    Addition,
    find_additions,
    notes_with_additions,
    with_additions,
)
from ranktape.importers.capture.facts import Capture, CapturedProcess
from ranktape.importers.capture.ranks import RankClaim, outside_session, place_workers
from ranktape.jobs.grouping import Launch
from ranktape.runformat.identity import Identity
from ranktape.runformat.part import Part
from ranktape.store.capabilities import Capability
from ranktape.store.layout import TableFile
from ranktape.store.process import Process, Recorded
from ranktape.util.wording import as_runs, listed

_DAY_NS = 86_400 * 10**9
_LEFT_OUT = ("capture_unreadable", "dumps_of_earlier_job", "dumps_superseded")


def without_copies(captures: Sequence[Capture], beside: Sequence[Process]) -> list[Capture]:
    """Leaves out each of our exports whose processes all stand in the other inputs."""
    exports = [capture for capture in captures if capture.facts.is_own_export]
    kept = [capture for capture in captures if capture not in exports]
    seen: set[tuple[int, int | None]] = {
        (process.recorded.pid, process.recorded.start_ns) for process in beside
    }
    seen |= {
        (process.pid, capture.facts.start_ns)
        for capture in kept
        for process in capture.facts.processes
    }
    for export in sorted(exports, key=lambda capture: -len(capture.facts.processes)):
        own = {
            (process.pid, process.source_start_ns)
            for process in export.facts.processes
            if process.role
        }
        if not own <= seen:
            kept.append(export)
            seen |= own
    return [capture for capture in captures if capture in kept]


@dataclass(frozen=True)
class JoinedCaptures:
    launch: Launch | None  # None if they only add to the processes of a run
    captures: Sequence[Capture]
    additions: list[Addition]
    notes: list[Diagnostic]

    def files(self, beside: list[TableFile], scratch: Path) -> list[TableFile]:
        """The captures' tables. `beside` are those of the run that was given too."""
        own = [file for capture in self.captures for file in capture.files]
        return with_additions(own, beside, self.additions, scratch)


def join_captures(captures: Sequence[Capture], beside: Sequence[Process]) -> JoinedCaptures:
    """`beside` are the processes of a run that was given too."""
    places = place_workers(captures)
    offsets, unaligned = _clock_offsets(captures, beside)
    processes: list[Process] = []
    notes: list[Diagnostic] = []
    for capture in sorted(captures, key=lambda capture: capture.facts.start_ns + offsets[capture]):
        processes += _processes_of(capture, places, offsets[capture])
        notes += _notes_of(capture)
    additions = find_additions(captures, processes, beside)
    for addition in additions:
        processes.remove(addition.process)
    notes = notes_with_additions(notes, additions)
    if repeated := _number_attempts(processes, beside, additions):
        notes.append(Diagnostic("rank_repeated", as_runs(repeated), len(repeated)))
    if guessed := {place.rank for place in places.values() if place.source == "order"}:
        notes.append(Diagnostic("ranks_guessed", as_runs(guessed), len(guessed)))
    if unaligned and (beside or len(captures) > 1):
        which = listed([capture.path.name for capture in unaligned])
        notes.append(Diagnostic("clock_unknown", which, len(unaligned)))
    if not processes:
        return JoinedCaptures(None, captures, additions, notes)
    count = sum(capture.cycles for capture in captures)
    others = f" and {count - 1} more" if count > 1 else ""
    launch = Launch(
        part=Part(Path()),
        processes=processes,
        identity=Identity(),
        ranks={},
        command=_title_of(captures[0]) + others,
        launcher=None,
        start_ns=min(process.recorded.start_ns for process in processes),
        end_ns=max(process.recorded.last_seen_ns for process in processes),
    )
    return JoinedCaptures(launch, captures, additions, notes)


def _title_of(capture: Capture) -> str:
    """A host's files have one name in every session, so the session's folder tells them apart."""
    path = capture.path.absolute()
    return path.name if outside_session(path) == path else f"{path.parent.name}/{path.name}"


def _clock_offsets(
    captures: Sequence[Capture], beside: Sequence[Process]
) -> tuple[dict[Capture, int], list[Capture]]:
    """Each capture's offset, and the captures that could only be made to start with the others."""
    starts = [capture.facts.start_ns for capture in captures if capture.facts.is_dated]
    starts += [process.recorded.start_ns for process in beside]
    bases = {capture.facts.base_ns for capture in captures} - {None}
    offsets, unaligned = dict.fromkeys(captures, 0), []
    first_ns = min(starts, default=0)
    for capture in (capture for capture in captures if not capture.facts.is_dated):
        # A cut may have taken the end of a PyTorch trace, which says what its times count from.
        start_ns = capture.facts.start_ns
        fitting = [base for base in bases if base and abs(base + start_ns - first_ns) < _DAY_NS]
        has_common_origin = Capability.COMMON_ORIGIN in capture.facts.capabilities
        if fitting and has_common_origin:
            offsets[capture] = fitting[0]
        elif starts or not has_common_origin:
            offsets[capture] = first_ns - start_ns
            unaligned.append(capture)
    return offsets, unaligned


def _processes_of(
    capture: Capture, places: dict[int, RankClaim], offset_ns: int
) -> Iterator[Process]:
    facts, workers = capture.facts, capture.facts.workers

    def identity_of(process: CapturedProcess) -> Identity:
        if process.role and process.rank is not None:
            return Identity(process.rank, facts.world_size, source=facts.rank_source)
        is_lone_helper = len(workers) == 1 and not process.role
        place = places.get((workers[0] if is_lone_helper else process).process_id)
        if place is None:
            return Identity()
        is_stated = place.source == facts.rank_source and place.rank < (facts.world_size or 0)
        return Identity(place.rank, facts.world_size if is_stated else None, source=place.source)

    mains = {worker.process_id for worker in workers}
    for process in facts.processes:
        recorded = Recorded(
            process_id=process.process_id,
            pid=process.pid,
            start_ns=facts.start_ns + offset_ns,
            last_seen_ns=(process.last_seen_ns or facts.start_ns) + offset_ns,
            host=process.host or facts.host,
            command=process.name,
        )
        yield Process(
            recorded,
            str(capture.path),
            identity=identity_of(process),
            role=process.role or ("main" if process.process_id in mains else "helper"),
            attempt=process.attempt,
            format=facts.format,
            capabilities=frozenset(facts.capabilities),
            clock_offset_ns=offset_ns,
        )


def _notes_of(capture: Capture) -> Iterator[Diagnostic]:
    first = (capture.facts.workers or capture.facts.processes)[0]
    for code, detail, count, process_id in capture.named_notes:
        named = f"in {capture.path}, each {detail}" if code == "events_over_limit" else detail
        is_of_other_files = code in _LEFT_OUT
        yield Diagnostic(
            code, named, count, None if is_of_other_files else process_id or first.process_id
        )


def _number_attempts(
    processes: list[Process], beside: Sequence[Process], additions: list[Addition]
) -> set[int]:
    """A rank's second process is a later attempt. Gives the ranks that have one."""
    next_attempt: Counter[int | None] = Counter()
    for process in beside:
        next_attempt[process.rank] = max(next_attempt[process.rank], process.attempt + 1)
    by_file: dict[str, list[Process]] = {}
    targets = {(added.process.part, added.process.rank): added.target for added in additions}
    for process in processes:
        if (process.part, process.rank) not in targets:
            by_file.setdefault(process.part, []).append(process)
    repeated: set[int] = set()
    for members in by_file.values():
        ranks = {process.rank for process in members if process.rank is not None}
        repeated |= {rank for rank in ranks if next_attempt[rank]}
        first_attempt = max((next_attempt[rank] for rank in ranks), default=0)
        for process in members:
            process.attempt += first_attempt
            next_attempt[process.rank] = max(next_attempt[process.rank], process.attempt + 1)
    for helper in processes:
        if target := targets.get((helper.part, helper.rank)):
            helper.attempt = target.attempt
    return repeated
