"""The tables that compare ranks. They are worked out when a query first names one."""

from ranktape.store.schema.columns import (
    DEVICE,
    PROCESS,
    START,
    Column,
    Table,
    integer,
    small,
    text,
)
from ranktape.store.schema.host import PHASES

_STEP, _END = integer("step", "As in `steps`"), integer("end_ns", "End")

STEP_TIMES = Table(
    "step_times",
    "Each step as the verdict times it: on the GPU, if there is one. The phases add up to the step",
    (
        PROCESS,
        small("device", "The GPU; null for a step that is timed on the host"),
        _STEP,
        Column(
            "is_timed", "boolean", "False for the warm-up, and for a step that not all ranks have"
        ),
        START,
        _END,
        *(integer(f"{phase}_ns", "See [phases](slow.md#phases)") for phase in PHASES),
        integer("wait_ns", "Of `collective_ns`, the wait for the last rank"),
        integer("transfer_ns", "Of `collective_ns`, the time after it had come"),
    ),
)

COLLECTIVE_WAITS = Table(
    "collective_waits",
    "Each rank's part in each collective whose end is known, matched with the others'",
    (
        PROCESS,
        text("name", "As in `collectives`"),
        integer(
            "collective", "Shared by the calls that match, in order of time; null if none does"
        ),
        small("members", "How many calls match"),
        integer("start_ns", "When it began; on a GPU, its kernel"),
        _END,
        Column("is_last", "boolean", "Whether it began last, and clearly after most"),
        integer("wait_ns", "Until the last member began; 0 if it ended before that"),
        integer("transfer_ns", "From then on"),
        integer("bytes", "As in `collectives`"),
        Column("bus_gb_per_s", "double", "Bus bandwidth of the transfer, as nccl-tests counts it"),
    ),
)

GPU_STEPS = Table(
    "gpu_steps",
    "[Where each GPU's time goes](bottleneck.md#gpu-time), step by step",
    (
        PROCESS,
        DEVICE,
        _STEP,
        START,
        _END,
        integer("compute_ns", "A kernel runs that is not communication"),
        integer("communication_ns", "A communication kernel runs, or waits"),
        integer("overlap_ns", "Both do"),
        integer("copy_ns", "A copy or a memset runs"),
        integer("idle_ns", "Nothing runs. The next three add up to it"),
        integer("idle_host_ns", "The next work had not been launched when the gap began"),
        integer("idle_between_kernels_ns", "It had, and the gap is under 30 µs"),
        integer("idle_other_ns", "It had, and the gap is longer"),
        integer("launches", "Kernels and copies that began, and whose launch was recorded"),
        integer("launch_delay_ns", "Their total time from the end of the launch to the start"),
        integer("peak_memory_bytes", "The most memory in use, where that was recorded"),
    ),
)

DERIVED_TABLES = (STEP_TIMES, COLLECTIVE_WAITS, GPU_STEPS)
