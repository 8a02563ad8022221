"""Every threshold of the findings on memory. docs/memory.md gives the rules."""

MIB, SECOND = 1 << 20, 10**9

# Allocators and caches fill in the first steps.
WARM_UP_STEPS, WARM_UP_SHARE = 2, 0.1
MIN_STEPS, MIN_READINGS = 10, 6
# Less than half of a job shows growth only if it lasts so long; live, any part must.
MIN_PART_NS, MIN_LIVE_NS = 60 * SECOND, 10 * SECOND

# The least growth, in bytes and as a share of the level. malloc's heap wanders by tens of MiB.
MIN_GROWTH = {"gpu": (16 * MIB, 0.01), "other": (64 * MIB, 0.05)}
EVEN = 0.4  # of the mean rise from one quarter to the next: each must have so much
PHASE_FITS = 0.25  # of the growth: one phase's change must be so near it, to be named

URGENT_NS = 24 * 3600 * SECOND  # growth that takes longer to reach its limit is a note

LEAKED = 0.25  # of what is in use at the end: with so much, growth is why memory ran out
OUTSIDE_BYTES, OUTSIDE_SHARE = 2048 * MIB, 0.1  # more than a context and NCCL's buffers take
FULL = 0.9  # of a limit, at the last reading
KILL_SLACK_NS = 2 * SECOND  # between a process's last sign of life and its kill
