"""Makes JAX on the CPU launch kernels for each call of a compiled function."""

import os
import types

import device

KERNELS = ("gemm_fusion_dot", "loop_tanh_fusion", "loop_subtract_fusion")


def install():
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax
    from jax._src import profiler

    jit, block, read = jax.jit, jax.block_until_ready, jax.profiler.ProfileData.from_file
    start, stop, session = profiler.start_trace, profiler.stop_trace, types.SimpleNamespace()

    def launching(function):
        compiled = jit(function)

        def call(*arguments):
            for name in KERNELS:
                device.launch(name, 5000)
            return compiled(*arguments)

        return call

    def start_trace(*arguments, **options):
        start(*arguments, **options)
        session.client = device.Profiler()
        session.client.start()

    def stop_trace():
        session.kernels = session.client.stop()
        session.client.close()
        stop()

    def from_file(path):
        line = types.SimpleNamespace(name="Stream #13(Compute)", events=session.kernels)
        gpu = types.SimpleNamespace(name="/device:GPU:0", lines=[line])
        return types.SimpleNamespace(planes=[*read(path).planes, gpu])

    jax.numpy.tanh(0.0)  # imports all that uses the real jit
    jax.jit = launching
    jax.block_until_ready = lambda values: (block(values), device.synchronize())[0]
    profiler.start_trace, profiler.stop_trace = start_trace, stop_trace
    jax.profiler.ProfileData = types.SimpleNamespace(from_file=from_file)
