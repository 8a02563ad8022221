"""Attribution and advice on the captures from real GPUs."""

import csv
import re
from collections import Counter

import pytest
from support.captures import corpus

import ranktape
from ranktape.analysis.gpu_compute import kernel_shares
from ranktape.model.compute.rules import load_rules

pytestmark = pytest.mark.usefixtures("shared_cache")

KERNEL_TIME = "count(*), sum(end_ns - start_ns)"


def nsys_totals(case):
    totals = Counter()
    with (corpus(case) / "expected" / "nvtx_kern_sum.csv").open() as file:
        for row in csv.DictReader(file):
            totals[row["NVTX Range"].partition(":")[2]] += int(row["Total Time (ns)"])
    return totals


@pytest.mark.slow
def test_every_kernel_is_counted_once_and_few_are_unknown():
    cases, all_ms, unknown_ms = sorted(corpus().glob("[kn]*_*")), 0, 0
    for case in cases:
        with ranktape.open(case) as run:
            found = run.sql(
                f"""select {KERNEL_TIME} from op_kernels
                    semi join (from op_calls join op_nodes using (node_id)) using (call_id)
                    where kind = 'kernel'"""
            )
            assert found.fetchall() == run.sql(f"select {KERNEL_TIME} from kernels").fetchall()
            shares = kernel_shares(run, load_rules(), 0)
        all_ms += shares["kernel_ms"]
        unknown_ms += shares["kernel_ms"] * shares["unknown_share"]

    assert len(cases) == 20
    assert unknown_ms < 0.02 * all_ms


@pytest.mark.parametrize(
    "case",
    [
        *("nsys_2025_transformer_step", "nsys_2rank_nccl_before", "nsys_2rank_nccl_after"),
        *("nsys_2022_mnist_baseline", "nsys_2022_mnist_gpu_metrics"),
    ],
)
def test_each_operators_time_is_that_of_nsys(case):
    """nsys counts a kernel under every range around it, so only outermost names compare."""
    with ranktape.open(corpus(case)) as run:
        ours = run.sql(
            """with timed as (
                   select call_id, sum(end_ns - start_ns) as ns from op_kernels
                   where kind = 'kernel' and link = 'operator' group by all
               )
               select r.name, sum(ns), count(c.call_id) = count(*)
               from ranges as r
               left join op_calls as c using (process_id, tid, start_ns, end_ns)
               left join timed using (call_id)
               where kind = 'nvtx' group by all having sum(ns) > 0"""
        ).fetchall()
    theirs = nsys_totals(case)

    comparable = {name: ns for name, ns, is_always_outermost in ours if is_always_outermost}
    assert comparable == {name: theirs[name] for name in comparable}
    assert all(ns <= theirs[name] for name, ns, _ in ours)
    assert sum(comparable.values()) > 0.9 * sum(ns for _, ns, _ in ours)


@pytest.mark.parametrize(
    "case", ["nsys_2020_jacobi_2gpu", "nsys_2026_windows", "nsys_2024_nvfuser"]
)
def test_without_operators_each_ranges_time_is_that_of_nsys(case):
    ours = Counter()
    with ranktape.open(corpus(case)) as run:
        for path, ns in run.sql(
            """select path, sum(end_ns - start_ns) from op_kernels join op_nodes using (node_id)
               where kind = 'kernel' group by all"""
        ):
            ours.update(dict.fromkeys(re.findall("[^/]+", path) or [""], ns))

    assert ours == nsys_totals(case)


def test_a_transformers_kernels_have_an_operator_a_direction_and_a_forward_call():
    with ranktape.open(corpus("nsys_2025_transformer_step")) as run:
        [(share,)] = run.sql(
            """select sum(end_ns - start_ns) filter (link = 'operator' and direction is not null)
                   / sum(end_ns - start_ns)
               from op_kernels join op_nodes using (node_id) where kind = 'kernel'"""
        )
        flops = run.sql(
            """select direction, sum(flops) from op_calls join op_nodes using (node_id)
               where type = 'einsum' group by all"""
        )

        assert share >= 0.99
        assert dict(flops.fetchall())["backward"] == 2 * dict(flops.fetchall())["forward"]
