"""The tables that every input becomes. docs/tables.md is generated from this package."""

from ranktape.store.schema.columns import FROM_PROCESS, Table
from ranktape.store.schema.derived import DERIVED_TABLES
from ranktape.store.schema.gpu import ALLOCATIONS, DEVICES, GPU_RANGES, KERNELS, MEMOPS, METRICS
from ranktape.store.schema.host import (
    COLLECTIVES,
    CONTEXT_SWITCHES,
    COVERAGE,
    PHASES,
    PROCESS_GROUPS,
    RANGES,
    SAMPLES,
    STEP_BOUNDS,
    STEPS,
    THREADS,
)
from ranktape.store.schema.internal import (
    COMMUNICATORS,
    EVENT_COUNTS,
    GROUP_PROGRESS,
    LOOP_RANGES,
    STORED_FOR_THE_MODEL,
    WINDOWS,
)
from ranktape.store.schema.job import DIAGNOSTICS, JOBS, PROCESSES, RANKS
from ranktape.store.schema.operators import OPERATOR_TABLES
from ranktape.store.schema.tensors import TENSORS

TABLES = (
    *(RANKS, STEPS, RANGES, COLLECTIVES, PROCESSES, DIAGNOSTICS, PROCESS_GROUPS, THREADS),
    *(COVERAGE, JOBS, KERNELS, MEMOPS, GPU_RANGES, ALLOCATIONS, DEVICES, METRICS, SAMPLES),
    CONTEXT_SWITCHES,
    STEP_BOUNDS,
    TENSORS,
)
# What analyses query. `steps` is made from their results, so they read `step_bounds`.
MODEL_TABLES = (
    *(table for table in TABLES if table.per_process and table is not STEPS),
    EVENT_COUNTS,
    GROUP_PROGRESS,
    WINDOWS,
)

__all__ = [
    "ALLOCATIONS",
    "COLLECTIVES",
    "COMMUNICATORS",
    "CONTEXT_SWITCHES",
    "COVERAGE",
    "DERIVED_TABLES",
    "DEVICES",
    "DIAGNOSTICS",
    "EVENT_COUNTS",
    "FROM_PROCESS",
    "GPU_RANGES",
    "GROUP_PROGRESS",
    "JOBS",
    "KERNELS",
    "LOOP_RANGES",
    "MEMOPS",
    "METRICS",
    "MODEL_TABLES",
    "OPERATOR_TABLES",
    "PHASES",
    "PROCESSES",
    "PROCESS_GROUPS",
    "RANGES",
    "RANKS",
    "SAMPLES",
    "STEPS",
    "STEP_BOUNDS",
    "STORED_FOR_THE_MODEL",
    "TABLES",
    "TENSORS",
    "THREADS",
    "WINDOWS",
    "Table",
]
