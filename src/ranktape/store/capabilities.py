"""What can be relied on in a process's events. Code asks for these, never for a format's name."""

import enum


class Capability(enum.StrEnum):
    """In SQL, test for one with `'supervised' in capabilities`, on `processes`."""

    # ranktape watched it from start to end: its launch, its exit and the GPUs' metrics are known.
    SUPERVISED = "supervised"
    # Its ranges come from ranktape's hooks in the framework, which mark steps and phases, number
    # autograd's threads, and never pass an operator off as an NVTX range.
    HOOKED = "hooked"
    # Its times are those of its host's clock, which is the same for the host's other processes.
    HOST_CLOCK = "host_clock"
    # Files with no date still count from a common start, and are not moved to start together.
    COMMON_ORIGIN = "common_origin"
    # One process may write several files in turn, one for each cycle of its profiler.
    CYCLES = "cycles"
    # A file is one host's part of a profiling session, and is named after the host.
    SESSIONS = "sessions"
    # Only PyTorch writes the format.
    PYTORCH = "pytorch"
    # nsys can read the file too, so `stats` keeps nsys's range ids and follows its quirks.
    NSYS_ANSWERS = "nsys_answers"
    # It has only its last collectives, with their states at one moment, and no other events.
    LAST_CALLS = "last_calls"


OF_A_TAPE = frozenset({Capability.SUPERVISED, Capability.HOOKED, Capability.HOST_CLOCK})
