"""The tables that tie GPU work to the model. They are worked out when a query first names one."""

from ranktape.store.schema.columns import (
    CORRELATION,
    DEVICE,
    PROCESS,
    TID,
    Column,
    Table,
    integer,
    small,
    text,
)

_NODE = integer("node_id", "Joins `op_nodes`")
_CALL = integer("call_id", "Unique in the job; joins `op_calls`")

OP_NODES = Table(
    "op_nodes",
    "Each [operator of the model](bottleneck.md#operators), in each direction, for all ranks",
    (
        integer("node_id", "Unique in the job"),
        text("op_id", "Such as `CONV2D_1`; the same in both directions"),
        text("path", "Its module, or the ranges around it, between slashes"),
        text("name", "The path and the operator, with `[2]` for its second call there"),
        text("type", "Such as `conv2d`; `unlinked` for GPU work that no operator launched"),
        text("direction", "`forward` or `backward`; null for work with no recorded launch"),
    ),
    per_process=False,
)

OP_CALLS = Table(
    "op_calls",
    "Each call of an outermost operator, and each launch outside one",
    (
        PROCESS,
        TID,
        _CALL,
        _NODE,
        integer("forward_call_id", "For a backward call, the forward one, where that is known"),
        integer("step", "The step in which it began; null outside any"),
        text("name", "As the framework calls it, such as `aten::linear` or `AddmmBackward0`"),
        integer("start_ns", "Start on the host; null for GPU work with no recorded launch"),
        integer("end_ns", "End"),
        integer("cpu_ns", "Its length, less that of calls within it, as a compiled region has"),
        integer("api_ns", "Of that, the time in calls to CUDA"),
        integer("gpu_ns", "The time in which any of its kernels and copies ran"),
        integer("gpu_idle_ns", "The gaps between the first and the last of them"),
        Column(
            "is_eligible",
            "boolean",
            "Whether it could [use tensor cores](bottleneck.md#tensor-cores)",
        ),
        integer("flops", "Of its matrix products, convolutions and attention; null if unknown"),
        text("dtype", "That of its products, after autocast; or else of its first input"),
        text("shapes", "As in `ranges`"),
        text("dtypes", "As in `ranges`"),
        text("arguments", "Its first product's, as in `ranges`"),
        integer("elements", "The fewest numbers that its products read and write; null if unknown"),
    ),
)

OP_KERNELS = Table(
    "op_kernels",
    "Each kernel, copy, memset and whole graph, exactly once, with what launched it",
    (
        PROCESS,
        text("kind", "`kernel`, `memcpy`, `memset` or `graph`"),
        text("name", "As in `kernels` or `memops`"),
        text("short_name", "Likewise"),
        DEVICE,
        integer("stream", "Stream id"),
        CORRELATION,
        integer("start_ns", "Start on the GPU; null if it was not timed"),
        integer("end_ns", "End"),
        integer("launch_start_ns", "Start of the call that launched it"),
        integer("launch_end_ns", "Its end"),
        integer("step", "That of its call"),
        _NODE,
        _CALL,
        text("link", "`operator`; or why it has none: `no_operator` or `no_launch`"),
        Column(
            "tensor_cores", "boolean", "Whether its name says that it uses them; null if unknown"
        ),
        Column(
            "is_eligible",
            "boolean",
            "It is a product by its name, or was launched within an eligible operator",
        ),
        text("product", "The matrix product, convolution or attention that launched it"),
        *(text(f"product_{it}", "Of that operator") for it in ("shapes", "dtypes", "arguments")),
        *(small(f"grid_{axis}", "As in `kernels`") for axis in "xyz"),
        *(small(f"block_{axis}", "As in `kernels`") for axis in "xyz"),
    ),
)

OPERATOR_TABLES = (OP_NODES, OP_CALLS, OP_KERNELS)
