"""Samples the GPUs and the host from processes beside the job, so a failure costs only samples."""
