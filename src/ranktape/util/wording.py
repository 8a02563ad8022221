"""Puts numbers, ranks and times into words, for every message and report."""

import itertools
from collections.abc import Collection, Iterable

_MAX_LISTED = 8
_LONGEST_NAME = 200


def as_runs(numbers: Iterable[int]) -> str:
    """[0, 1, 2, 5] as "0-2, 5"."""
    runs = []
    for _, pairs in itertools.groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return listed(runs)


def listed(items: list[str]) -> str:
    return ", ".join(items[:_MAX_LISTED] + (["…"] if len(items) > _MAX_LISTED else []))


def named_ranks(ranks: Collection[int]) -> str:
    """ "rank 2", or "ranks 0-3, 7"."""
    return f"rank{'s' if len(ranks) != 1 else ''} {as_runs(ranks)}"


def named_places(nodes: Collection[str | None], pods: Collection[str | None] = ()) -> str:
    """ "node n1", "nodes n1, n2", or "pod train-2 on n1"."""
    machines = sorted({node for node in nodes if node})
    names = sorted({pod.rpartition("/")[2] for pod in pods if pod})
    if names:
        return f"pod{'s' if len(names) > 1 else ''} {listed(names)} on {listed(machines)}"
    return f"node{'s' if len(machines) > 1 else ''} {listed(machines)}" if machines else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def duration(ns: float) -> str:
    """With two or three digits, in the unit that suits it."""
    if abs(hours := ns / 3600e9) >= 3:  # by then, seconds have five digits
        return f"{hours:,.{1 if abs(hours) < 9.95 else 0}f} h"
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if abs(ns) >= size:
            return f"{ns / size:,.{1 if abs(ns) < 9.95 * size else 0}f} {unit}"
    return f"{ns / 1e3:.0f} µs"


def size(count: float) -> str:
    """Of bytes, with two or three digits."""
    for unit, shift in (("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if abs(count) >= 1 << shift:
            return (
                f"{count / (1 << shift):,.{1 if abs(count) < 9.95 * (1 << shift) else 0}f} {unit}"
            )
    return f"{count:.0f} B"


def agreeing(subjects: Collection[object], one: str, several: str) -> str:
    return one if len(subjects) == 1 else several


def shortened(text: str, longest: int = _LONGEST_NAME) -> str:
    return text if len(text) <= longest else text[:longest] + "…"
