"""The list of what cannot be proved without a GPU, and the running of it."""

import functools
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ranktape.check import driver_checks as driver
from ranktape.check import holder_checks as holder
from ranktape.check import library_checks as library
from ranktape.check import long_run_checks as long_run
from ranktape.check import memory_checks as memory
from ranktape.check import monitor_checks as monitor
from ranktape.check import overhead_checks as overhead
from ranktape.check import sharing_checks as sharing
from ranktape.check import stop_checks as stop
from ranktape.check import training_checks as training
from ranktape.check.environment import Environment
from ranktape.check.isolation import isolated
from ranktape.check.result import Check, Outcome
from ranktape.check.runner import USERS, OutOfTime, Runner
from ranktape.check.trials import TrialFailed


@dataclass(frozen=True)
class _Entry:
    function: Callable[[Runner], Outcome]
    timeout_s: float = 30  # for its jobs, with --quick
    needs_pytorch: bool = False


def _with_pytorch(function: Callable[[Runner], Outcome], timeout_s: float = 75) -> _Entry:
    return _Entry(function, timeout_s, needs_pytorch=True)


# The most telling come first, since the time may not suffice for all.
CHECKS = {
    "injection": _Entry(driver.injection),
    "train": _with_pytorch(training.train),
    "joins": _with_pytorch(training.joins),
    "hang": _Entry(stop.hang),
    "hang-in-copy": _Entry(stop.hang_in_copy),
    "long-wait": _Entry(stop.long_wait),
    "kill": _Entry(stop.kill),
    "clock": _Entry(driver.clock),
    "graphs": _Entry(driver.graphs),
    "beside-torch": _with_pytorch(sharing.beside_torch),
    "beside-cpu-only": _with_pytorch(sharing.beside_cpu_only),
    "cuda-overhead": _with_pytorch(overhead.cuda_overhead, 90),
    "overhead": _with_pytorch(overhead.default_overhead, 90),
    "gpu-bound": _with_pytorch(overhead.gpu_bound_overhead, 90),
    "against-torch": _with_pytorch(overhead.against_profiler, 90),
    "two-ranks": _with_pytorch(training.two_ranks, 90),
    "monitor-times": _with_pytorch(monitor.times),
    "monitor-no-wait": _with_pytorch(monitor.never_waits),
    "monitor-graphs": _with_pytorch(monitor.graphs),
    "monitor-straggler": _with_pytorch(monitor.straggler, 90),
    "monitor-overhead": _with_pytorch(overhead.monitor_overhead, 90),
    "holders": _with_pytorch(holder.holders),
    "holders-beside": _with_pytorch(holder.beside_history),
    "holders-snapshot": _with_pytorch(holder.snapshot),
    "memory-leak": _with_pytorch(memory.leak),
    "memory-fragments": _with_pytorch(memory.fragmentation),
    "memory-caught": _with_pytorch(memory.caught),
    "long-run": _Entry(long_run.by_node, 45),
    "long-run-default": _Entry(long_run.by_default, 45),
    "windows": _Entry(driver.windows),
    "flush-races": _Entry(driver.flush_races),
    "monitor-cuda": _with_pytorch(monitor.kernels_in_full_steps),
    "monitor-cuda-no-wait": _with_pytorch(monitor.never_waits_with_cupti),
    "monitor-cuda-graphs": _with_pytorch(monitor.graphs_with_cupti),
    "monitor-cuda-overhead": _with_pytorch(overhead.monitor_overhead_with_cupti, 90),
    "train-compiled": _with_pytorch(training.train_compiled, 120),
    "joins-compiled": _with_pytorch(training.joins_compiled, 120),
    "jax": _Entry(library.jax, 75),
    "loader-forks": _with_pytorch(library.loader_forks),
    "cublas": _with_pytorch(library.cublas),
    "nccl-hang": _with_pytorch(stop.nccl_hang),
    "metrics": _Entry(driver.metrics),
    "unprivileged": _Entry(driver.unprivileged_activity),
    "mig": _Entry(driver.mig),
    "exit": _Entry(stop.exits),
    "toggling": _Entry(driver.toggling),
    "tracing-costs": _with_pytorch(overhead.tracing_costs, 90),
    "beside-proton": _with_pytorch(sharing.beside_proton),
    "beside-jax": _Entry(sharing.beside_jax_profiler, 75),
}

_FULL_FACTOR = 20  # of each timeout, without --quick
_READING_S = 20  # for a check to read its runs, after its jobs' timeout
_NOT_RUN = "Not run: it did not fit in the time limit"


@dataclass(frozen=True)
class Attempt:
    check: Check
    has_run: bool = True
    traceback: str | None = None
    seconds: float = 0
    folders: tuple[Path, ...] = ()  # of the jobs that it read


def _has_pytorch(runner: Runner) -> Outcome:
    try:
        found = runner.pytorch()
    except TrialFailed as failure:
        return Outcome(False, f"No PyTorch that trains on a GPU was found ({failure})")
    if not found["gpus"]:
        return Outcome(False, f"PyTorch {found['version']} sees no GPU")
    return Outcome(True, f"Version {found['version']}", found)


def _perform(entry: _Entry, runner: Runner) -> Attempt:
    try:
        outcome = entry.function(runner)
    except OutOfTime:
        return Attempt(Check(runner.check, "skipped", _NOT_RUN), has_run=False)
    except TrialFailed as failure:
        return Attempt(Check(runner.check, "failed", f"The trial failed: {failure}"))
    except Exception as error:
        summary = f"The check raised {type(error).__name__}: {error}".partition("\n")[0]
        return Attempt(Check(runner.check, "failed", summary), traceback=traceback.format_exc())
    finally:
        runner.close()
    check = Check(runner.check, "skipped", outcome.summary, figures=outcome.figures)
    if outcome.passed is None:
        return Attempt(check)
    return Attempt(replace(check, status="ok" if outcome.passed else "failed"))


@dataclass(frozen=True)
class Hardware:
    environment: Environment
    python: str
    quick: bool
    folder: Path  # for the jobs' folders
    deadline: float  # by time.monotonic

    def attempts(self, names: Collection[str]) -> Iterator[Attempt]:
        """`pytorch` comes before the first that needs it. If that fails, those are left out."""
        pytorch = None
        for name, entry in CHECKS.items():
            if name not in names:
                continue
            if entry.needs_pytorch and pytorch is None:
                pytorch = self._attempt("pytorch", _with_pytorch(_has_pytorch))
                if pytorch.check.status == "failed":
                    # Without those checks the main job is unproved, so this is no mere skip.
                    remedy = "The checks that need it are not run. Give --python one that works."
                    pytorch = replace(pytorch, check=replace(pytorch.check, remedy=remedy))
                yield pytorch
            if not (entry.needs_pytorch and pytorch and pytorch.check.status == "failed"):
                yield self._attempt(name, entry)

    def _attempt(self, name: str, entry: _Entry) -> Attempt:
        began, factor = time.monotonic(), 1 if self.quick else _FULL_FACTOR
        attempt = Attempt(Check(name, "skipped", _NOT_RUN), has_run=False)
        if began >= self.deadline:
            return attempt
        check_deadline = began + factor * entry.timeout_s
        runner = Runner(
            name,
            self.environment,
            self.python,
            self.quick,
            self.folder,
            check_deadline,
            self.deadline,
        )
        try:
            attempt = isolated(
                functools.partial(_perform, entry, runner),
                min(check_deadline + factor * _READING_S, self.deadline),
            )
        except TrialFailed as failure:
            if time.monotonic() < self.deadline:
                attempt = Attempt(Check(name, "failed", f"The check failed: {failure}"))
        users = sorted(self.folder.glob(f"*/{USERS}"))
        folders = tuple(user.parent for user in users if name in user.read_text().split())
        return replace(attempt, seconds=time.monotonic() - began, folders=folders)
