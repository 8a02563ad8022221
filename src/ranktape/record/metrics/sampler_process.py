"""Starts and ends a sampler's process, and tells it what to sample."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ranktape.record.process_tree import start_helper
from ranktape.startup import helper_variables

ASSIGNMENT_VARIABLE = "RANKTAPE_SAMPLER"

_TIMEOUT_S = 2


@dataclass(frozen=True)
class Assignment:
    devices: list[str]
    rate_hz: float
    job_pid: int
    shared_as: str  # the samplers that have this in common sample each GPU once between them
    visible: str | None  # the job's CUDA_VISIBLE_DEVICES
    cpu_hz: float = 0
    context_switches: bool = False
    host_metrics: bool = False
    host_period_s: float = 1
    sees_job: bool = True  # false in a sidecar, where `job_pid` only says when to end
    relay: str = ""  # in a sidecar, the socket through which NVML is reached
    most_gpus: int | None = None  # if more are seen there, some are other jobs'


class SamplerProcess:
    def __init__(
        self, assignment: Assignment, recording: Mapping[str, str], module: str = "sampler"
    ) -> None:
        """Starts the sampler in its own session, out of reach of the job's signals."""
        self._process = start_helper(
            [sys.executable, "-P", "-m", f"{__package__}.{module}"],
            env={
                **os.environ,
                **helper_variables,
                **recording,
                ASSIGNMENT_VARIABLE: json.dumps(asdict(assignment)),
            },
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )

    def end(self, at_once: bool = False) -> None:
        """Waits briefly for the sampler, then kills it: a failing driver may never return."""
        try:
            self._process.wait(0 if at_once else _TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_TIMEOUT_S / 4)
