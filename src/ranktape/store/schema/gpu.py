"""The tables of what happened on the GPUs."""

from ranktape.store.schema.columns import (
    CORRELATION,
    DEVICE,
    END,
    PROCESS,
    SAMPLED_PID,
    START,
    Column,
    Table,
    integer,
    repeated,
    small,
    text,
)

_GPU_START = integer("start_ns", START.meaning + "; null if it was not timed")
_CONTEXT = integer("context", "Context id")
_GREEN_CONTEXT = integer("green_context", "Green context id")
_WHERE = (DEVICE, _CONTEXT, _GREEN_CONTEXT, integer("stream", "Stream id"), CORRELATION)
_GRAPH_NODE = integer("graph_node_id", "Its node, if a CUDA graph launched it")

KERNELS = Table(
    "kernels",
    "GPU kernels",
    (
        PROCESS,
        repeated("name", "The demangled name"),
        _GPU_START,
        END,
        *_WHERE,
        repeated("short_name", "The name without namespaces, template arguments and parameters"),
        repeated("mangled_name", "The symbol, where known"),
        *(integer(f"grid_{axis}", f"Blocks in {axis}") for axis in "xyz"),
        *(integer(f"block_{axis}", f"A block's threads in {axis}") for axis in "xyz"),
        integer("registers", "Registers of each thread"),
        integer("static_shared_bytes", "Static shared memory; in a PyTorch trace, all of it"),
        integer("dynamic_shared_bytes", "Dynamic shared memory"),
        integer("local_bytes", "Local memory of each thread"),
        _GRAPH_NODE,
        text("payload", "What PyTorch says of a collective's kernel, as JSON"),
    ),
)

MEMOPS = Table(
    "memops",
    "GPU copies and memsets",
    (
        PROCESS,
        repeated("name", "As nsys prints it, such as `[CUDA memcpy Host-to-Device]`"),
        _GPU_START,
        END,
        integer("bytes", "Size"),
        *_WHERE,
        repeated("kind", "`memcpy` or `memset`"),
        repeated("direction", "Of a copy, such as `Host-to-Device` or `Peer-to-Peer`"),
        repeated("source_memory", "Of a copy: `Pageable`, `Pinned`, `Device`, `Managed` and so on"),
        repeated("target_memory", "Likewise, of the memory that is written"),
        small("source_device", "Of a copy between GPUs"),
        small("target_device", "Likewise"),
        integer("value", "What a memset writes"),
        _GRAPH_NODE,
    ),
)

GPU_RANGES = Table(
    "gpu_ranges",
    "Other intervals on a GPU's streams",
    (
        PROCESS,
        repeated(
            "kind",
            "`graph` (one traced as a whole), `sync`, `annotation`, or `queued`: the end of the "
            "long wait behind which a kernel lost its times",
        ),
        repeated("name", "The graph, the kind of synchronisation, or the annotation's text"),
        _GPU_START,
        END,
        *_WHERE,
        integer("graph_id", "Of a graph"),
        integer("event_id", "The CUDA event that a synchronisation waits for"),
    ),
)

ALLOCATIONS = Table(
    "allocations",
    "CUDA's allocations and frees, with `--cuda-memory-usage true`",
    (
        PROCESS,
        repeated("name", "`allocate` or `free`"),
        START,
        integer("end_ns", "The same as the start"),
        integer("bytes", "Size"),
        integer("address", "Pairs a free with its allocation"),
        repeated("memory", "`Device`, `Pinned`, `Managed` and so on"),
        DEVICE,
        _CONTEXT,
        integer("stream", "Stream id, for a stream-ordered one"),
        CORRELATION,
    ),
)

DEVICES = Table(
    "devices",
    "The GPUs that each process used or sampled",
    (
        PROCESS,
        DEVICE,
        text("uuid", "The same in every process that uses this GPU; null in a PyTorch trace"),
        text("name", "Its model"),
        integer("memory_bytes", "Its memory"),
        small("sm_count", "Its multiprocessors"),
        text("compute_capability", "Such as `9.0`"),
        text("bus", "Its PCI address"),
    ),
)

METRICS = Table(
    "metrics",
    "Sampled counters. A GPU's are filed under the first process that used it, or else its "
    "sampler; a node's under the first process of a part",
    (
        PROCESS,
        repeated("name", "The metric"),
        START,
        integer("end_ns", "The same as the start"),
        Column("value", "double", "Its value"),
        repeated("unit", "Its unit, where known"),
        DEVICE,
        SAMPLED_PID,
        repeated(
            "phase",
            "For a process's reading of its own memory: the phase that had just ended, `step` at a "
            "step's end, or `out_of_memory`",
        ),
    ),
)
