"""Writes a job as ranktape's recorder would have left it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.store import schema
from ranktape.store.arrow_types import NAME
from ranktape.store.process import Recorded
from ranktape.util.kernel_names import short_name

from .groups import groups_of
from .job import Job
from .link_metrics import link_metrics
from .metrics import Samples, gpu_metrics
from .observation import (
    GPU_MEMORY_BYTES,
    GPU_MULTIPROCESSORS,
    GPU_NAME,
    Rows,
    first_correlation,
    host_of,
    pid_of,
)
from .stored import rank_process, write_tables
from .trace import AUTOGRAD_THREAD, MAIN_THREAD, What

_NESTED_KINDS = ("op", "module", "collective", "cuda_api")
_THREADS = {MAIN_THREAD: "python", AUTOGRAD_THREAD: "pt_autograd_0"}
_MARGIN_NS = 10**6


def write_run(job: Job, path: Path | str) -> Path:
    """`path` is the `NAME.ranktape` to make."""
    processes = [_process(job, it) for it in range(job.spec.ranks)]
    return write_tables(Path(path), processes, _event_tables(job) | _other_tables(job))


def write_run_by_host(job: Job, path: Path) -> Path:
    """A part for each host, as a cluster leaves it. Only one host's rows are held at a time."""
    others, count = _other_tables(job), job.spec.ranks_per_host
    for first in range(0, job.spec.ranks, count):
        ranks = range(first, min(first + count, job.spec.ranks))
        own = replace(job, host=job.host.of_ranks(ranks), gpu=job.gpu.of_ranks(ranks))
        write_tables(path, [_process(job, it) for it in ranks], _event_tables(own) | others)
    return path


def _event_tables(job: Job) -> dict[schema.Table, pa.Table]:
    is_copy = np.array([it.copied_bytes is not None for it in job.gpu.whats])[job.gpu.index]
    return {
        schema.RANGES: _ranges(job),
        schema.KERNELS: _kernels(job, job.gpu[~is_copy]),
        schema.MEMOPS: _copies(job, job.gpu[is_copy]),
    }


def _other_tables(job: Job) -> dict[schema.Table, pa.Table]:
    metrics = [_metric(it, it.rank % job.spec.ranks_per_host) for it in gpu_metrics(job)]
    metrics += [_metric(it, pa.nulls(len(it.rank), pa.int64())) for it in link_metrics(job)]
    return _small_tables(job) | ({schema.METRICS: pa.concat_tables(metrics)} if metrics else {})


def _process(job: Job, rank: int) -> Recorded:
    spec, rows = job.spec, job.host.of_rank(rank)
    start_ns, end_ns = int(rows.start_ns[0]) - _MARGIN_NS, int(rows.end_ns.max()) + _MARGIN_NS
    process = rank_process(rank, spec.ranks, host_of(spec, rank), start_ns, end_ns)
    process.pid, process.cupti_version = int(pid_of(spec, rank)), 26
    process.environment["LOCAL_RANK"] = str(rank % spec.ranks_per_host)
    if spec.layout != "replicas":
        process.joined_rank, process.joined_world_size = rank, spec.ranks
    if job.lost[rank]:
        process.note("gpu_records_dropped", count=job.lost[rank])
    return process


def _texts(rows: Rows[What], text_of: Callable[[What], str | None]) -> pa.Array:
    return pa.array(map(text_of, rows.whats), pa.string()).dictionary_encode().take(rows.index)


def _numbers(rows: Rows[What], number_of: Callable[[What], int | None]) -> pa.Array:
    return pa.array(map(number_of, rows.whats), pa.int64()).take(rows.index)


def _common(rows: Rows[What]) -> dict[str, Any]:
    correlations = _numbers(rows, lambda it: it.correlation)
    return {
        "process_id": rows.rank + 1,
        "start_ns": rows.start_ns,
        "end_ns": rows.end_ns,
        "correlation_id": pc.add(correlations, first_correlation(rows.rank)),
    }


def _ranges(job: Job) -> pa.Table:
    rows = job.host[np.array([it.kind != "step" for it in job.host.whats])[job.host.index]]
    columns = {
        **_common(rows),
        "tid": pc.add(_numbers(rows, lambda it: it.thread), pid_of(job.spec, rows.rank)),
        "kind": _texts(rows, lambda it: it.kind),
        "name": _texts(rows, lambda it: it.name),
        "style": _texts(rows, lambda it: "pushpop" if it.kind in _NESTED_KINDS else "startend"),
        "depth": _numbers(rows, lambda it: it.depth if it.kind in _NESTED_KINDS else None),
        "range_id": np.arange(len(rows.rank)) - np.searchsorted(rows.rank, rows.rank),
        "domain": _domains(job, rows),
        "detail": _texts(rows, lambda it: it.name if it.kind == "cuda_api" else it.detail),
        "dtypes": _texts(rows, lambda it: it.collective and '["float32"]'),
        "sequence_nr": _numbers(rows, lambda it: it.sequence_nr),
        "autograd_thread": _numbers(rows, lambda it: it.sequence_nr and 1),
        "category_name": _texts(rows, lambda it: it.category),
        "result": _numbers(rows, lambda it: it.correlation and 0),
        "kernel": _texts(rows, lambda it: it.kernel),
        "seq": _numbers(rows, lambda it: it.collective and it.collective.seq),
        "bytes": _numbers(rows, lambda it: it.collective and it.collective.bytes),
        "peer": pc.add(
            _numbers(rows, lambda it: it.collective and it.collective.peer_offset), rows.rank
        ),
    }
    return pa.table(columns)


def _domains(job: Job, rows: Rows[What]) -> pa.Array:
    """A collective's group, or `runtime`."""
    codes = np.array([0 if it.kind == "cuda_api" else -1 for it in rows.whats])[rows.index]
    for groups in groups_of(job.spec).values():
        uses = [bool(it.collective) and it.collective.groups == groups for it in rows.whats]
        chosen = np.array(uses)[rows.index]
        codes[chosen] = 1 + groups.number_of(rows.rank[chosen])
    names = ["runtime", *map(str, range(codes.max()))]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32(), mask=codes < 0), names)


def _on_gpu(job: Job, rows: Rows[What]) -> dict[str, Any]:
    return {
        **_common(rows),
        "device": rows.rank % job.spec.ranks_per_host,
        "context": np.ones_like(rows.rank),
        "stream": _numbers(rows, lambda it: it.stream),
        "graph_node_id": _numbers(rows, lambda it: it.graph_node),
    }


def _kernels(job: Job, rows: Rows[What]) -> pa.Table:
    columns = {
        **_on_gpu(job, rows),
        "name": _texts(rows, lambda it: it.name),
        "short_name": _texts(rows, lambda it: short_name(it.name)),
    }
    return pa.table(columns)


def _copies(job: Job, rows: Rows[What]) -> pa.Table:
    columns = {
        **_on_gpu(job, rows),
        "name": _texts(rows, lambda it: f"[CUDA memcpy {it.name}]"),
        "kind": _texts(rows, lambda _: "memcpy"),
        "direction": _texts(rows, lambda it: it.name),
        "bytes": _numbers(rows, lambda it: it.copied_bytes),
    }
    return pa.table(columns)


def _small_tables(job: Job) -> dict[schema.Table, pa.Table]:
    spec, all_groups = job.spec, groups_of(job.spec).values()
    devices, threads, memberships = [], [], []
    for rank in range(spec.ranks):
        own = {"process_id": rank + 1}
        devices.append(
            {
                **own,
                "device": rank % spec.ranks_per_host,
                "uuid": f"GPU-00000000-0000-0000-0000-{rank:012x}",
                "name": GPU_NAME,
                "memory_bytes": GPU_MEMORY_BYTES,
                "sm_count": GPU_MULTIPROCESSORS,
                "compute_capability": "9.0",
            }
        )
        threads += [
            {**own, "tid": pid_of(spec, rank) + thread, "name": name}
            for thread, name in _THREADS.items()
        ]
        memberships += [
            {
                **own,
                "group_name": str(it.number_of(rank)),
                "size": it.size,
                "ranks": it.members_with(rank),
            }
            for it in all_groups
        ]
    rows = {schema.DEVICES: devices, schema.THREADS: threads, schema.PROCESS_GROUPS: memberships}
    return {table: pa.Table.from_pylist(it, table.arrow) for table, it in rows.items()}


def _metric(samples: Samples, devices: object) -> pa.Table:
    count = len(samples.rank)
    columns = {
        "process_id": samples.rank + 1,
        "name": pa.repeat(samples.name, count).cast(NAME),
        "start_ns": samples.time_ns,
        "end_ns": samples.time_ns,
        "value": samples.value,
        "unit": pa.repeat(samples.unit, count).cast(NAME),
        "device": devices,
    }
    return pa.table(columns)
