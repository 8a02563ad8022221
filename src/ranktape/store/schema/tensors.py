"""The table of tensors' allocations, and the names in it."""

from ranktape.store.schema.columns import PROCESS, START, Table, integer, repeated, small

ACTIONS = ("allocate", "free", "alive", "total", "refuse")  # as native/tape/format.h numbers them
# In the order in which a chart stacks them.
HOLDERS = (
    *("unknown", "parameters", "buffers", "optimizer", "distributed", "gradients", "other"),
    *("activations", "backward", "update"),
)

TENSORS = Table(
    "tensors",
    "The events of PyTorch's allocators, with [`--memory true`](memory.md), or from a "
    "snapshot or a trace",
    (
        PROCESS,
        repeated(
            "name",
            "`allocate` or `free`; `alive` says again that a tensor exists, perhaps with another "
            "holder; `total` has all that is alive on the device; `refuse` is a failed allocation",
        ),
        START,
        integer("end_ns", "The same as the start"),
        integer("seq", "Counts a process's events. Where it skips, some were not recorded"),
        integer("bytes", "The size that was asked for; in a trace, that of the allocator's block"),
        integer("address", "Pairs a free with its allocation"),
        small("device", "The process's number for the GPU; null for the CPU"),
        repeated(
            "holder", "[Who holds it](memory.md#who-holds-the-memory), as far as was known then"
        ),
        repeated("module", "For an activation, the innermost module that was being called"),
        repeated("line", "The user's line that allocated it, as `function (file:line)`"),
    ),
)
