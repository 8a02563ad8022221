"""Turns a batch's slices into rows of `op_calls` and `op_kernels`."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.arrays.keys import at, sum_by
from ranktape.model.compute.flops import FlopCounter
from ranktape.model.compute.rules import Rules
from ranktape.model.operators import products
from ranktape.model.operators.link_kernels import Settled, Settler
from ranktape.model.operators.module_paths import Placer
from ranktape.model.operators.names import Role
from ranktape.model.operators.nodes import Nodes
from ranktape.model.operators.slices import Worker
from ranktape.model.operators.turns import Turns, turns_at
from ranktape.model.operators.work import WorkNames, busy_and_idle
from ranktape.util.times import NEVER

Columns = dict[str, Any]

_LINKS = pa.array(["operator", "no_operator", "no_launch"])


@dataclass
class Job:
    """What the batches share."""

    rules: Rules
    turns: dict[int, Turns]
    names: WorkNames
    nodes: Nodes = field(default_factory=Nodes)
    flops: FlopCounter = field(default_factory=FlopCounter)
    calls: int = 0


class Tracer:
    def __init__(self, job: Job, workers: list[Worker]) -> None:
        self._job, self._workers = job, workers
        self._settler, self._placer = Settler(workers, job.names), Placer(job.nodes, job.names)

    def trace(self, ranges: pa.Table, work: pa.Table, cut_ns: int) -> tuple[Columns, Columns]:
        own = self._settler.settle(ranges, work, cut_ns)
        nest, rows = own.nest, own.rows
        processes, times = at(nest.processes, rows, 0), at(nest.starts, rows, 0)
        lost = np.flatnonzero(own.launches < 0)
        processes[own.call_of_work[lost]] = own.work["process_id"].to_numpy()[lost]
        times[own.call_of_work[lost]] = own.work["start_ns"].fill_null(0).to_numpy()[lost]
        steps, step_ends = turns_at(self._job.turns, processes, times)
        call_ids = self._job.calls + np.arange(len(rows))
        self._job.calls += len(rows)

        sites, forward_calls = self._placer.place(own, call_ids, step_ends)
        deciding = at(
            nest.nearest(nest.each(lambda meaning: meaning.is_backward or meaning.is_update, bool)),
            rows,
            -1,
        )
        is_backward = at(nest.each(lambda meaning: meaning.is_backward, bool), deciding, False)
        rules = self._job.rules
        is_eligible = nest.each(lambda meaning: any(map(rules.is_eligible, meaning.members)), bool)
        is_product = products.outermost_products(nest)
        calls = {
            "process_id": processes,
            "call_id": call_ids,
            "node_id": self._job.nodes.node_ids(sites, is_backward),
            "forward_call_id": _unless_negative(forward_calls),
            "step": _unless_negative(steps),
            **_times(own),
            **self._contents(own, is_product),
        }
        kernels = self._kernels(own, calls, is_eligible, is_product)
        has_eligible_work = sum_by(own.call_of_work, kernels["is_eligible"], len(rows))
        calls["is_eligible"] = own.total(is_eligible) + has_eligible_work > 0
        return calls, kernels

    def remember(self, ranges: pa.Table, work: pa.Table) -> None:
        """For what came before a window."""
        settler = Settler(self._workers, self._job.names)
        self._placer.remember(settler.settle(ranges, work.slice(0, 0), NEVER))

    def _contents(self, own: Settled, is_product: BoolArray) -> Columns:
        nest = own.nest
        flops = np.zeros(len(nest), np.int64)
        counted = np.flatnonzero(is_product & (own.call_of_row >= 0))
        flops[counted] = products.count_flops(nest, counted, self._job.flops)
        product = own.first_row(is_product)
        is_unknown = (product < 0) | (own.total(flops < 0) > 0)
        # Autograd's wrapper has no inputs, but the node within it has.
        described = own.first_row(nest.has_text("shapes"))
        return {
            "name": nest.names(own.rows),
            "flops": pa.array(own.total(is_product, flops), mask=is_unknown),
            "dtype": products.leading_dtype(
                nest.texts("dtypes", np.where(product >= 0, product, described))
            ),
            "shapes": nest.texts("shapes", described),
            "dtypes": nest.texts("dtypes", described),
            "arguments": nest.texts("arguments", product),
        }

    def _kernels(
        self, own: Settled, calls: Columns, is_eligible: BoolArray, is_product: BoolArray
    ) -> Columns:
        nest, launches, callers = own.nest, own.launches, own.call_of_work
        product = at(nest.nearest(is_product), launches, -1)
        return {
            **dict(zip(own.work.column_names, own.work.columns, strict=True)),
            "launch_start_ns": _time_of(nest.starts, launches),
            "launch_end_ns": _time_of(nest.ends, launches),
            **{it: pc.take(calls[it], callers) for it in ("step", "node_id", "call_id")},
            "link": _LINKS.take(np.where(callers < own.heads, 0, np.where(launches >= 0, 1, 2))),
            "is_eligible": (at(nest.nearest(is_eligible), launches, -1) >= 0)
            | self._job.names.is_product[own.names],
            "product": nest.names(product),
            **{
                f"product_{it}": nest.texts(it, product) for it in ("shapes", "dtypes", "arguments")
            },
        }


def _unless_negative(values: IntArray) -> pa.Array:
    return pa.array(values, mask=values < 0)


def _time_of(times: IntArray, rows: IntArray) -> pa.Array:
    found = at(times, rows, NEVER)
    return pa.array(found, mask=found == NEVER)


def _times(own: Settled) -> Columns:
    nest, rows = own.nest, own.rows
    lengths = np.where(nest.ends == NEVER, 0, nest.ends - nest.starts)
    is_call = nest.roles == Role.CUDA_CALL
    outer_calls = at(own.call_of_row, np.where(nest.is_head, nest.parents, -1), -1)
    busy, idle = busy_and_idle(own.work, own.call_of_work, len(rows))
    return {
        "tid": pa.array(at(nest.numbers("tid"), rows, 0), mask=rows < 0),
        "start_ns": _time_of(nest.starts, rows),
        "end_ns": _time_of(nest.ends, rows),
        "cpu_ns": (at(lengths, rows, 0) - sum_by(outer_calls, lengths, len(rows))).clip(min=0),
        "api_ns": own.total(is_call & ~at(is_call, nest.parents, False), lengths),
        "gpu_ns": busy,
        "gpu_idle_ns": idle,
    }
