"""The tables of what happened on the hosts."""

from ranktape.store.schema.columns import (
    CORRELATION,
    END,
    PROCESS,
    SAMPLED_PID,
    START,
    TID,
    Column,
    Table,
    integer,
    repeated,
    small,
    text,
)

RANGES = Table(
    "ranges",
    "Everything that took time on a host thread, and NVTX marks",
    (
        PROCESS,
        TID,
        repeated(
            "kind",
            "`nvtx`, `op`, `module`, `data`, `backward`, `optimizer`, `gc`, `checkpoint`, "
            "`annotation` (`record_function`), `collective` (the call), `backend` (its execution), "
            "`step` (a call of TensorFlow's or JAX's that trains), `call` (another of theirs), "
            "`sleep` (in such a call, no thread ran), `callback` (Python that it called), "
            "`evaluation`, `restore`, `compile`, "
            "`request` (a call of `generate`), `prefill`, `decode`, "
            "`cuda_api`, `cublas`, `cudnn`, `mpi`, `osrt`, `python`, `overhead` (the profiler's) "
            "or `other`",
        ),
        repeated("name", "The range's text, the operator's name, or the module's path"),
        START,
        END,
        repeated(
            "end_reason",
            "Why the end is null: `still_open`, `process_died`, `window_closed` or `lost`",
        ),
        repeated("style", "`pushpop`, `startend` or `mark`; a mark ends when it starts"),
        small(
            "depth",
            "Nesting of a `pushpop` range within its thread, kind and domain, to 4095; "
            "null for an imported call into a library",
        ),
        integer("range_id", "Unique within the process; null for an imported call into a library"),
        repeated(
            "domain",
            "NVTX domain; a collective's group; CUDA's `runtime` or `driver`; an MPI call's class; "
            "the framework that counts an optimizer's steps; "
            "[in an XPlane file](captures.md#xplane), `TensorFlow`, `XLA` or `framework`",
        ),
        repeated(
            "detail",
            "A module's class; `backward` for an autograd node; an optimizer's number; "
            "a collective's backend; a compile's id; a CUDA call's name with its version; "
            "in an XPlane file, `step` for a step and `function` for one written in Python",
        ),
        repeated("shapes", "An operator's input shapes, as JSON with an item per argument"),
        repeated("dtypes", "An operator's input dtypes, likewise; null items are not tensors"),
        integer("sequence_nr", "Autograd's number, shared by a forward operator and its backward"),
        small("autograd_thread", "PyTorch's number for the thread that `sequence_nr` counts on"),
        integer("category", "NVTX category"),
        repeated(
            "category_name",
            "Its name; for a module, `no_grad` or `evaluation`; for an optimizer, `continued` if "
            "its step began with an earlier update; for a CUDA call that ranktape "
            "recorded, `launch`, or `captured` for a launch while a graph was being captured; "
            "for a compile, its stage: `forward` and then `backward`, `cudagraph`, `lowering` or "
            "`backend`; for a `step` or a `call`, the loop's thread, if it may be another",
        ),
        integer("color", "NVTX colour, as ARGB"),
        text("payload", "NVTX payload, or a call's arguments, as JSON"),
        text("end_payload", "The payload given when the range ended"),
        integer("end_tid", "The thread that ended it, if nsys says that it was another"),
        CORRELATION,
        integer(
            "result",
            "What a CUDA or OS call returned; of a `step` that finished, its number; "
            "of a `request`, its new tokens",
        ),
        repeated("kernel", "The kernel that a call launched, in a run or an XPlane file"),
        repeated(
            "arguments",
            "A convolution's arguments, as JSON with an item for each; null items are not "
            "integers, booleans or lists of them. A compile's `reason` and `callers`",
        ),
    ),
)

COLLECTIVES = Table(
    "collectives",
    "One row for each rank's call of a collective, send or receive",
    (
        PROCESS,
        TID,
        text("name", "`all_reduce`, `all_gather`, `reduce_scatter`, `broadcast`, `send` and so on"),
        text(
            "group_name",
            "The same on all the group's ranks; joins `process_groups`. Outside PyTorch, `nccl:` "
            "and the communicator",
        ),
        integer(
            "seq",
            "Counts from 0 per group; sends and receives count apart, per peer. In a capture, "
            "PyTorch's own number or null; null in a graph replay",
        ),
        integer("bytes", "This rank's share: what it gives to a gather, or gets from a scatter"),
        text("dtype", "Element type"),
        small("peer", "The other rank of a send or receive, or the root"),
        text("backend", "`gloo`, `nccl`, `mpi` and so on; `custom` for another library's kernel"),
        integer("start_ns", "When the rank made the call"),
        integer("enqueued_ns", "When the call returned"),
        integer("end_ns", "When it ended, in success or error; null if that was never seen"),
        text(
            "timing",
            "Where the end comes from: `kernel`, `backend`, or `enqueue` if only the call is known",
        ),
        integer("range_id", "The call's row in `ranges`"),
        text("communicator", "NCCL's id for the group, from NCCL 2.25"),
        integer("gpu_start_ns", "When its first kernel began"),
        integer("correlation_id", "That of its first kernel, which fused collectives share"),
        small("group_peer", "Outside PyTorch, `peer` as the communicator numbers it"),
        text(
            "state",
            "In a [dump](queries.md#dumps-as-tables): `scheduled`, `started`, `completed`, "
            "`failed` or `retired`",
        ),
        small("stated_size", "How many ranks the group has, where the call itself says so"),
    ),
)

PHASES = ("data", "forward", "backward", "optimizer", "collective", "gc", "other")

STEP_BOUNDS = Table(
    "step_bounds",
    "Each finished step of each rank, as its host saw it. Join it to `ranges` by time",
    (
        PROCESS,
        TID,
        text("name", "`step`, or the range or kernel that marks it"),
        integer(
            "step",
            "[The job's own number](pytorch.md#step-numbers), the number in its range's name, "
            "or else counted from 0 at the job's start",
        ),
        START,
        integer("end_ns", "End"),
        text(
            "source",
            "What marks the steps: `optimizer`, `backward`, `data`, `forward`, `request`, "
            "`rollout`, `serving`, `profiler`, "
            "`tensorflow`, `jax`, `range`, `pattern` (a range that repeats) or `kernel` (one that "
            "does). "
            "In `steps`, `summary` is for one of which [only that](monitor.md#look-back) is left",
        ),
    ),
)

STEPS = Table(
    "steps",
    "Each finished step of each rank as the verdict times it: on its busiest GPU, if it has one. "
    "The phases add up to the step; one that nothing marks counts in `other_ns`",
    (
        *STEP_BOUNDS.stored,
        integer("data_ns", "Waiting for a data loader"),
        integer("forward_ns", "In modules and compiled regions"),
        integer("backward_ns", "In the backward pass"),
        integer("optimizer_ns", "In optimizers"),
        integer("collective_ns", "Blocked in a collective"),
        integer("gc_ns", "In Python's garbage collector"),
        integer("other_ns", "The rest, such as the loss, logging and checkpoints"),
    ),
)

PROCESS_GROUPS = Table(
    "process_groups",
    "The groups that each process used",
    (
        PROCESS,
        text("group_name", "As in `collectives`"),
        small("size", "Number of members"),
        Column("ranks", "integer[]", "The members, in the group's order, if all are known"),
        small("group_rank", "This process's place in a communicator made outside PyTorch"),
        text("description", "PyTorch's `group_desc`, such as `mesh_tp`"),
    ),
)

THREADS = Table(
    "threads",
    "The threads that recorded or were named",
    (
        PROCESS,
        TID,
        text("name", "The name given through NVTX, or else the system's"),
        integer("priority", "Its scheduling priority, where known"),
    ),
)

COVERAGE = Table(
    "coverage",
    "When all of a process's events were being recorded. Elsewhere, silence says nothing",
    (PROCESS, START, integer("end_ns", "End; for a killed or running process, its last event")),
)

SAMPLES = Table(
    "samples",
    "Sampled stacks",
    (
        PROCESS,
        TID,
        repeated("name", "The innermost frame"),
        START,
        integer("end_ns", "The same as the start"),
        Column("stack", "varchar[]", "The frames, outermost first"),
        repeated(
            "kind",
            "`cpu` for a running thread's native stack; `python` for any thread's; `exception` for "
            "the traceback that ended a process, with the type as its last frame; `out_of_memory` "
            "for where memory was refused, with who refused it as its last frame",
        ),
        SAMPLED_PID,
        Column("outside_window", "boolean", "True if no window was open; otherwise null"),
    ),
)

CONTEXT_SWITCHES = Table(
    "context_switches",
    "With `--cpuctxsw`, each time that a thread got a core or left one",
    (
        PROCESS,
        TID,
        repeated(
            "name",
            "The thread's state from then on: `running`; `preempted`, if it could have run on; or "
            "`blocked`, which includes the wait for a core after it was woken. A row `unknown` is "
            "no switch: it ends a time in which the thread was not followed",
        ),
        START,
        integer("end_ns", "The same as the start"),
        small("cpu", "The core"),
        SAMPLED_PID,
    ),
)
