"""A double of Triton 3.6 that has only its profiler, Proton."""
