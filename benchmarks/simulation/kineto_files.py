"""Writes a job as `torch.profiler` would have, a file for each rank."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .groups import Groups, groups_of
from .job import Job
from .observation import (
    EPOCH_NS,
    GPU_MEMORY_BYTES,
    GPU_MULTIPROCESSORS,
    GPU_NAME,
    Rows,
    first_correlation,
    host_of,
    pid_of,
)
from .spec import Spec
from .trace import Collective, GpuWork, HostRange, What

Json = dict[str, Any]

_BASE_NS = EPOCH_NS - 86_400 * 10**9
_WRAPPERS = ("DistributedDataParallel", "FullyShardedDataParallel")
_ANNOTATIONS = {
    "DataLoader.next": "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__",
    "AdamW.step": "Optimizer.step#AdamW.step",
    "torch.save": "save_checkpoint",
}
# The name among the arguments, and in the annotation.
_COLLECTIVES = {
    "all_reduce": ("allreduce", "all_reduce"),
    "all_gather": ("_allgather_base", "_all_gather_base"),
    "reduce_scatter": ("_reduce_scatter_base", "_reduce_scatter_base"),
    "send": ("send", "send {own}->{peer}"),
    "recv": ("recv", "recv {own}<-{peer}"),
}
_COPIES = {
    "Host-to-Device": "Memcpy HtoD (Pinned -> Device)",
    "Device-to-Host": "Memcpy DtoH (Device -> Pinned)",
}


def write_kineto(job: Job, folder: Path | str) -> Path:
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(job.spec.ranks):
        events = _RankEvents(job.spec, rank)
        trace = _header(job.spec, rank)
        trace["traceEvents"] = [
            *events.on_host(job.host.of_rank(rank)),
            *events.on_gpu(job.gpu.of_rank(rank)),
        ]
        # HTA looks for the rank line by line.
        text = json.dumps(trace).replace('}, {"ph"', '},\n{"ph"')
        (folder / f"rank{rank}.pt.trace.json").write_text(text)
    return folder


def _header(spec: Spec, rank: int) -> Json:
    gpu = {
        "name": GPU_NAME,
        "totalGlobalMem": GPU_MEMORY_BYTES,
        "computeMajor": 9,
        "computeMinor": 0,
        "numSms": GPU_MULTIPROCESSORS,
    }
    job: Json = {"backend": "nccl", "rank": rank, "world_size": spec.ranks}
    header = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": it, **gpu} for it in range(spec.ranks_per_host)],
        "distributedInfo": job,
        "displayTimeUnit": "ms",
        "baseTimeNanoseconds": _BASE_NS,
    }
    # The releases that give no arguments list no groups either, and only recent ones name the host.
    if spec.kineto_arguments != "none":
        subgroups = [it for it in groups_of(spec).values() if it.first_number]
        job["pg_config"] = [
            {
                "pg_name": str(it.number_of(rank)),
                "pg_desc": _description(it),
                "backend_config": "cuda:nccl",
                "pg_size": it.size,
                "ranks": it.members_with(rank),
            }
            for it in (Groups(spec.ranks), *subgroups)
        ]
    if spec.kineto_arguments == "numbered":
        header["host_name"] = host_of(spec, rank)
    return header


def _description(groups: Groups) -> str:
    return "undefined" if groups.first_number else "default_pg"


def _each(rows: Rows[What]) -> Iterator[tuple[What, int, int]]:
    whats = map(rows.whats.__getitem__, rows.index.tolist())
    return zip(whats, rows.start_ns.tolist(), rows.end_ns.tolist(), strict=True)


def _event(category: str, name: str, start_ns: int, end_ns: int, **more: Any) -> Json:
    times = {"ts": (start_ns - _BASE_NS) / 1000, "dur": (end_ns - start_ns) / 1000}
    return {"ph": "X", "cat": category, "name": name, **times, **more}


class _RankEvents:
    def __init__(self, spec: Spec, rank: int) -> None:
        self._spec = spec
        self._rank = rank
        self._pid = pid_of(spec, rank)
        self._has_modules = spec.kineto_modules or spec.layout in ("pipeline", "replicas")
        self._module_numbers: dict[str, int] = {}
        self._class_counts: Counter[str | None] = Counter()
        self._external_ids: dict[int, int] = {}  # by correlation id
        self._arguments: dict[Collective, Json] = {}
        self._transfers = itertools.count(1)

    def on_host(self, rows: Rows[HostRange]) -> Iterator[Json]:
        pid, external_id = self._pid, 0
        yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": "python"}}
        for what, start_ns, end_ns in _each(rows):
            for inset_ns, (category, name, args) in enumerate(self._translated(what)):
                if category in ("cpu_op", "user_annotation"):
                    external_id += 1
                if category != "python_function":
                    args = {"External id": external_id, **args}
                if what.correlation:
                    self._external_ids[what.correlation] = external_id
                times = start_ns + 500 * inset_ns, end_ns - 500 * inset_ns
                yield _event(category, name, *times, pid=pid, tid=pid + what.thread, args=args)

    def on_gpu(self, rows: Rows[GpuWork]) -> Iterator[Json]:
        device = self._rank % self._spec.ranks_per_host
        for work, start_ns, end_ns in _each(rows):
            args: Json = {
                "External id": self._external_ids[work.correlation],
                "device": device,
                "context": 1,
                "stream": work.stream,
                "correlation": first_correlation(self._rank) + work.correlation,
            }
            if work.graph_node:
                args["graph node id"] = work.graph_node
            if work.collective:
                args |= self._arguments[work.collective]
            if work.copied_bytes:
                args["bytes"] = work.copied_bytes
                args["memory bandwidth (GB/s)"] = work.copied_bytes / (end_ns - start_ns)
            kind = (
                ("gpu_memcpy", _COPIES[work.name]) if work.copied_bytes else ("kernel", work.name)
            )
            yield _event(*kind, start_ns, end_ns, pid=device, tid=work.stream, args=args)

    def _translated(self, what: HostRange) -> Iterator[tuple[str, str, Json]]:
        """The events that stand for a range, outermost first. `backward` has none."""
        if what.kind == "op":
            numbers = {
                "Sequence number": what.sequence_nr,
                "Fwd thread id": int(what.detail == "backward"),
            }
            yield "cpu_op", what.name, numbers if what.sequence_nr else {}
        elif what.correlation:
            correlation = first_correlation(self._rank) + what.correlation
            yield "cuda_runtime", what.name, {"correlation": correlation}
        elif what.collective:
            call = what.collective
            self._arguments[call] = self._arguments_of(call)
            yield "cpu_op", "record_param_comms", self._arguments[call]
            own = call.groups.members_with(self._rank).index(self._rank)
            peer = own + (call.peer_offset or 0) // call.groups.stride
            name = _COLLECTIVES[call.name][1].format(own=own, peer=peer)
            yield "user_annotation", f"nccl:{name}", {}
        elif what.kind == "module":
            if self._has_modules:
                yield "python_function", f"nn.Module: {what.detail}_{self._number_of(what)}", {}
            if what.detail in _WRAPPERS:
                yield "user_annotation", f"{what.detail}.forward", {}
        elif what.kind == "gc":
            yield "python_function", "Python GC", {}
        elif what.kind == "step" or what.name in _ANNOTATIONS:
            yield "user_annotation", _ANNOTATIONS.get(what.name, what.name), {}

    def _number_of(self, module: HostRange) -> int:
        """PyTorch numbers the instances of each class."""
        if module.name not in self._module_numbers:
            self._module_numbers[module.name] = self._class_counts[module.detail]
            self._class_counts[module.detail] += 1
        return self._module_numbers[module.name]

    def _arguments_of(self, call: Collective) -> Json:
        if self._spec.kineto_arguments == "none":
            return {}
        groups, share = call.groups, call.bytes // 4
        arguments: Json = {
            "Collective name": _COLLECTIVES[call.name][0],
            "In msg nelems": share * (groups.size if call.name == "reduce_scatter" else 1),
            "Out msg nelems": share * (groups.size if call.name == "all_gather" else 1),
            "Group size": groups.size,
            "dtype": "Float",
            "In split size": "[]",
            "Out split size": "[]",
            "Process Group Name": str(groups.number_of(self._rank)),
            "Process Group Description": _description(groups),
            "Process Group Ranks": str(groups.members_with(self._rank)),
        }
        if call.peer_offset:
            key = "Dst Rank" if call.name == "send" else "Src Rank"
            arguments[key] = self._rank + call.peer_offset
        if self._spec.kineto_arguments == "numbered":
            # A rank counts all its sends and receives together, so the two ends disagree.
            arguments["Seq"] = next(self._transfers) if call.peer_offset else call.seq + 1
        return arguments
