"""The frameworks that the agent knows, by the names under which a job imports them."""

# The modules whose calls are recorded, each with its adapter in frameworks/.
ADAPTERS = {
    "torch": "pytorch",
    "tensorflow": "tensorflow",
    "jax": "jax",
    "safetensors.torch": "safetensors",
    "transformers.trainer": "trainer",
    "transformers.generation.utils": "generation",
    "accelerate.accelerator": "accelerate",
    "lightning.pytorch.trainer.trainer": "lightning",
    "pytorch_lightning.trainer.trainer": "lightning",
    "deepspeed.runtime.engine": "deepspeed",
    "deepspeed.runtime.pipe.engine": "deepspeed",
    "megatron.training.training": "megatron",
    "megatron.training": "megatron",
}

# A Python that imports none of these is some tool of the job's, and is left out if it is brief.
FRAMEWORKS = (*ADAPTERS, "mxnet", "paddle", "cupy", "mpi4py", "nvtx")

# Likewise, but they start a job's ranks, and to import one is no sign of being a rank.
LAUNCHERS = {"ray": "ray"}

# Besides PyTorch's, the modules that start a CUPTI profiler, each with its hook in profiler.py.
PROFILERS = {
    "triton.profiler.profile": "share_with_proton",
    "jax._src.profiler": "share_with_jax",
    "tensorflow.python.profiler.profiler_v2": "share_with_tensorflow",
}
