"""The tables that every input becomes. docs/tables.md is generated from this file."""

from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

NAME = pa.dictionary(pa.int32(), pa.string())  # text that repeats from row to row


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    meaning: str


@dataclass(frozen=True)
class Table:
    name: str
    meaning: str
    stored: tuple[Column, ...]
    per_process: bool = True  # kept as Parquet under a process_id; else worked out when opened

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*FROM_PROCESS, *self.stored) if self.per_process else self.stored

    @cached_property
    def arrow(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.stored])


def _int(name: str, meaning: str) -> Column:
    return Column(name, pa.int64(), meaning)


def _small(name: str, meaning: str) -> Column:
    return Column(name, pa.int32(), meaning)


def _name(name: str, meaning: str) -> Column:
    return Column(name, NAME, meaning)


def _text(name: str, meaning: str) -> Column:
    return Column(name, pa.string(), meaning)


_RANK = _small("rank", "The process's rank; a helper's is its parent's; null outside any rank")
_ATTEMPT = _small("attempt", "0, then one more each time the job started its ranks again")
_PID = _int("pid", "Process id, which may repeat across hosts and after `exec`")
_PROCESS = _int("process_id", "Unique to a process; joins `processes`")
_TID = _int("tid", "Thread id")
_START = _int("start_ns", "Start, in nanoseconds since 1970 by its host's clock")
_END = _int("end_ns", "End; null if it never ended")
_DEVICE = _small("device", "The process's number for the GPU; joins `devices`")
_STREAM = _int("stream", "Stream id")
_CORRELATION = _int("correlation_id", "Shared with the call that launched it")
_HOST = _text("host", "Host name")
_STATE = _text("state", "`running`, `finished`, `failed` (exit code not 0) or `killed`")
_EXIT_CODE = _small("exit_code", "Exit code, where known")
_SIGNAL = _small("signal", "The signal that ended it, where known")
_WORLD_SIZE = _small("world_size", "How many ranks the launcher announced")

# A rank may depend on what other parts hold, so these are joined in when a run is opened.
FROM_PROCESS = (_RANK, _ATTEMPT, _PID)

RANGES = Table(
    "ranges",
    "Everything that took time on a host thread, and NVTX marks",
    (
        _PROCESS,
        _TID,
        _name(
            "kind",
            "`nvtx`, `op`, `module`, `data`, `backward`, `optimizer`, `gc`, `annotation` "
            "(`record_function`), `collective` (the call) or `backend` (its execution)",
        ),
        _name("name", "The range's text, the operator's name, or the module's path"),
        _START,
        _END,
        _name("end_reason", "Why the end is null: `still_open`, `process_died` or `lost`"),
        _name("style", "`pushpop`, `startend` or `mark`; a mark ends when it starts"),
        _small("depth", "Nesting of a `pushpop` range within its thread, kind and domain, to 4095"),
        _int("range_id", "Unique within the process"),
        _name("domain", "NVTX domain, or a collective's group"),
        _name(
            "detail",
            "A module's class; `backward` for an autograd node; an optimizer's number; "
            "a collective's backend",
        ),
        _name("shapes", "An operator's input shapes, as JSON with an item per argument"),
        _name("dtypes", "An operator's input dtypes, likewise; null items are not tensors"),
        _int("sequence_nr", "Autograd's number, shared by a forward operator and its backward"),
        _small("autograd_thread", "PyTorch's number for the thread that `sequence_nr` counts on"),
        _int("category", "NVTX category"),
        _name("category_name", "Its name; for a module, `no_grad` or `evaluation`"),
        _int("color", "NVTX colour, as ARGB"),
        _text("payload", "NVTX payload, as JSON"),
        _text("end_payload", "The payload given when the range ended"),
    ),
)

COLLECTIVES = Table(
    "collectives",
    "One row for each rank's call of a collective, send or receive",
    (
        _PROCESS,
        _TID,
        _text(
            "name", "`all_reduce`, `all_gather`, `reduce_scatter`, `broadcast`, `send` and so on"
        ),
        _text("group_name", "The same on all the group's ranks; joins `process_groups`"),
        _int("seq", "Counts from 0 per group; sends and receives count apart, per peer"),
        _int("bytes", "This rank's share: what it gives to a gather, or gets from a scatter"),
        _text("dtype", "Element type"),
        _small("peer", "The other rank of a send or receive, or the root"),
        _text("backend", "`gloo`, `nccl` and so on"),
        _int("start_ns", "When the rank made the call"),
        _int("enqueued_ns", "When the call returned"),
        _int("end_ns", "When it ended, in success or error; null if it never did"),
        _text(
            "timing", "`backend` if the end is the true one; `enqueue` if only the call is known"
        ),
        _int("range_id", "The call's row in `ranges`"),
    ),
)

PHASES = ("data", "forward", "backward", "optimizer", "collective", "gc", "other")

STEPS = Table(
    "steps",
    "Each finished step of each rank. The phases add up to the step",
    (
        _PROCESS,
        _TID,
        _text("name", "`step`"),
        _int("step", "Counts from 0"),
        _START,
        _int("end_ns", "End"),
        _text("source", "What marks the steps: `optimizer`, `backward`, `data` or `forward`"),
        _int("data_ns", "Waiting for a data loader"),
        _int("forward_ns", "In modules and compiled regions"),
        _int("backward_ns", "In the backward pass"),
        _int("optimizer_ns", "In optimizers"),
        _int("collective_ns", "Idle while a collective was under way; null where that is unknown"),
        _int("gc_ns", "In Python's garbage collector"),
        _int("other_ns", "The rest, such as the loss, logging and checkpoints"),
    ),
)

PROCESS_GROUPS = Table(
    "process_groups",
    "The groups that each process used",
    (
        _PROCESS,
        _text("group_name", "As in `collectives`"),
        _small("size", "Number of members"),
        Column("ranks", pa.list_(pa.int32()), "The members, in the group's order"),
    ),
)

THREADS = Table(
    "threads",
    "The threads that recorded or were named",
    (_PROCESS, _TID, _text("name", "The name given through NVTX, or else the system's")),
)

COVERAGE = Table(
    "coverage",
    "When all of a process's events were being recorded. Elsewhere, silence says nothing",
    (_PROCESS, _START, _int("end_ns", "End; for a killed or running process, its last event")),
)

KERNELS = Table(
    "kernels",
    "GPU kernels. Empty, since this version does not record the GPU",
    (_PROCESS, _name("name", "Kernel name"), _START, _END, _DEVICE, _STREAM, _CORRELATION),
)

MEMOPS = Table(
    "memops",
    "GPU copies and memsets. Empty in this version",
    (
        _PROCESS,
        _name("name", "The operation"),
        _START,
        _END,
        _int("bytes", "Size"),
        _DEVICE,
        _STREAM,
        _CORRELATION,
    ),
)

DEVICES = Table(
    "devices",
    "The GPUs that each process saw. Empty in this version",
    (_PROCESS, _DEVICE, _text("uuid", "The GPU's UUID"), _text("name", "Its model")),
)

METRICS = Table(
    "metrics",
    "Sampled counters. Empty in this version",
    (
        _PROCESS,
        _name("name", "The metric"),
        _START,
        _END,
        Column("value", pa.float64(), "Its value"),
        _name("unit", "Its unit"),
        _DEVICE,
    ),
)

SAMPLES = Table(
    "samples",
    "Sampled stacks. Empty in this version",
    (
        _PROCESS,
        _TID,
        _name("name", "The innermost frame"),
        _START,
        _END,
        Column("stack", pa.list_(pa.string()), "The frames, outermost first"),
    ),
)

PROCESSES = Table(
    "processes",
    "Each process that recorded. A job that recorded nothing has a row for its first process",
    (
        _PROCESS,
        _RANK,
        _ATTEMPT,
        _PID,
        _int("ppid", "Its parent's pid"),
        _int("parent_id", "The `process_id` of its nearest ancestor that recorded"),
        _text("role", "`main` for the one that stands for its rank, `helper` or `launcher`"),
        _HOST,
        _text("command", "Its command line, with secrets masked"),
        _STATE,
        _EXIT_CODE,
        _SIGNAL,
        _int("start_ns", "When it began to record"),
        _int("end_ns", "Its exit, or else its last event; null while it runs"),
        _WORLD_SIZE,
        _small("local_rank", "Its rank within the node"),
        _text("rank_source", "Where the rank came from, such as `torchrun` or `slurm`"),
        _text("python_version", "If it imported PyTorch"),
        _text("pytorch_version", "Likewise"),
        _text("clock", "`tsc` or `monotonic`"),
        _text("environment", "The few variables that are stored, as JSON"),
        _text("part", "Its folder under `parts/`"),
    ),
    per_process=False,
)

RANKS = Table(
    "ranks",
    "Each rank of each attempt, those that left no trace included",
    (
        _small("rank", "Null for a main process outside any rank"),
        _ATTEMPT,
        _int("process_id", "Its main process"),
        _PID,
        _HOST,
        _text("state", "As in `processes`, or `missing`"),
        _EXIT_CODE,
        _SIGNAL,
    ),
    per_process=False,
)

JOBS = Table(
    "jobs",
    "The jobs in the input. All other tables hold only the selected one",
    (
        _small("job", "Counts from 1, oldest first"),
        Column("selected", pa.bool_(), "Whether it is the one opened"),
        _text("key", "What its launcher or --job-id called it"),
        _text("command", "Its command line, with secrets masked"),
        _START,
        _WORLD_SIZE,
        _small("ranks", "How many ranks left a trace"),
    ),
    per_process=False,
)

DIAGNOSTICS = Table(
    "diagnostics",
    "Whatever was dropped, repaired or missing",
    (
        _text("code", "A stable name; see [diagnostics](diagnostics.md)"),
        _text("severity", "`info`, `warning` or `error`"),
        _text("message", "What happened"),
        _text("remedy", "What to do"),
        _int("count", "How often"),
        _small("rank", "The rank of its process"),
        _int("process_id", "Null if it concerns the whole job"),
    ),
    per_process=False,
)

TABLES = (
    *(RANKS, STEPS, RANGES, COLLECTIVES, PROCESSES, DIAGNOSTICS, PROCESS_GROUPS, THREADS),
    *(COVERAGE, JOBS, KERNELS, MEMOPS, DEVICES, METRICS, SAMPLES),
)
