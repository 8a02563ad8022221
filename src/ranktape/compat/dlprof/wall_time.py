"""Splits the wall time into DLProf's seven shares, as a mean over the GPUs."""

from collections import defaultdict

import numpy as np

from ranktape.arrays.grouping import FloatArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.arrays.layers import attribute_time
from ranktape.compat.dlprof.profile import Profile
from ranktape.model.operators.slices import plan_batches
from ranktape.model.steps.phases import MARKED, by_process, phase_query
from ranktape.util.queries import load_query

SHARES = (
    "Tensor Core Kernel",
    "Non-Tensor Core Kernel",
    "Memory",
    "Dataloader",
    "IO",
    "CPU",
    "Other",
)
_HOST = -1


def wall_times(profile: Profile) -> FloatArray:
    """In nanoseconds, for each of SHARES."""
    run, windows = profile.run, profile.windows
    devices = defaultdict(list)
    for owner, device in run.sql("select distinct process_id, coalesce(device, 0) from op_kernels"):
        devices[owner].append(device)
    counted = windows.keys() & (devices or windows)
    workers = [worker for worker in profile.workers if worker.process_id in counted]
    tracks = [
        (worker.process_id, device)
        for worker in workers
        for device in devices[worker.process_id] or [_HOST]
    ]
    times = np.zeros(len(SHARES))
    for batch in plan_batches(run, workers):
        phases = phase_query(batch.condition)
        loading = f"from ({phases}) where phase = {MARKED.index('data')}"
        run.sql(f"create or replace temp table loading as {loading}")
        for time_slice in batch.slices:
            first, last = time_slice.start_ns, time_slice.end_ns
            query = load_query(
                "compat.dlprof", "busy", condition=batch.condition, first=first, last=last
            )
            for owner, rows in by_process(as_arrays(run.sql(query).to_arrow())).items():
                spans = windows[owner].merged()
                spans = Intervals(spans.starts.clip(first, last), spans.ends.clip(first, last))
                for device in devices[owner] or [_HOST]:
                    times[:-1] += _covered(rows, device, spans)
    wall_ns = sum(int((windows[owner].ends - windows[owner].starts).sum()) for owner, _ in tracks)
    times[-1] = wall_ns - times.sum()
    return times / max(len(tracks), 1)


def _covered(rows: dict[str, np.ndarray], device: int, spans: Intervals) -> FloatArray:
    """The time of each share but the last within `spans`, which are merged."""
    every, other = Intervals(rows["start_ns"], rows["end_ns"]), len(SHARES) - 1
    is_own = np.isin(rows["device"], (device, _HOST))
    layers = [(layer, every[is_own & (rows["layer"] == layer)]) for layer in range(other)]
    bounds = np.column_stack((spans.starts, spans.ends)).ravel()
    times: FloatArray = attribute_time(bounds, layers, other, len(SHARES))[::2, :other].sum(axis=0)
    return times
