"""What a trace says about its processes, its clock, its rank and its GPUs."""

import re
import zlib
from typing import Any

import pyarrow as pa

from ranktape.importers.capture.facts import CapturedProcess, whole_number
from ranktape.importers.capture.sink import SINCE_1970_NS, Sink
from ranktape.importers.kineto.stream import EventStream
from ranktape.runformat.identity import LARGEST_WORLD
from ranktape.store import schema
from ranktape.util.queries import load_query

_HOUR_NS = 3600 * 10**9
_HOSTS = """
    select pid from staged
    where kind in ('op', 'annotation', 'python', 'cuda_api', 'other') and pid is not null
    group by pid
    having bool_or(kind <> 'other') or (select bool_and(kind <> 'op') from staged)
    order by count(*) desc, pid
"""
_TIMES = """
    select min(ts) filter (ts > 0), min(ts), count(*) filter (ts <= 0), count(*) - count(ts)
    from staged where kind not in ('metadata', 'unsupported')
"""
_THREADS = """
    select process_id, tid, max(name) from (
        select process_id, tid, trim(payload ->> 'name') as name
        from placed where kind = 'metadata' and placed.name = 'thread_name'
        union all
        select distinct process_id, tid, thread
        from placed where not on_gpu and try_cast(thread as bigint) is null
    )
    semi join (select distinct process_id, tid from ranges) using (process_id, tid)
    group by all
"""


def _number(value: Any, below: int = LARGEST_WORLD) -> int | None:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        value = int(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return whole_number(value, below)


def _text(value: Any) -> str | None:
    return (
        value.encode(errors="backslashreplace").decode()[:200] if isinstance(value, str) else None
    )


def place_events(stream: EventStream, sink: Sink) -> dict[str, CapturedProcess]:
    """Makes the view `placed`. Returns the processes by the trace's pid, the busiest first."""
    facts, sql = sink.facts, sink.sql
    pids = [pid for (pid,) in sql.execute(_HOSTS).fetchall()] or ["0"]
    hosts = {
        pid: sink.process(zlib.crc32(pid.encode()), _number(pid, 1 << 32) or 0) for pid in pids
    }
    sql.from_arrow(
        pa.table(
            {
                "host_pid": pids,
                "process_id": [process.process_id for process in hosts.values()],
                "is_main": [pid == pids[0] for pid in pids],
            }
        )
    ).create("hosts")

    [(first_positive, first, not_positive, untimed)] = sql.execute(_TIMES).fetchall()
    sink.note("events_unreadable", count=untimed)
    [(unsupported,)] = sql.execute(
        "select count(*) from staged where kind = 'unsupported'"
    ).fetchall()
    sink.note("events_unsupported", "events of phases that PyTorch does not write", unsupported)
    # Where all else happens hours later, a time of zero is one that the GPU failed to give.
    has_doubtful = bool(not_positive) and (first_positive or 0) > _HOUR_NS
    if has_doubtful:
        sink.note("time_missing", count=not_positive)
    first = (first_positive if has_doubtful else first) or 0

    if first < SINCE_1970_NS:
        facts.base_ns = _number(stream.setting("baseTimeNanoseconds"), 1 << 62)
    facts.start_ns = first + (facts.base_ns or 0)
    facts.is_dated = facts.start_ns >= SINCE_1970_NS
    sql.execute(
        load_query(
            "importers.kineto",
            "placed",
            main=hosts[pids[0]].process_id,
            base=f"{facts.base_ns or 0}::bigint",
            first=first,
            latest_impossible=0 if has_doubtful else first - 1,
            needs_launches=has_doubtful or len(hosts) > 1,
        )
    )
    return hosts


def describe_processes(stream: EventStream, sink: Sink, hosts: dict[str, CapturedProcess]) -> None:
    facts, sql = sink.facts, sink.sql
    job = stream.setting("distributedInfo")
    if isinstance(job, str):
        job = dict(reversed(re.findall(r'"(rank|world_size)"\s*:\s*(\d+)\s*[,}]', job)))
    job = job if isinstance(job, dict) else {}
    facts.rank, facts.world_size = _number(job.get("rank")), _number(job.get("world_size"))
    facts.rank_source = "torch.distributed"
    facts.host = _text(stream.setting("host_name"))
    for pid, name in sql.execute(
        """select pid, max(payload ->> 'name') from staged
           where kind = 'metadata' and name = 'process_name' group by pid"""
    ).fetchall():
        if pid in hosts:
            hosts[pid].name = name
    threads = sql.execute(_THREADS).fetchall()
    sink.write(
        schema.THREADS, [{"process_id": it, "tid": tid, "name": name} for it, tid, name in threads]
    )

    gpus = {_number(gpu.get("id")): gpu for gpu in _objects(stream.setting("deviceProperties"))}
    used = "select process_id, device from kernels union select process_id, device from memops"
    sink.write(
        schema.DEVICES,
        [
            {"process_id": process_id, "device": device, **_described(gpus.get(device, {}))}
            for process_id, device in sql.execute(used).fetchall()
        ],
    )
    sink.write(
        schema.PROCESS_GROUPS,
        [
            {
                "process_id": next(iter(hosts.values())).process_id,
                "group_name": _text(group.get("pg_name")),
                "size": _number(group.get("pg_size")),
                "ranks": list(map(_number, ranks)) if isinstance(ranks, list) else None,
            }
            for group in _objects(job.get("pg_config"))
            for ranks in [group.get("ranks")]
        ],
    )


def _objects(value: Any) -> list[dict[str, Any]]:
    return [it for it in value if isinstance(it, dict)] if isinstance(value, list) else []


def _described(gpu: dict[str, Any]) -> dict[str, Any]:
    major, minor = _number(gpu.get("computeMajor")), _number(gpu.get("computeMinor"))
    return {
        "name": _text(gpu.get("name")),
        "memory_bytes": _number(gpu.get("totalGlobalMem"), 1 << 62),
        "sm_count": _number(gpu.get("numSms")),
        "compute_capability": None if major is None else f"{major}.{minor or 0}",
    }
