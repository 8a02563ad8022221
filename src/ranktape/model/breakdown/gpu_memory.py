"""The most memory that each GPU had in use. The levels stream past, since they may be many."""

import numpy as np

from ranktape.arrays.grouping import FloatArray, IntArray, as_arrays, groups_of, numbered
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.util.queries import load_query

LEVELS_PER_BATCH = 250_000


def fill_memory_peaks(run: Run, gpus: list[GpuTime]) -> None:
    """A level holds until the next. The peaks stay NaN where none is known."""
    by_key = {(gpu.process_id, gpu.device): gpu for gpu in gpus}
    if not by_key:
        return
    condition = of_processes({gpu.process_id for gpu in gpus})
    query = load_query("model.breakdown", "gpu_memory", condition=condition)
    latest: dict[tuple[int, int], tuple[IntArray, FloatArray]] = {}
    for batch in run.sql(query).arrow_batches(LEVELS_PER_BATCH):
        rows = as_arrays(batch)
        for own in groups_of(numbered(rows["process_id"], rows["device"])):
            if (key := (int(rows["process_id"][own[0]]), int(rows["device"][own[0]]))) in by_key:
                times, levels = rows["start_ns"][own], rows["bytes"][own]
                if before := latest.get(key):
                    times, levels = np.append(before[0], times), np.append(before[1], levels)
                latest[key] = times[-1:].copy(), levels[-1:].copy()
                # How long the last one holds is not known yet.
                _raise_peaks(by_key[key], times, np.append(levels[:-1], np.nan))
    for key, (times, levels) in latest.items():
        _raise_peaks(by_key[key], times, levels)


def _raise_peaks(gpu: GpuTime, times: IntArray, levels: FloatArray) -> None:
    levels = np.concatenate(([np.nan], levels, [np.nan]))
    for windows in (gpu.whole, gpu.steps):
        firsts, lasts = (times.searchsorted(windows[it], "right") for it in ("start_ns", "end_ns"))
        peaks = np.fmax.reduceat(levels, np.column_stack((firsts, lasts + 1)).ravel())[::2]
        windows["peak_memory_bytes"] = np.fmax(windows["peak_memory_bytes"], peaks)
