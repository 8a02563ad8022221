"""What only the pods of a job together can say: their ranks, their attempts and their ends."""

import contextlib
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from ranktape.diagnostics import Diagnostic
from ranktape.runformat.identity import POD_SOURCE
from ranktape.runformat.part import CONTAINERS_FILE, Part
from ranktape.store.process import Process
from ranktape.util.limits import read_json
from ranktape.util.times import NEVER

Key = TypeVar("Key", bound=Hashable)

_SECOND = 10**9  # Kubernetes keeps times no closer


def number_pods(processes: list[Process]) -> None:
    """A pod's index is its rank only where nothing else gives one. Its groups count on."""
    indexed = [
        process
        for process in processes
        if process.identity.source == POD_SOURCE and process.rank is not None
    ]
    if any(
        process.rank is not None and process.identity.source != POD_SOURCE for process in processes
    ):
        for process in indexed:
            process.identity = replace(process.identity, rank=None, source=None)
        return
    sizes: dict[str, int] = defaultdict(int)
    for process in indexed:
        group = _group_of(process)
        sizes[group] = max(sizes[group], (process.announced.rank or 0) + 1)
    firsts = {group: sum(sizes[other] for other in sizes if other < group) for group in sizes}
    for process in indexed:
        rank = firsts[_group_of(process)] + (process.announced.rank or 0)
        process.identity = replace(process.identity, rank=rank)


def _group_of(process: Process) -> str:
    """A JobSet's job or a Volcano task. Numbers are padded, to sort as names do."""
    group = process.recorded.environment.get("RANKTAPE_POD_GROUP", "")
    return group.zfill(9) if group.isdecimal() else group


@dataclass
class _PodLifetime:
    """One time that a rank ran."""

    rank: int | None
    world_size: int | None
    roots: list[Process]

    @property
    def start_ns(self) -> int:
        return min(process.recorded.start_ns for process in self.roots)

    @property
    def end_ns(self) -> int:
        return max(
            NEVER if process.state == "running" else process.recorded.last_seen_ns
            for process in self.roots
        )


def attempts_by_time(keys: Mapping[Process, Key]) -> dict[Process, int]:
    """Pods restart one by one and count their own restarts, so attempts are matched from the last.

    `keys` tells a rank's lives apart. Both it and the answer have each life's first processes.
    """
    found: dict[tuple[int | None, Key], _PodLifetime] = {}
    for root, key in keys.items():
        life = found.setdefault(
            (root.rank, key), _PodLifetime(root.rank, root.identity.world_size, [])
        )
        life.roots.append(root)
    by_rank: dict[int | None, list[_PodLifetime]] = defaultdict(list)
    for life in sorted(found.values(), key=lambda life: life.start_ns):
        by_rank[life.rank].append(life)
    attempts: list[list[_PodLifetime]] = []
    while lasts := [lives[-1] for lives in by_rank.values() if lives]:
        newest = max(lasts, key=lambda life: life.start_ns)
        # Whoever had ended before a rank came back did not run with it.
        returned = [last.start_ns for last in lasts if len(by_rank[last.rank]) > 1]
        attempts.append([])
        for life in lasts:
            has_met = life.end_ns >= min(returned, default=0)
            if life is newest or (has_met and life.world_size == newest.world_size):
                attempts[-1].append(by_rank[life.rank].pop())
    return {
        root: number
        for number, lives in enumerate(reversed(attempts))
        for life in lives
        for root in life.roots
    }


def add_container_ends(part: Part, processes: list[Process]) -> list[Diagnostic]:
    """`kube collect` stores how each container ended, which is how its first process did."""
    notes = []
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError, OverflowError):
        for end in read_json(part.path / CONTAINERS_FILE):
            code, start_ns, end_ns = (int(end[field]) for field in ("code", "start_ns", "end_ns"))
            if end.get("reason") == "OOMKilled":
                notes.append(Diagnostic("pod_out_of_memory", str(end["pod"])))
            for process in processes:
                facts = process.recorded
                is_within = start_ns - _SECOND <= facts.start_ns <= end_ns + _SECOND
                if not is_within or process.replaced_by_exec or facts.exit_code is not None:
                    continue
                if facts.pid == 1 and process.status is None and not process.was_left:
                    process.status = 128 - code if 128 < code < 192 else code
                    facts.last_seen_ns = max(facts.last_seen_ns, end_ns)
    return notes
