"""Every threshold of the analysis of hangs and deaths. docs/hangs.md gives the rules."""

SECOND = 10**9

# A wait is a stall when it is far longer than the job's own steps.
USUAL_STEPS, LONGEST_STEPS = 5, 2  # times the median step; and the longest that the job got over
MIN_STALL_NS = SECOND // 4
MIN_LIVE_STALL_NS = SECOND  # a running job's tapes are read at different moments

SHUTDOWN_NS = 3 * SECOND  # allows for clocks, for sampling, and for Python's own shutdown
CLOCK_ERROR_NS = 2 * SECOND  # between hosts
AFTER_ERROR_NS = SECOND // 10  # a rank seen this long after its call failed had outlived the peer

# Signs of life come about once a second or more, so a few must be missed.
SAMPLER_STOPPED_NS = 3 * SECOND
LIVE_FROZEN_NS = 5 * SECOND
GIL_HELD_NS = 15 * SECOND  # where nobody waits; longer than any period of the stacks
STEP_SILENCE_NS = 5 * SECOND  # within a step, where nobody is seen to wait

# How long normal work may be silent.
SAVING_NS = COMPILING_NS = 1800 * SECOND  # PyTorch's default timeout for gloo
STARTING_NS = 600 * SECOND  # its default timeout for NCCL
WORKING_NS = 60 * SECOND  # an evaluation, or a new epoch that starts the loader's workers
AFTER_SAVING_NS = 30 * SECOND  # as for an upload of the file
LONGEST_BUSY_NS = 600 * SECOND  # operators with no new batch for longer are an endless loop
FIRST_COLLECTIVE_NS = 30 * SECOND  # it also connects the ranks

# Flight-recorder dumps.
LONGEST_DUMPED_STALL_NS = 30 * SECOND  # a pause among the entries, as for a checkpoint, sets no bar
MAX_CALLS_AFTER_FAILURE = 64  # queued calls fail together; a rank that ended more has gone on

# The start of a job.
LIVE_RENDEZVOUS_NS, ENDED_RENDEZVOUS_NS = 5 * SECOND, 3 * SECOND // 2  # ranks start that far apart
SLOW_START_NS = 10 * SECOND  # a start that somebody ended after so long was likely stuck
CALLS_OF_SETUP = 4  # the first collectives, in which ranks wait for rank 0 to fetch the data
