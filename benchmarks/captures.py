"""Large captures, made for the benchmark: a GPU job's SQLite export, and a PyTorch trace."""

import contextlib
import json
import sqlite3
from pathlib import Path

_KERNEL_NAMES = 200
_EVENTS_PER_LAUNCH = 3  # an NVTX range, the call in it, and its kernel
_COPY_EVERY = 20


def _kernel_name(number: int) -> str:
    functor = f"at::native::Functor{number}<float>"
    return f"void at::native::vectorized_elementwise_kernel<4, {functor}>(int, {functor}, char **)"


def write_gpu_export(path: Path, events: int) -> None:
    """Fills an export that has all of nsys's tables, empty. Times vary, as real ones do."""
    strings = [_kernel_name(number) for number in range(_KERNEL_NAMES)]
    strings += ["cudaLaunchKernel_v7000", "cudaMemcpyAsync_v3020"]
    first_id = 100_000
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.executemany("insert into StringIds values (?, ?)", enumerate(strings, first_id))
        database.executescript(
            f"""
            create temp view launches as
            with recursive counted(n) as (
                select 1 union all select n + 1 from counted limit {events // _EVENTS_PER_LAUNCH}
            )
            select n, n * 30000 + n * 7919 % 4001 as at, n * 104729 % 9973 as jitter,
                (1 << 48) + (4242 << 24) as owner, n * 31 % {_KERNEL_NAMES} as kernel,
                n % {_COPY_EVERY} = 0 as is_copy
            from counted;

            insert into NVTX_EVENTS (start, end, eventType, text, globalTid, domainId)
            select at, at + 14000 + jitter, 59, 'aten::op_' || kernel, owner + 4242, 0
            from launches;

            insert into CUPTI_ACTIVITY_KIND_RUNTIME
                (start, end, eventClass, globalTid, correlationId, nameId, returnValue)
            select at + 900, at + 3500 + jitter, 0, owner + 4242, n,
                {first_id + _KERNEL_NAMES} + is_copy, 0
            from launches;

            insert into CUPTI_ACTIVITY_KIND_KERNEL (
                start, end, deviceId, contextId, streamId, correlationId, globalPid, demangledName,
                shortName, registersPerThread, gridX, gridY, gridZ, blockX, blockY, blockZ,
                staticSharedMemory, dynamicSharedMemory, localMemoryPerThread, localMemoryTotal,
                gridId
            )
            select at + 15000, at + 17000 + 2 * jitter, 0, 1, 7, n, owner, {first_id} + kernel,
                {first_id} + kernel, 32, 1 + kernel, 1, 1, 128, 1, 1, 0, 0, 0, 0, n
            from launches where not is_copy;

            insert into CUPTI_ACTIVITY_KIND_MEMCPY (
                start, end, deviceId, contextId, streamId, correlationId, globalPid, bytes,
                copyKind, srcKind, dstKind
            )
            select at + 15000, at + 17000 + jitter, 0, 1, 7, n, owner, 4 * jitter, 1, 1, 2
            from launches where is_copy;
            """
        )


def write_pytorch_trace(path: Path, size: int) -> int:
    """Laid out as Kineto does it. Returns the number of kernels."""
    operator = {"Input type": ["float", "float"], "Input Dims": [[64, 512], [512]], "Ev Idx": 7}
    kernel = {"device": 0, "context": 1, "stream": 7, "grid": [64, 1, 1], "block": [128, 1, 1]}

    def event(category: str, name: str, pid: int, duration: float, arguments: object) -> str:
        fields = (
            f'"ph": "X", "cat": "{category}", "name": "{name}", "pid": {pid}, "tid": {pid or 7}'
        )
        listed = json.dumps(arguments)[1:-1]
        return (
            f'  {{\n    {fields},\n    "ts": %(ts).3f, "dur": {duration},\n    "args": {{\n'
            f'      "External id": %(n)d, "correlation": %(n)d, {listed}\n    }}\n  }},\n'
        )

    launches = [
        event("cpu_op", f"aten::op_{number}", 4242, 21.5, operator)
        + event("cuda_runtime", "cudaLaunchKernel", 4242, 4.25, {"cbid": 211})
        + event("kernel", _kernel_name(number), 0, 9.125, kernel)
        for number in range(_KERNEL_NAMES)
    ]
    count = size // len(launches[0])
    with path.open("w") as out:
        out.write('{\n  "schemaVersion": 1,\n  "traceEvents": [\n')
        out.writelines(
            launches[n % _KERNEL_NAMES] % {"n": n, "ts": 4458676522709.059 + 30.007 * n}
            for n in range(count)
        )
        out.write('  {"name": "Record Window End", "ph": "i", "pid": "", "tid": "", "ts": 1}\n')
        out.write('  ],\n  "baseTimeNanoseconds": 1711964646000000000\n}')
    return count
