"""Numbers the ranks of captures: from what they say, from their names, or else in order."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ranktape.importers.capture.facts import Capture
from ranktape.runformat.identity import LARGEST_WORLD
from ranktape.store.capabilities import Capability

_NAMED_RANK = re.compile(
    r"(?<![a-z])(?<!local[-_])(?:rank|worker|procid)[-_=]?(\d{1,7})(?!\d)", re.I
)
_NUMBER = re.compile(r"(\d+)")
_COUNTED_BY_NSYS = re.compile(r"report\d+\.")
_LARGEST_BARE_RANK = 1023  # a larger number in a name is more likely a pid or a time


@dataclass(frozen=True)
class RankClaim:
    rank: int
    source: str  # as in `processes.rank_source`


def natural_order(path: Path) -> list[tuple[int, str]]:
    """A key for sorting paths, by which rank10 comes after rank9."""
    pieces = _NUMBER.split(str(path))
    return [(int(piece), "") if index % 2 else (-1, piece) for index, piece in enumerate(pieces)]


def place_workers(captures: Sequence[Capture]) -> dict[int, RankClaim]:
    """Ranks by process id. A capture that holds several is taken for one node of the job."""
    places = {
        worker.process_id: RankClaim(worker.rank, capture.facts.rank_source or "capture")
        for capture in captures
        for worker in capture.facts.workers
        if worker.rank is not None
    }
    open_ones = [
        capture
        for capture in captures
        if not any(p.rank is not None or p.role for p in capture.facts.processes)
    ]
    per_file = max((len(capture.facts.workers) for capture in open_ones), default=1)
    taken = {place.rank // per_file for place in places.values()}
    for capture, place in _place_files(open_ones, taken).items():
        workers = capture.facts.workers
        for index, worker in enumerate(workers):
            source = place.source if per_file == 1 else "order"
            places[worker.process_id] = RankClaim(place.rank * per_file + index, source)
    return places


def _place_files(captures: list[Capture], taken: set[int]) -> dict[Capture, RankClaim]:
    stated = {
        capture: RankClaim(capture.facts.rank, capture.facts.rank_source or "capture")
        for capture in captures
        if capture.facts.rank is not None
    }
    named = {
        capture: RankClaim(rank, "file name")
        for capture in captures
        if (rank := named_rank(capture.path)) is not None
    }
    # A launcher that gives every process RANK=0 says less than names that differ.
    names_say_more = (
        _has_clashes(stated) and len(named) == len(captures) and not _has_clashes(named)
    )
    places = named if names_say_more else named | stated
    has_repeats = any(itertools.starmap(is_same_process, itertools.pairwise(captures)))
    if not places and not has_repeats:
        places = _by_differing_number(captures)
    taken = taken | {place.rank for place in places.values()}
    free = (rank for rank in range(LARGEST_WORLD) if rank not in taken)
    for capture in captures:
        if capture not in places:
            earlier = next((placed for placed in places if is_same_process(placed, capture)), None)
            places[capture] = places[earlier] if earlier else RankClaim(next(free), "order")
    if not taken and _distinct(places) == 1:
        return dict.fromkeys(places, RankClaim(0, "alone"))
    return places


def _distinct(places: dict[Capture, RankClaim]) -> int:
    return len({place.rank for place in places.values()})


def _has_clashes(places: dict[Capture, RankClaim]) -> bool:
    """Whether two files of one format claim one rank."""
    return len({(capture.facts.format, place.rank) for capture, place in places.items()}) < len(
        places
    )


def outside_session(path: Path) -> Path:
    """The absolute path less any `plugins/profile/TIME`, which says nothing of a rank."""
    path = path.absolute()
    is_in_session = path.parts[-4:-2] == ("plugins", "profile")
    return path.parents[3] / path.name if is_in_session else path


def named_rank(path: Path) -> int | None:
    for name in (path.name, outside_session(path).parent.name):
        if (match := _NAMED_RANK.search(name)) and int(match[1]) < LARGEST_WORLD:
            return int(match[1])
    return None


def _by_differing_number(captures: list[Capture]) -> dict[Capture, RankClaim]:
    """Ranks from the last small number that differs in each name, as in out_77_0, out_77_1."""
    numbers = [_NUMBER.findall(str(outside_session(capture.path))) for capture in captures]
    if len(captures) < 2 or any(_COUNTED_BY_NSYS.match(capture.path.name) for capture in captures):
        return {}
    # The number in a host's name, as in node17, is a rank only if they count from 0.
    are_hosts = any(Capability.SESSIONS in capture.facts.capabilities for capture in captures)
    largest = len(captures) - 1 if are_hosts else _LARGEST_BARE_RANK
    if len(set(map(len, numbers))) == 1:
        for field in reversed(list(zip(*numbers, strict=True))):
            ranks = list(map(int, field))
            if len(set(ranks)) == len(ranks) and max(ranks) <= largest:
                return {
                    capture: RankClaim(n, "file name")
                    for capture, n in zip(captures, ranks, strict=True)
                }
    return {}


def is_same_process(one: Capture, other: Capture) -> bool:
    """Two profilers may watch a process at once, and PyTorch's writes a file for each cycle."""
    first, second = sorted((one.facts, other.facts), key=lambda facts: facts.start_ns)
    if first.workers[0].pid != second.workers[0].pid:
        return False
    is_later = (first.workers[0].last_seen_ns or first.start_ns) < second.start_ns
    if first.format != second.format:
        is_elsewhere = first.host and second.host and first.host != second.host
        return not is_later and not is_elsewhere
    return Capability.CYCLES in first.capabilities and first.host == second.host and is_later
