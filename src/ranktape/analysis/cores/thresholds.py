"""Every threshold of the cause `cpu`. benchmarks/starved_ranks.py scores a change to any."""

# Whether an excess is a wait for a core.
EXPLAINS = 0.7  # of the excess must be waiting or running; the rest may be sleep
MIN_WAITED = 0.45  # of the excess; a thread that often loses its core also runs up to half slower
MORE_WORK, MORE_WORK_OF_EXCESS = 0.75, 0.1  # of the peers' time on a core; cold caches add less
MAX_UNSEEN = 0.7  # of the excess may be in a GPU's backward pass, which another thread launches
HINTS = 0.1  # of the excess: the loop's thread has only its share of a pool's wait
MIN_COVERED = 0.3  # of the steps' time must lie between readings, which begin with the second step
MAX_STEPS_PER_READING = 2  # with more, the readings do not show who waited in which step

# Ranks that all wait.
MIN_SHARED = 0.2  # of a step; a backend's threads take a core for less
MIN_SHARED_NS = 8e6  # a few of the scheduler's slices

# What takes the cores.
MIN_THROTTLED = 20  # per cent of the quota's periods
MIN_TAKEN = 0.15  # cores
MIN_AWAITED = 0.5  # cores, by all of a rank's threads together, for its pool to be too large
MORE_THREADS = 2  # times its peers', for a pool to explain why only that rank is slow
