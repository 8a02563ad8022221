"""What each of a host's events is. The format does not say, so its name and its stats must."""

import enum

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.importers.xplane.planes import Events


class EventKind(enum.IntEnum):
    PYTHON = 0
    CUDA_CALL = enum.auto()
    STEP = enum.auto()
    XLA_COLLECTIVE = enum.auto()
    XLA_OPERATOR = enum.auto()
    TENSORFLOW_COLLECTIVE = enum.auto()
    TENSORFLOW_OPERATOR = enum.auto()
    DATA = enum.auto()
    COMPILE = enum.auto()
    NVTX = enum.auto()
    FUNCTION = enum.auto()  # a call of a jitted function, or of a tf.function
    RUNTIME = enum.auto()  # the framework's own work
    ANNOTATION = enum.auto()  # the user's, unless it lies within the framework's work


# For each kind: that of `ranges`, and the domain.
STORED = {
    EventKind.PYTHON: ("python", None),
    EventKind.CUDA_CALL: ("cuda_api", None),
    EventKind.STEP: ("annotation", None),
    EventKind.XLA_COLLECTIVE: ("backend", "XLA"),
    EventKind.XLA_OPERATOR: ("op", "XLA"),
    EventKind.TENSORFLOW_COLLECTIVE: ("backend", "TensorFlow"),
    EventKind.TENSORFLOW_OPERATOR: ("op", "TensorFlow"),
    EventKind.DATA: ("data", "TensorFlow"),
    EventKind.COMPILE: ("compile", "XLA"),
    EventKind.NVTX: ("nvtx", None),
    EventKind.FUNCTION: ("annotation", None),
    EventKind.RUNTIME: ("other", "framework"),
    EventKind.ANNOTATION: ("annotation", None),
}

# XLA names an instruction after its opcode, or after the primitive of JAX that it came from.
_INSTRUCTION = r"^({})(-start)?([._]\d+)*$"
COLLECTIVES = {
    name: _INSTRUCTION.format(instructions) + (f"|:Collective{types}(V\\d)?$" if types else "")
    for name, instructions, types in (
        ("all_reduce", "all[-_]reduce|psum(2|_invariant)?|pmax|pmin", "Reduce"),
        ("all_gather", "all[-_]gather(_invariant)?", "Gather"),
        ("reduce_scatter", "reduce[-_]scatter", "ReduceScatter"),
        ("all_to_all", "all[-_]to[-_]all", "AllToAll"),
        ("broadcast", "collective-broadcast", "Bcast(Send|Recv)"),
        ("send_recv", "collective-permute|ppermute", ""),
    )
}
_TENSORFLOW_OPERATOR = r"^[A-Za-z0-9._][\w./>-]*:_?[A-Z]\w*$"
_NEXT_BATCH = r"^IteratorGetNext(AsOptional)?Op::DoCompute$"
_COMPILE = r"^backend_compile(_and_load)?$"
# The frameworks' entry points from Python, and what has the name of a C++ method.
_RUNTIME = (
    r"::|^(TFE?_|Eager[A-Z]|PJRT_|tf\.constant$|convert_to_tensor$|FunctionRun$|SessionRun$|"
    r"Memory(Dea|A)llocation$|Executor[A-Z]|(Batched)?DevicePut|shard_args$|np\.asarray\(|"
    r"ParseArguments$|Wait for (usage|donation) holds$|unnamed\(-?\d+\)$)"
)


def kinds_of(events: Events) -> IntArray:
    stats, named = events.stats, events.are_named
    is_collective = named("|".join(COLLECTIVES.values()))
    is_instruction = stats.has("hlo_op") & ~named("^end: |:$")
    is_operator = named(_TENSORFLOW_OPERATOR)
    # The frameworks call a thread of their own `NAME/ID`.
    is_pool: BoolArray = events.by_line(["/" in line.name for line in events.lines])
    tests = {
        EventKind.PYTHON: named(r"^\$"),
        EventKind.NVTX: named("^NVTX:"),
        EventKind.CUDA_CALL: stats.has("correlation_id"),
        EventKind.STEP: stats.has("step_num"),
        EventKind.XLA_COLLECTIVE: is_instruction & is_collective,
        EventKind.XLA_OPERATOR: is_instruction,
        # The kernel of the same name only hands the call to another thread.
        EventKind.TENSORFLOW_COLLECTIVE: is_operator & is_collective & stats.has("instance_key"),
        EventKind.TENSORFLOW_OPERATOR: is_operator,
        EventKind.DATA: named(_NEXT_BATCH),
        EventKind.COMPILE: named(_COMPILE),
        EventKind.FUNCTION: named(r"^(Pjit|Pmap)Function\(") | stats.has("tf_function_call"),
        EventKind.RUNTIME: named(_RUNTIME) | stats.has("_src") | is_pool,
    }
    return np.select(list(tests.values()), list(map(int, tests)), int(EventKind.ANNOTATION))
