"""Runs a framework's own profiler between two stretches of work on the simulated GPU."""

import sys

from gpu_actions import act


def as_xla_would():
    """A CPU build has no CUPTI client."""
    act("other_subscribe other_start launches during 20 sync other_stop other_finalize")


def jax_trace():
    import jax

    with jax.profiler.trace("trace"):
        as_xla_would()


def jax_pgle():
    from jax._src.profiler import PGLEProfiler

    with PGLEProfiler.trace(PGLEProfiler(1, 90)):
        as_xla_would()


def tensorflow():
    import tensorflow as tf

    with tf.profiler.experimental.Profile("trace"):
        as_xla_would()


def proton():
    import triton.profiler as proton

    first, second = (proton.start(name, backend="cupti") for name in ("first", "second"))
    proton.finalize(first)
    act("launches during 20 sync")
    proton.finalize(second)


act("init launches before 10 sync")
globals()[sys.argv[2]]()
act("launches after 30 sync")
