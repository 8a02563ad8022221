"""What each module, operator and kernel takes in a step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ranktape.arrays.grouping import IntArray
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.store.pushdown import narrowed
from ranktape.store.run import Run
from ranktape.util.queries import load_query

Name = tuple[str, str]  # a kind, and the name itself

_NOUNS = {
    "op": "operator",
    "nvtx": "range",
    "annotation": "range",
    "cuda_api": "call",
    "osrt": "call",
    "python": "function",
}
_WRAPPER = "autograd::engine::evaluate_function: "
_LONGEST = 100


@dataclass(frozen=True)
class NameTime:
    """What one name takes in a mean step."""

    mean_ns: float = 0
    calls: float = 0
    variance: float = 0


def time_by_name(
    run: Run, matrix: StepMatrix, steps: Mapping[int, IntArray], period: int = 1
) -> dict[int, dict[Name, NameTime]]:
    """`steps` has the matrix's columns to look at, for each of a few of its tracks.

    In a cycle of `period` steps each place weighs the same, and the variance is within the places.
    """
    windows, seen = [], set()
    for index, own in steps.items():
        track, places = matrix.tracks[index], matrix.places[index, own]
        in_cycle = matrix.numbers[own] % period
        for device, spans in ((-1, track.marked.spans), (track.device, track.steps)):
            if device is not None and (track.process_id, device) not in seen:
                seen.add((track.process_id, device))
                alike = {"track": index, "process_id": track.process_id, "device": device}
                alike["tid"] = track.marked.tid or 0
                columns = {name: [value] * len(own) for name, value in alike.items()}
                times = {"start_ns": spans.starts[places], "end_ns": spans.ends[places]}
                windows.append(pa.table({**columns, "step": own, "place": in_cycle, **times}))
    every = pa.concat_tables(windows)
    owners = [matrix.tracks[step].process_id for step in steps]
    starts, ends = every["start_ns"].to_numpy(), every["end_ns"].to_numpy()
    costs: dict[int, dict[Name, NameTime]] = {index: {} for index in steps}
    if not len(starts):
        return costs
    first_ns, last_ns = starts.min(), ends.max()
    query = load_query("model.breakdown", "time_by_name", condition=_near(starts, ends))

    def read() -> list[tuple[Any, ...]]:
        run.add_table("step_windows", every)
        try:
            return run.sql(narrowed(run, query, owners, first_ns, last_ns + 1)).fetchall()
        finally:
            run.sql("drop view step_windows")

    for track, kind, name, *cost in run.stored("time_by_name", every.to_pydict(), read):
        if name != matrix.tracks[track].marked.mark or kind == "kernel":
            costs[track][kind, name] = NameTime(*cost)
    return costs


def _near(starts: IntArray, ends: IntArray) -> str:
    """A coarse filter, since the query sorts all that passes it and the job may be far longer."""
    shift = int((ends - starts).mean()).bit_length()
    spans = zip((starts >> shift).tolist(), (ends >> shift).tolist(), strict=True)
    bins = ", ".join(
        map(str, {number for first, last in spans for number in range(first, last + 1)})
    )
    return f"start_ns >> {shift} in ({bins})"


def noun(kind: str) -> str:
    return _NOUNS.get(kind, kind if kind in ("module", "kernel", "copy") else "range")


def readable(name: Name) -> str:
    kind, text = name
    text = text.removeprefix("void ").removeprefix(_WRAPPER)
    if kind == "kernel" and len(text) > _LONGEST:
        text = text.replace("at::native::", "").replace("(anonymous namespace)::", "")
    return text[:_LONGEST] + ("…" if len(text) > _LONGEST else "")


def shown(name: Name) -> str:
    return f"{noun(name[0])} `{readable(name)}`"
