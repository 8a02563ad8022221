"""Writes a converted run of any length: one rank of a data-parallel transformer on a GPU.

One step is laid out as a list of events, and then repeated with other times.
"""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from simulation.model import ATTENTION, GELU, LINEAR, LOSS, UPDATE, Operator
from simulation.stored import rank_process

from ranktape.arrays.grouping import IntArray
from ranktape.store import schema
from ranktape.store.arrow_types import NAME
from ranktape.store.segment_writer import SegmentWriter
from ranktape.store.segments import Source
from ranktape.util.kernel_names import short_name

Row = dict[str, Any]

_BEGAN_NS = 1_790_000_000 * 10**9
_MAIN, _AUTOGRAD = 4100, 4157
_COMPUTE_STREAM, _NCCL_STREAM = 7, 20
LAYERS = 27  # about 2,400 events in a step
_BUCKETS, _BUCKET_BYTES = 4, 25 << 20
_EVENTS_IN_A_GROUP = 150_000  # about the rows that a batch of a tape gives
_ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"
_NORM = Operator(
    "aten::layer_norm",
    "void at::native::vectorized_layer_norm_kernel<float, float>(int, float)",
    0.05,
    "NativeLayerNormBackward0",
    "void at::native::layer_norm_grad_input_kernel<float, float>(float const*)",
)
_BLOCK = (
    ("norm1", "LayerNorm", _NORM),
    ("qkv", "Linear", LINEAR),
    ("attention", "Attention", ATTENTION),
    ("projection", "Linear", LINEAR),
    ("norm2", "LayerNorm", _NORM),
    ("up", "Linear", LINEAR),
    ("activation", "GELU", GELU),
    ("down", "Linear", LINEAR),
)
_NS_IN_A_SHARE = 300_000
_ACTIVATIONS = "[8, 512, 1024]"


@dataclass
class _Step:
    """The host's time passes in ticks, one before each start or end of a range."""

    ticks_ns: list[int] = field(default_factory=list)
    ranges: list[Row] = field(default_factory=list)
    work: list[Row] = field(default_factory=list)
    tid: int = _MAIN
    _open: list[Row] = field(default_factory=list)

    @contextlib.contextmanager
    def range(self, kind: str, name: str, own_ns: int = 1_500, **facts: object) -> Iterator[Row]:
        row = {"kind": kind, "name": name, "tid": self.tid, "style": "startend", **facts}
        if kind in ("op", "module", "collective", "cuda_api"):
            depth = sum((it["kind"], it["tid"]) == (kind, self.tid) for it in self._open)
            row |= {"style": "pushpop", "depth": depth}
        self.ranges.append(row)
        self._open.append(row)
        row["began"] = self._tick(4_000)
        yield row
        row["ended"] = self._tick(own_ns)
        self._open.pop()

    def call(self, name: str, **facts: object) -> Row:
        facts |= {"detail": name, "domain": "runtime", "result": 0}
        with self.range("cuda_api", name, 5_000, correlation_id=len(self.work), **facts) as row:
            return row

    def launch(self, kernel: str, ns: float, stream: int = _COMPUTE_STREAM) -> None:
        call = self.call("cudaLaunchKernel", category_name="launch", kernel=kernel)
        where = {"device": 0, "context": 1, "stream": stream, "grid_x": 512, "block_x": 128}
        where |= dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1)
        self.work.append(
            {"name": kernel, "short_name": short_name(kernel), "ns": ns, "launched": call["ended"]}
            | {"correlation_id": call["correlation_id"], **where}
        )

    def _tick(self, ns: int) -> int:
        self.ticks_ns.append(ns)
        return len(self.ticks_ns) - 1


def _forward(step: _Step, operator: Operator, number: int) -> None:
    shapes, dtypes = f"[{_ACTIVATIONS}]", '["bfloat16"]'
    if operator is LINEAR:
        shapes, dtypes = f"[{_ACTIVATIONS}, [1024, 1024]]", '["bfloat16", "bfloat16"]'
    with contextlib.ExitStack() as ranges:
        facts = {"shapes": shapes, "dtypes": dtypes, "sequence_nr": number, "autograd_thread": 1}
        ranges.enter_context(step.range("op", operator.name, **facts))
        if operator is LINEAR:
            ranges.enter_context(step.range("op", "aten::addmm"))
        step.launch(operator.kernel, operator.share * _NS_IN_A_SHARE)


def _backward(step: _Step, operator: Operator, number: int) -> None:
    with (
        step.range("op", f"autograd::engine::evaluate_function: {operator.node}"),
        step.range("op", operator.node, detail="backward", sequence_nr=number, autograd_thread=1),
    ):
        for name in ["aten::mm"] * 2 if operator is LINEAR else [f"{operator.name}_backward"]:
            with step.range("op", name):
                step.launch(operator.backward_kernel, operator.share * _NS_IN_A_SHARE * 1.1)


def _lay_out(layers: int) -> _Step:
    step, operators = _Step(), []
    with step.range("data", "DataLoader.next", 900_000):
        pass
    with step.range("module", "Transformer", detail="Transformer"):
        for layer in range(layers):
            with step.range("module", path := f"Transformer.layers.{layer}", detail="Block"):
                for name, class_name, operator in _BLOCK:
                    with step.range("module", f"{path}.{name}", detail=class_name):
                        _forward(step, operator, len(operators))
                    operators.append(operator)
        _forward(step, LOSS, len(operators))
    with step.range("backward", "backward", 40_000):
        step.tid = _AUTOGRAD
        for number, operator in reversed(list(enumerate([*operators, LOSS]))):
            _backward(step, operator, number)
            if number % (len(_BLOCK) * -(-layers // _BUCKETS)) == 0 and operator is not LOSS:
                with (
                    step.range("op", "c10d::allreduce_"),
                    step.range("collective", "all_reduce", 20_000, detail="nccl", domain="0"),
                ):
                    step.launch(_ALL_REDUCE, 1_500_000, _NCCL_STREAM)
        step.tid = _MAIN
    with step.range("optimizer", "AdamW.step", detail="0"):
        for operator in UPDATE:
            with step.range("op", operator.name, 60_000):
                step.launch(operator.kernel, operator.share * 4_000_000)
    with step.range("op", "aten::item"):
        step.call("cudaStreamSynchronize")
    return step


def _run_stream(ready: IntArray, lengths: IntArray) -> IntArray:
    """When each kernel starts, by step: once it is ready and the one before it is over."""
    before = np.cumsum(lengths + 1_200, axis=1) - lengths - 1_200
    return before + np.maximum.accumulate(ready - before, axis=1)


class _Loop:
    def __init__(self, layers: int) -> None:
        self.step = _lay_out(layers)
        self.now_ns = self.stepped_ns = _BEGAN_NS
        self._random = np.random.default_rng(0)
        self._ranges, self._work = (_columns(it) for it in (self.step.ranges, self.step.work))
        self._is_nccl = self._work["stream"].to_numpy() == _NCCL_STREAM

    def tables(self, steps: IntArray) -> dict[schema.Table, pa.Table]:
        ticks, starts, ends = self._times(len(steps))
        began, ended = (ticks[:, self._ranges[it].to_numpy()] for it in ("began", "ended"))
        ids = steps[:, None] * len(self._ranges) + np.arange(len(self._ranges))
        ranges = self._repeated(self._ranges, steps, start_ns=began, end_ns=ended, range_id=ids)
        kernels = self._repeated(self._work, steps, start_ns=starts, end_ns=ends)
        kinds = np.array([it["kind"] for it in self.step.ranges])
        is_call, count = kinds == "collective", int(self._is_nccl.sum())
        collectives = {
            "tid": _AUTOGRAD,
            "name": "all_reduce",
            "group_name": "0",
            "bytes": _BUCKET_BYTES,
            "dtype": "float32",
            "backend": "nccl",
            "timing": "kernel",
            "seq": steps[:, None] * count + np.arange(count),
            "start_ns": began[:, is_call],
            "enqueued_ns": ended[:, is_call],
            "range_id": ids[:, is_call],
            "gpu_start_ns": starts[:, self._is_nccl],
            "end_ns": ends[:, self._is_nccl],
            "correlation_id": kernels["correlation_id"].reshape(starts.shape)[:, self._is_nccl],
        }
        # A tape has a chunk for each thread, so a batch is not in order of time.
        by_thread = np.argsort(ranges["tid"], kind="stable")
        return {
            schema.RANGES: _table(schema.RANGES, ranges).take(by_thread),
            schema.KERNELS: _table(schema.KERNELS, kernels),
            schema.COLLECTIVES: _table(schema.COLLECTIVES, collectives),
            schema.STEPS: _table(schema.STEPS, self._steps(steps, kinds, began, ended)),
        }

    def _varied(self, usual_ns: Any, steps: int, spread: float) -> IntArray:
        factors = self._random.lognormal(0, spread, (steps, len(usual_ns)))
        return (factors * self._random.lognormal(0, 0.02, (steps, 1)) * usual_ns).astype(np.int64)

    def _times(self, steps: int) -> tuple[IntArray, IntArray, IntArray]:
        """By step: the host's ticks, and the starts and ends of the kernels."""
        ticks = self._varied(self.step.ticks_ns, steps, 0.25).cumsum(axis=1)
        lengths = self._varied(self._work["ns"].to_numpy(), steps, 0.04)
        starts, is_nccl = ticks[:, self._work["launched"].to_numpy()] + 4_000, self._is_nccl
        starts[:, ~is_nccl] = _run_stream(starts[:, ~is_nccl], lengths[:, ~is_nccl])
        # A bucket awaits its gradients, and the optimizer the last bucket.
        gradients = (starts + lengths)[:, np.flatnonzero(is_nccl) - 1] + 3_000
        ready = np.maximum(starts[:, is_nccl], gradients)
        starts[:, is_nccl] = _run_stream(ready, lengths[:, is_nccl])
        update = slice(-len(UPDATE), None)
        reduced = (starts + lengths)[:, is_nccl][:, -1:] + 3_000
        starts[:, update] = _run_stream(np.maximum(starts[:, update], reduced), lengths[:, update])
        # The last two ticks end the synchronisation and its operator.
        ticks[:, -2:] += ((starts + lengths)[:, -1:] + 6_000 - ticks[:, -2:-1]).clip(min=0)
        origins = self.now_ns + np.append(0, ticks[:, -1].cumsum())[:, None]
        self.now_ns = int(origins[-1, 0])
        return ticks + origins[:-1], starts + origins[:-1], starts + lengths + origins[:-1]

    def _repeated(self, rows: pa.Table, steps: IntArray, **times: IntArray) -> Row:
        every = rows.take(np.tile(np.arange(len(rows)), len(steps)))
        columns = dict(zip(every.column_names, every.columns, strict=True))
        for name in {"correlation_id", "sequence_nr"} & set(columns):
            so_far = np.repeat(steps * (len(self._work) + 1) + 1, len(rows))
            counted = pc.add(columns[name], so_far)
            columns[name] = counted if counted.null_count else counted.to_numpy()
        return columns | times

    def _steps(self, steps: IntArray, kinds: Any, began: IntArray, ended: IntArray) -> Row:
        def first(kind: str) -> int:
            return int(np.argmax(kinds == kind))

        marks = {"data": "data", "forward": "module", "backward": "backward"}
        phases = {
            f"{phase}_ns": ended[:, first(kind)] - began[:, first(kind)]
            for phase, kind in {**marks, "optimizer": "optimizer"}.items()
        }
        ends = ended[:, first("optimizer")]
        starts, self.stepped_ns = np.append(self.stepped_ns, ends[:-1]), int(ends[-1])
        return {
            "tid": _MAIN,
            "name": "step",
            "source": "optimizer",
            "gc_ns": 0,
            "step": steps,
            "start_ns": starts,
            "end_ns": ends,
            **phases,
            "other_ns": ends - starts - sum(phases.values()),
        }


def _columns(rows: list[Row]) -> pa.Table:
    names = dict.fromkeys(itertools.chain.from_iterable(rows))
    columns = {name: pa.array([it.get(name) for it in rows]) for name in names}
    return pa.table(
        {name: it.cast(NAME) if it.type == pa.string() else it for name, it in columns.items()}
    )


def _table(table: schema.Table, columns: Row) -> pa.Table:
    """A single value stands for a whole column, and a column that is lacking is null."""
    columns = {"process_id": 1, **columns}
    count = np.size(columns["start_ns"])

    def filled(value: Any, kind: pa.DataType) -> pa.Array:
        if value is None:
            return pa.nulls(count, kind)
        if isinstance(value, int | str):
            return pa.repeat(value, count).cast(kind)
        return (pa.array(value.ravel()) if isinstance(value, np.ndarray) else value).cast(kind)

    return pa.table([filled(columns.get(it.name), it.type) for it in table.arrow], table.arrow)


def _small_tables(end_ns: int) -> dict[schema.Table, list[Row]]:
    gpu = {"name": "NVIDIA H100 80GB HBM3", "memory_bytes": 80 << 30, "sm_count": 132}
    return {
        schema.COVERAGE: [{"start_ns": _BEGAN_NS, "end_ns": end_ns}],
        schema.DEVICES: [{"device": 0, "compute_capability": "9.0", **gpu}],
        schema.THREADS: [
            {"tid": _MAIN, "name": "python"},
            {"tid": _AUTOGRAD, "name": "pt_autograd_0"},
        ],
        schema.PROCESS_GROUPS: [{"group_name": "0", "size": 8, "ranks": list(range(8))}],
    }


def events_in_a_step(layers: int) -> int:
    step = _lay_out(layers)
    return len(step.ranges) + len(step.work)


def write_large_run(path: Path, events: int, layers: int = LAYERS) -> Path:
    """`path` is the `NAME.ranktape` to make. `events` is rounded to whole steps."""
    loop, count = _Loop(layers), max(round(events / events_in_a_step(layers)), 1)
    in_a_group = max(_EVENTS_IN_A_GROUP // events_in_a_step(layers), 1)
    few: dict[schema.Table, list[pa.Table]] = {schema.COLLECTIVES: [], schema.STEPS: []}
    part = path / "parts" / "n0-000000000000"
    with contextlib.closing(SegmentWriter(part / "tables")) as writer:
        for first in range(0, count, in_a_group):
            steps = np.arange(first, min(first + in_a_group, count))
            for table, rows in loop.tables(steps).items():
                if table in few:
                    few[table].append(rows)
                else:
                    writer.write(table, rows)
        for table, parts in few.items():
            writer.write(table, pa.concat_tables(parts).combine_chunks())
        for table, small in _small_tables(loop.now_ns).items():
            owned = [{"process_id": 1, **it} for it in small]
            writer.write(table, pa.Table.from_pylist(owned, table.arrow))
        process = rank_process(0, 1, "n0", _BEGAN_NS, loop.now_ns)
        process.cupti_version, process.step_source = 26, "optimizer"
        writer.commit(0, {f"{process.pid}-{1:016x}": Source(1, 0, 0, False, True)}, [process])
    return path
