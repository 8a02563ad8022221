"""Samples the node's GPUs from a process beside the job, so that a failure costs only metrics."""
