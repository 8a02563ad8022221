"""Compares two jobs' steps, and looks for the change by rank, phase, name and collective."""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.diff.changes import MIN_STEPS, Change, Measure, has_new_pauses
from ranktape.analysis.diff.result import Diff, GoodputChange, NameChange, NamedChange, PhaseChange
from ranktape.analysis.diff.sides import EventSide, Side
from ranktape.analysis.diff.summarised_steps import COLLECTIVE, GPU_WORK
from ranktape.analysis.report import Goodput
from ranktape.model.breakdown.time_by_name import Name, NameTime, noun, shown, time_by_name
from ranktape.model.breakdown.tracks import WORK
from ranktape.store.caveats import DAMAGE_CODES
from ranktape.util.wording import counted, duration, named_ranks

_MAX_TRACKS, _MAX_STEPS = 4, 200  # whose events are read, to find the names that changed
_MIN_LISTED = 0.01  # of a step
_MIN_PART = 0.25  # of the step's change, for a phase to account for it
_EXPLAINS = 0.6  # of a phase's change, for a name to account for it
_SUBJECTS = {"transfer": "the collectives' transfers", COLLECTIVE: "the collectives"}


def diff_of(a: Side, b: Side, top: int | None = 10) -> Diff:
    step = Change(a.measure(a.step_ns), b.measure(b.step_ns))
    state = _state(a, b, step)
    if state in ("slower", "faster") and not step.is_clear:
        step = Change(step.before, step.after, is_from_pauses=True)
    least_ns = _MIN_LISTED * step.before.mean_ns
    phases, pairs = _phase_changes(a, b, step.ns)
    names: list[NameChange] = []
    collectives: list[NamedChange] = []
    if isinstance(a, EventSide) and isinstance(b, EventSide):
        names = [
            item
            for item in _name_changes(a, b, pairs)
            if item["is_clear"] and abs(item["change_ms"]) * 1e6 > least_ns
        ]
        names.sort(key=lambda item: -abs(item["change_ms"]))
        collectives = [
            {"name": name, **Change(a.measure(old), b.measure(new)).as_row()}
            for (name, old), new in zip(a.transfers().items(), b.transfers().values(), strict=True)
            if old.any() or new.any()
        ]
    if _are_guessed_apart(a, b):  # their steps are not the same thing
        names = []
    if state == "unknown":
        for row in (*phases, *names, *collectives):
            row["is_clear"] = False
    sentences = _sentences(state, step, phases, names, a, b)
    goodput = []
    if a.history and b.history:
        goodput = list(_goodput_changes(a.history["goodput"], b.history["goodput"]))
    return {
        "state": state,
        "summary": " ".join((*sentences, *_left_out_histories(a, b), *_endings(a, b))),
        "basis": "history" if a.history else "events",
        "before": a.facts(),
        "after": b.facts(),
        "step": {
            **step.as_row(),
            "is_clear": state in ("slower", "faster"),
            "change_share": step.ns / step.before.mean_ns,
        },
        "phases": phases,
        "names": names[:top],
        "collectives": collectives,
        "goodput": goodput,
    }


def _endings(a: Side, b: Side) -> Iterator[str]:
    """Quick steps are little comfort in a job that then hung or died."""
    for letter, side in (("A", a), ("B", b)):
        if ended := side.unfinished:
            numbers = {row["rank"] for row in ended} - {None}
            who = named_ranks(numbers) if numbers else "it"
            yield f"{letter} did not finish: {who} failed or got killed. Its report says why."
        codes = (code for (code,) in side.analysis.run.sql("select distinct code from diagnostics"))
        if not DAMAGE_CODES.isdisjoint(codes):
            yield f"Some of {letter} is damaged, so this may be wrong. Its report says what."


def _left_out_histories(a: Side, b: Side) -> Iterator[str]:
    for letter, side in (("A", a), ("B", b)):
        if side.analysis.history and not side.history:
            yield f"Of {letter}, which was monitored, this uses the last events, not the history."


def _goodput_changes(before: Goodput, after: Goodput) -> Iterator[GoodputChange]:
    old, new = (
        {
            "productive": own["productive_s"],
            **{row["kind"]: row["seconds"] for row in own["badput"]},
        }
        for own in (before, after)
    )
    for kind in old | new:
        yield {
            "kind": kind,
            "before_s": old.get(kind, 0),
            "after_s": new.get(kind, 0),
            "before_share": old.get(kind, 0) / max(before["wall_s"], 1e-9),
            "after_share": new.get(kind, 0) / max(after["wall_s"], 1e-9),
        }


def _are_marked_apart(a: Side, b: Side) -> bool:
    return a.step_facts()["mark"] != b.step_facts()["mark"]


def _are_guessed_apart(a: Side, b: Side) -> bool:
    is_guessed = any(isinstance(side, EventSide) and side.matrix.is_guessed for side in (a, b))
    return is_guessed and _are_marked_apart(a, b)


def _state(a: Side, b: Side, step: Change) -> str:
    old, new = a.step_ns, b.step_ns
    if min(len(old), len(new)) < MIN_STEPS or _are_guessed_apart(a, b):
        return "unknown"
    quicker, slower = (old, new) if step.ns > 0 else (new, old)
    if step.is_clear or has_new_pauses(quicker, slower):
        return "slower" if step.ns > 0 else "faster"
    # Then even a step of twice the length would have passed for no change.
    return "unknown" if step.noise_ns > step.before.mean_ns else "same"


def _phase_changes(
    a: Side, b: Side, step_ns: float
) -> tuple[list[PhaseChange], list[tuple[int, int]]]:
    """Each phase where it changed most, and the pairs of tracks that changed most in all."""
    old, new, sign = a.phases(), b.phases(), np.sign(step_ns) or 1
    # In a job of another size, a rank is compared with the one at the same place in the order.
    partners = np.arange(b.size) * a.size // b.size
    rows: list[PhaseChange] = []
    totals = np.zeros(len(partners))
    for phase in old:
        before, after = old[phase][partners], new[phase]
        changes = sign * (after.mean(axis=1) - before.mean(axis=1))
        if phase in WORK:
            totals += changes
        change, ranks = Change(a.measure_phase(before), b.measure_phase(after)), None
        # One slow rank sets the pace, so its change counts in full, and not its share of a mean.
        changed = np.flatnonzero(changes > changes.max() / 2)
        if phase not in _SUBJECTS and 0 < len(changed) <= len(partners) / 2:
            local = Change(a.measure_phase(before[changed]), b.measure_phase(after[changed]))
            if abs(local.ns) > max(_MIN_PART * abs(step_ns), _MIN_LISTED * a.step_ns.mean()):
                change, ranks = local, b.ranks(changed)
        if before.any() or after.any():
            rows.append({"name": phase, "ranks": ranks, **change.as_row()})
    chosen = np.argsort(-totals)[:_MAX_TRACKS]
    chosen = chosen[totals[chosen] >= min(totals.max() / 2, totals.max())]
    return rows, [(int(partners[track]), int(track)) for track in chosen]


def _name_changes(a: EventSide, b: EventSide, pairs: list[tuple[int, int]]) -> Iterator[NameChange]:
    def costs(side: EventSide, tracks: list[int]) -> tuple[list[dict[Name, NameTime]], int, int]:
        steps = np.arange(min(len(side.matrix.numbers), _MAX_STEPS))
        chosen = dict.fromkeys(tracks, steps)
        by_track = time_by_name(side.analysis.run, side.matrix, chosen, side.period)
        return list(by_track.values()), len(steps), side.period

    def measure(
        name: Name, tracks: list[dict[Name, NameTime]], steps: int, period: int
    ) -> tuple[Measure, float]:
        own = [track.get(name, NameTime()) for track in tracks]
        mean_ns, calls, variance = np.mean(
            [(cost.mean_ns, cost.calls, cost.variance) for cost in own], axis=0
        )
        return Measure(float(mean_ns), float(np.sqrt(variance)), 0, steps, period), float(calls)

    old, new = costs(a, [track for track, _ in pairs]), costs(b, [track for _, track in pairs])
    for name in sorted({name for tracks, *_ in (old, new) for track in tracks for name in track}):
        (before, old_calls), (after, new_calls) = measure(name, *old), measure(name, *new)
        yield {
            "kind": name[0],
            "name": name[1],
            **Change(before, after).as_row(),
            "calls_before": old_calls,
            "calls_after": new_calls,
        }


def _sentences(
    state: str, step: Change, phases: list[PhaseChange], names: list[NameChange], a: Side, b: Side
) -> Iterator[str]:
    old, new = duration(step.before.mean_ns), duration(step.after.mean_ns)
    times = f"took {old} and now takes {new}"
    if _are_guessed_apart(a, b):
        yield "The steps cannot be compared: they are guessed, from different things that repeat."
        yield "Name the range that marks them with --step-range."
        return
    if min(step.before.steps, step.after.steps) < MIN_STEPS:
        yield f"A step {times}. Telling that from noise needs {MIN_STEPS} steps after the first."
    elif state == "unknown":
        noise = duration(step.noise_ns)
        yield f"Cannot tell: a step {times}, but noise would explain {noise}, more than a step."
        yield "Record more steps, or steps that are more alike."
    elif state == "same":
        yield f"No change: a step {times}. Noise would explain {duration(step.noise_ns)}."
    else:
        share = abs(step.ns) / step.before.mean_ns
        yield f"A step is {duration(abs(step.ns))} {state} ({share:.0%}): it {times}."
        if step.is_from_pauses:
            yield "That is a mean: most steps are as they were."
        yield from _place(step, phases, names)
    yield from _cycles(a, b)
    if abs(a.paused_share - b.paused_share) > _MIN_LISTED:
        shares = f"{a.paused_share:.0%} of A and {b.paused_share:.0%} of B"
        yield f"Evaluations and checkpoints, which take {shares}, are left out where steps allow."
    if a.history and b.history:
        shares = f"{a.history['goodput']['share']:.0%} in A and {b.history['goodput']['share']:.0%}"
        yield f"Goodput is {shares} in B."
        for letter, episodes in (("A", a.history["episodes"]), ("B", b.history["episodes"])):
            if episodes:
                lost = duration(1e9 * sum(episode["lost_s"] for episode in episodes))
                yield f"{letter} lost {lost} in {counted(len(episodes), 'episode')}."
    if a.size != b.size:
        yield f"The jobs differ in size: {counted(a.size, 'rank')}, and then {b.size:,}."
    if _are_marked_apart(a, b):
        yield "Their steps are marked in different ways; --step-range names one range for both."


def _cycles(a: Side, b: Side) -> Iterator[str]:
    found = {
        f"{side.period} steps": letter for letter, side in (("A", a), ("B", b)) if side.period > 1
    }
    if found:
        lengths = " and ".join(
            length if a.period == b.period else f"{length} in {letter}"
            for length, letter in found.items()
        )
        yield f"The times repeat every {lengths}. That is no noise, and means are of whole cycles."


def _place(step: Change, phases: list[PhaseChange], names: list[NameChange]) -> Iterator[str]:
    on_gpu = next((row for row in phases if row["name"] == GPU_WORK), None)
    phase = max(
        (row for row in phases if row is not on_gpu), key=lambda row: row["change_ms"] * step.ns
    )
    change_ms = phase["change_ms"]
    if change_ms * 1e6 / step.ns < _MIN_PART:
        yield "No phase accounts for it: the ranks wait for each other differently."
        return
    where = f" on {named_ranks(phase['ranks'])}" if phase["ranks"] else ""
    subject = _SUBJECTS.get(phase["name"], phase["name"])
    amount = ("+" if change_ms > 0 else "") + duration(change_ms * 1e6)
    yield f"The largest change is in {subject}{where}: {amount}."
    if on_gpu and phase["name"] != COLLECTIVE:
        yield "That is the host's time, which includes its waits for the GPU."
    holding = [name for name in names if name["change_ms"] / change_ms > _EXPLAINS]
    # A host's calls only wait for the kernels that changed.
    holding = [row for row in holding if noun(row["kind"]) == "kernel"] or holding
    if holding and phase["name"] != "transfer":
        innermost = min(holding, key=lambda row: max(row["before_ms"], row["after_ms"]))
        yield f"It is in the {shown((innermost['kind'], innermost['name']))}."
