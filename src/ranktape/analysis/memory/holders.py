"""Who holds a process's tensors: at their peak, at the end, and as they grow from step to step."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, TypeVar

import numpy as np

from ranktape.analysis.report import (
    DeviceHolders,
    GrowingHolder,
    HolderPart,
    HolderRow,
    HoldersAt,
)
from ranktape.analysis.stored import stored_rows
from ranktape.arrays.grouping import IntArray
from ranktape.model.memory.lifetimes import Lifetimes, Owner, read_lifetimes
from ranktape.store.run import Run
from ranktape.store.schema.tensors import HOLDERS
from ranktape.util.frames import without_folders

_MAX_PARTS = 10  # of a holder
_WARM_UP_STEPS = 2  # optimizers make their state in the first, and DDP its buckets in the second
_MIN_STEPS, _MAX_STEPS = 4, 200  # that are compared
_MIN_GROWTH_BYTES = 1 << 20  # over all those steps; a list of losses stays below it
_CURVE_BINS = 300
_MIN_START_SHARE = 0.002  # of the peak; the curve leaves out the imports, which hold less
_LINES_IN_CURVE, _MIN_CURVE_SHARE = 3, 0.02  # a thinner band would not be seen

# A GPU whose count failed the self-test has events that mean nothing.
_DEVICES = """
select distinct process_id, device, p.rank, p.pid, 'hooked' in capabilities, role = 'main'
from tensors join processes as p using (process_id)
where p.attempt = {attempt} and (device is null or not exists (
    from diagnostics as d where code = 'memory_miscounted' and d.process_id = p.process_id
))
order by p.rank, p.pid, device
"""

Key = TypeVar("Key", bound=Hashable)


class Band(TypedDict):
    holder: str
    where: str | None  # for a line that is drawn apart from the rest of its holder
    bytes: list[int]


class HolderCurve(TypedDict):
    """For the page alone."""

    times_ns: list[int]
    bands: list[Band]


@dataclass(frozen=True)
class _Device:
    process_id: int
    device: int | None
    rank: int | None
    pid: int | None
    is_hooked: bool
    is_main: bool


class Holders:
    """Empty unless the job ran with `--memory true`, or a capture has its allocator's events."""

    def __init__(self, run: Run, attempt: int) -> None:
        self._run, self._attempt = run, attempt

    def of_process(self, process_id: int) -> list[DeviceHolders]:
        """A row for each of its devices."""
        answers = (self._answer(own) for own in self._devices if own.process_id == process_id)
        return [answer[0] for answer in answers if answer]

    @cached_property
    def rows(self) -> list[DeviceHolders]:
        return [row for row, _ in self.with_curves]

    @cached_property
    def with_curves(self) -> list[tuple[DeviceHolders, HolderCurve]]:
        """Of the main processes. A loader's worker would count what it shares with its parent."""
        answers = (self._answer(device) for device in self._devices if device.is_main)
        return [answer for answer in answers if answer]

    @cached_property
    def _devices(self) -> list[_Device]:
        rows = stored_rows(self._run, _DEVICES.format(attempt=int(self._attempt)))
        return [_Device(*row) for row in rows]

    def _answer(self, device: _Device) -> tuple[DeviceHolders, HolderCurve] | None:
        key = (device.process_id, device.device)
        answer = self._run.stored("holders", key, lambda: _work_out(self._run, device))
        return (answer[0], answer[1]) if answer else None


def _work_out(run: Run, device: _Device) -> tuple[DeviceHolders, HolderCurve] | None:
    lives = read_lifetimes(run, device.process_id, device.device, not device.is_hooked)
    if lives is None or not lives.totals.max():
        return None
    steps = run.sql(
        "select step, start_ns, end_ns from step_bounds where process_id = ? order by end_ns",
        [device.process_id],
    ).fetchall()

    def holders_at(moment: int) -> HoldersAt:
        time_ns = int(lives.times_ns[moment])
        step = next((number for number, start, end in steps if start <= time_ns <= end), None)
        return {
            "bytes": int(lives.totals[moment]),
            "time_s": time_ns / 1e9,
            "step": step,
            "holders": _holders(lives, moment),
        }

    step_ends = lives.times_ns.searchsorted([end for *_, end in steps], "right") - 1
    growing, growing_line = _growth(
        lives, step_ends[step_ends >= 0] if steps else lives.forward_starts
    )
    row: DeviceHolders = {
        "rank": device.rank,
        "pid": device.pid,
        "device": device.device,
        "is_whole": lives.is_whole,
        "has_gaps": lives.has_gaps,
        "peak": holders_at(int(lives.totals.argmax())),
        "end": holders_at(len(lives.totals) - 1),
        "out_of_memory": holders_at(lives.refusal[0]) if lives.refusal else None,
        "refused_bytes": lives.refusal[1] if lives.refusal else None,
        "growth": growing,
    }
    return row, _curve(lives, growing_line)


def _grouped(owners: Sequence[Owner], key_of: Callable[[Owner], Key]) -> tuple[list[Key], IntArray]:
    """The distinct keys, and each owner's place among them."""
    places: dict[Key, int] = {}
    groups = [places.setdefault(key_of(owner), len(places)) for owner in owners]
    return list(places), np.array(groups)


def _sizes_at(lives: Lifetimes, moment: int) -> list[tuple[Owner, int]]:
    sizes = lives.levels_at(np.array([moment]), np.arange(len(lives.owners)))[:, 0]
    return [(lives.owners[index], int(sizes[index])) for index in np.flatnonzero(sizes)]


def _holders(lives: Lifetimes, moment: int) -> list[HolderRow]:
    parts: dict[str, Counter[Owner]] = {}
    for owner, size in _sizes_at(lives, moment):
        parts.setdefault(owner.holder, Counter())[owner] += size
    rows: list[HolderRow] = [
        {"holder": holder, "bytes": sizes.total(), "parts": _largest_parts(sizes)}
        for holder, sizes in parts.items()
    ]
    return sorted(rows, key=lambda row: (-row["bytes"], row["holder"]))


def _largest_parts(sizes: Counter[Owner]) -> list[HolderPart]:
    """By module, with the line that has most of it. What is in no module goes by line."""
    parts: dict[tuple[str | None, str | None], HolderPart] = {}
    for owner, size in sorted(sizes.items(), key=lambda item: (-item[1], str(item[0]))):
        if owner.module or owner.line:
            new: HolderPart = {"module": owner.module, "where": _where(owner.line), "bytes": 0}
            part = parts.setdefault((owner.module, None if owner.module else owner.line), new)
            part["bytes"] += size
    return sorted(parts.values(), key=lambda part: -part["bytes"])[:_MAX_PARTS]


def _where(line: str | None) -> str | None:
    return without_folders(line) if line else None


def _growth(lives: Lifetimes, step_ends: IntArray) -> tuple[GrowingHolder | None, str | None]:
    """The line whose tensors grow most, in every third of the steps. It comes with its folders."""
    step_ends = step_ends[_WARM_UP_STEPS:]
    if len(step_ends) < _MIN_STEPS:
        return None, None
    chosen = np.linspace(0, len(step_ends) - 1, min(len(step_ends), _MAX_STEPS)).round()
    moments = step_ends[chosen.astype(np.int64)]
    # Under `monitor` a line's module is known only in some steps, so it is no part of the key.
    keys, groups = _grouped(lives.owners, lambda owner: owner.line or owner.holder)
    levels = lives.levels_at(moments, groups)
    thirds = levels[:, np.linspace(0, len(moments) - 1, 4).round().astype(np.int64)]
    gains = np.where((np.diff(thirds) > 0).all(axis=1), levels[:, -1] - levels[:, 0], 0)
    if gains.max() < _MIN_GROWTH_BYTES:
        return None, None
    key = keys[gains.argmax()]
    held = [
        pair for pair in _sizes_at(lives, moments[-1]) if key == (pair[0].line or pair[0].holder)
    ]
    owner = max(held, key=lambda pair: pair[1])[0]
    growing: GrowingHolder = {
        "holder": owner.holder,
        "module": owner.module,
        "where": _where(owner.line),
        "bytes_per_step": float(gains.max() / (len(step_ends) - 1)),
        "bytes": int(levels[gains.argmax(), -1]),
        "steps": len(step_ends) - 1,
    }
    return growing, owner.line


def _curve(lives: Lifetimes, growing_line: str | None) -> HolderCurve:
    """Each bin of time is shown at its fullest. Before a pause, so is what stays through it."""
    first = int((lives.totals >= _MIN_START_SHARE * lives.totals.max()).argmax())
    times, totals = lives.times_ns[first:], lives.totals[first:]
    bins = ((times - times[0]) / (times[-1] - times[0] + 1) * _CURVE_BINS).astype(np.int64)
    starts = np.flatnonzero(np.diff(bins, prepend=-1))
    ends = np.append(starts[1:], len(bins))
    fullest = [start + totals[start:end].argmax() for start, end in zip(starts, ends, strict=True)]
    before_pauses = np.flatnonzero(np.diff(bins, append=_CURVE_BINS + 1) > 1)
    moments = np.union1d(fullest, before_pauses)

    by_line: Counter[str | None] = Counter()
    for owner, size in _sizes_at(lives, first + int(totals.argmax())):
        by_line[owner.line] += size if owner.holder == "other" else 0
    least = _MIN_CURVE_SHARE * totals.max()
    lines = {line for line, size in by_line.most_common(_LINES_IN_CURVE) if size >= least}

    def band_of(owner: Owner) -> tuple[str, str | None]:
        is_apart = owner.line == growing_line or (owner.holder == "other" and owner.line in lines)
        return owner.holder, owner.line if is_apart else None

    keys, groups = _grouped(lives.owners, band_of)
    bands = sorted(
        zip(keys, lives.levels_at(first + moments, groups), strict=True),
        key=lambda band: (HOLDERS.index(band[0][0]), band[0][1] or ""),
    )
    return {
        "times_ns": times[moments].tolist(),
        "bands": [
            {"holder": holder, "where": _where(line), "bytes": levels.tolist()}
            for (holder, line), levels in bands
            if levels.any()
        ],
    }
