"""What a check of gpu-check runs its jobs with: in time, and once only if checks share them."""

import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ranktape.check.environment import Environment
from ranktape.check.trials import DRIVER_JOB, TIMED_JOB, Job, Trial, run_jobs

USERS = "checks.txt"  # in a job's folder: the checks that read it

# Such a job is not begun with less time left, which shorter ones can still use.
FRAMEWORK_START_S = 12


class OutOfTime(Exception):
    """The time limit of the whole command came first, so the check shows nothing."""


@dataclass
class Runner:
    check: str
    environment: Environment
    python: str
    quick: bool
    folder: Path  # lasts for all the checks
    check_deadline: float  # both by time.monotonic
    deadline: float
    trials: list[Trial] = field(default_factory=list)

    @property
    def is_late(self) -> bool:
        return time.monotonic() >= self.check_deadline

    def together(self, jobs: Mapping[str, Job], needs_s: float = FRAMEWORK_START_S) -> list[Trial]:
        """Starts the jobs at once, but for those that an earlier check ran under the same name."""
        new = {self.folder / it: job for it, job in jobs.items() if not (self.folder / it).exists()}
        if new and self.deadline - time.monotonic() < needs_s:
            raise OutOfTime
        trials = [Trial(self.folder / name) for name in jobs]
        self.trials += trials
        for trial in trials:
            trial.folder.mkdir(exist_ok=True)
            with (trial.folder / USERS).open("a") as users:
                print(self.check, file=users)
        ended = run_jobs(new, min(self.check_deadline, self.deadline) - time.monotonic())
        if not ended and self.deadline < self.check_deadline:
            raise OutOfTime
        return trials

    def one(self, name: str, job: Job, needs_s: float = FRAMEWORK_START_S) -> Trial:
        [trial] = self.together({name: job}, needs_s)
        trial.require_success()
        return trial

    def driver(
        self, name: str, *arguments: object, flags: Sequence[str] = (), status: int = 0
    ) -> Trial:
        """Records a function of driver_job.py, with the CUPTI that a framework would bring."""
        cupti = {"RANKTAPE_CUPTI": self.environment.cupti}
        return self.one(name, Job([self.python, DRIVER_JOB, *arguments], flags, status, cupti), 2)

    def has(self, package: str) -> bool:
        job = Job([self.python, DRIVER_JOB, "installed", package])
        return bool(self.one(f"has-{package}", job, needs_s=1).answer["installed"])

    def pytorch(self) -> dict[str, Any]:
        """See `describe` in timed_job.py."""
        return self.one("pytorch", Job([self.python, TIMED_JOB, "describe"])).answer

    def torchrun(self, ranks: int, port: int) -> list[object]:
        """The address is given as a number, since a host's name may not resolve."""
        rendezvous = ["--master_addr=127.0.0.1", f"--master_port={port}"]
        return [
            self.python,
            "-m",
            "torch.distributed.run",
            f"--nproc_per_node={ranks}",
            *rendezvous,
        ]

    def close(self) -> None:
        for trial in self.trials:
            trial.close()


def free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]
