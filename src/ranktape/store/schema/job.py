"""The small tables that describe the job. They are worked out when it is opened."""

from ranktape.store.schema.columns import (
    ATTEMPT,
    PID,
    PROCESS,
    RANK,
    START,
    Column,
    Table,
    integer,
    small,
    text,
)

_HOST = text("host", "Host name")
_STATE = text(
    "state",
    "`running`, `finished`, `failed` (exit code not 0), `killed`, "
    "`detached` (it outlived its recording, as after `ranktape stop`), "
    "or `unknown` (in a flight-recorder dump)",
)
_PLACE = (
    text(
        "task",
        "Its task in `TF_CONFIG`, such as `ps 1`; or "
        "[its name in Ray](clusters.md#ranks-and-states-in-ray)",
    ),
    text("pod", "On Kubernetes, `NAMESPACE/NAME`"),
    text("node", "Its pod's node, or else its host"),
)
_EXIT_CODE = small("exit_code", "Exit code, where known")
_SIGNAL = small("signal", "The signal that ended it, where known")
_WORLD_SIZE = small("world_size", "How many ranks the launcher announced")

PROCESSES = Table(
    "processes",
    "Each process that recorded. A job that recorded nothing has a row for its first process",
    (
        PROCESS,
        RANK,
        ATTEMPT,
        PID,
        integer("ppid", "Its parent's pid"),
        integer("parent_id", "The `process_id` of its nearest ancestor that recorded"),
        text(
            "role",
            "`main` for the one that stands for its rank, `helper`, `launcher`, or `sampler` for "
            "ranktape's own, which samples metrics",
        ),
        _HOST,
        text("command", "Its command line, with secrets masked"),
        _STATE,
        _EXIT_CODE,
        _SIGNAL,
        integer("start_ns", "When it, or its capture, began to record: a Python's start or fork"),
        integer("end_ns", "Its exit, or else its last event; null while it runs"),
        _WORLD_SIZE,
        small("local_rank", "Its rank within the node"),
        text("rank_source", "Where the rank came from, such as `torchrun` or `slurm`"),
        text("python_version", "If it imported PyTorch"),
        text("pytorch_version", "Likewise"),
        integer("cupti_version", "If it started CUDA: CUPTI's API version, or 0 if none was found"),
        text("clock", "`tsc` or `monotonic`"),
        text("environment", "The few variables that are stored, as JSON"),
        text("part", "Its folder under `parts/`, or the name of its capture"),
        text(
            "format",
            "What it was read from: `tape`, `nsys`, `pytorch`, `xplane` or `flight_recorder`",
        ),
        Column(
            "capabilities",
            "varchar[]",
            "What its format [can be relied on for](development/analysis.md#capabilities)",
        ),
        integer("clock_offset_ns", "What was added to its times to put them on the job's clock"),
        Column("clock_drift_ppm", "double", "How fast that offset grows from `start_ns` on"),
        integer(
            "clock_error_ns", "How well collectives tie it to the job's clock; null if none do"
        ),
        *_PLACE,
        Column(
            "frameworks",
            "varchar[]",
            "Which of these it used: `transformers` (its Trainer), `accelerate`, `lightning`, "
            "`deepspeed`, `megatron`, `ddp`, `fsdp`, `tensor_parallel`",
        ),
        integer(
            "attach_delay_ns", "For how long after `start_ns` it recorded only Python's stacks"
        ),
    ),
    per_process=False,
)

RANKS = Table(
    "ranks",
    "Each rank of each attempt, those that left no trace included",
    (
        small("rank", "Null for a main process outside any rank"),
        ATTEMPT,
        integer("process_id", "Its main process"),
        PID,
        _HOST,
        text("state", "As in `processes`, or `missing`"),
        _EXIT_CODE,
        _SIGNAL,
        *_PLACE,
    ),
    per_process=False,
)

JOBS = Table(
    "jobs",
    "The jobs in the input. All other tables hold only the selected one",
    (
        small("job", "Counts from 1, oldest first"),
        Column("selected", "boolean", "Whether it is the one opened"),
        text("key", "What its launcher or --job-id called it"),
        text("command", "Its command line, with secrets masked"),
        START,
        _WORLD_SIZE,
        small("ranks", "How many ranks left a trace"),
    ),
    per_process=False,
)

DIAGNOSTICS = Table(
    "diagnostics",
    "Whatever was dropped, repaired or missing",
    (
        text("code", "A stable name; see [diagnostics](diagnostics.md)"),
        text("severity", "`info`, `warning` or `error`"),
        text("message", "What happened"),
        text("remedy", "What to do"),
        integer("count", "How often"),
        small("rank", "The rank of its process"),
        integer("process_id", "Null if it concerns the whole job"),
    ),
    per_process=False,
)
