"""The list of what cannot be proved without a GPU, and the running of it."""

from collections.abc import Callable, Iterator

from ranktape.check.driver_checks import DriverChecks
from ranktape.check.environment import Environment
from ranktape.check.pytorch_checks import PyTorchChecks
from ranktape.check.result import Check, Outcome
from ranktape.check.trials import TORCH_JOB, TrialFailed, ask
from ranktape.errors import RanktapeError

DRIVER_CHECKS = {
    "injection": DriverChecks.injection,
    "kill": DriverChecks.kill,
    "hang": DriverChecks.hang,
    "graphs": DriverChecks.graphs,
    "toggling": DriverChecks.toggling,
    "clock": DriverChecks.clock,
    "exit": DriverChecks.exits,
    "metrics": DriverChecks.metrics,
    "unprivileged": DriverChecks.unprivileged_activity,
    "mig": DriverChecks.mig,
    "long-run": DriverChecks.long_run,
}
PYTORCH_CHECKS = {
    "against-torch": PyTorchChecks.against_profiler,
    "beside-torch": PyTorchChecks.beside_profiler,
    "cuda-overhead": PyTorchChecks.cuda_overhead,
    "overhead": PyTorchChecks.default_overhead,
    "cublas": PyTorchChecks.cublas,
    "nccl-hang": PyTorchChecks.nccl_hang,
}
NAMES = [*DRIVER_CHECKS, *PYTORCH_CHECKS]


def _tried(name: str, check: Callable[..., Outcome], checks: object) -> Check:
    try:
        outcome = check(checks)
    except (TrialFailed, RanktapeError) as failure:
        return Check(name, "failed", f"The trial failed: {failure}")
    if outcome.passed is None:
        return Check(name, "skipped", outcome.summary)
    return Check(
        name, "ok" if outcome.passed else "failed", outcome.summary, figures=outcome.figures
    )


def check_hardware(
    environment: Environment, python: str, names: list[str], quick: bool
) -> Iterator[Check]:
    driver = DriverChecks(python, environment.gpus, quick)
    yield from (_tried(name, it, driver) for name, it in DRIVER_CHECKS.items() if name in names)
    if not (wanted := [name for name in PYTORCH_CHECKS if name in names]):
        return
    try:
        torch = ask([python, TORCH_JOB, "describe", "cuda"])
    except TrialFailed:
        torch = {}
    if not torch.get("gpus"):
        # Without these, overhead and agreement are unproved, so this is no mere skip.
        summary = (
            f"{python} has no PyTorch that sees a GPU, so these did not run: {', '.join(wanted)}"
        )
        yield Check("pytorch", "failed", summary, "Name a Python that has one, with --python.")
        return
    yield Check("pytorch", "ok", f"Version {torch['version']}")
    pytorch = PyTorchChecks(python, torch["gpus"], quick)
    yield from (_tried(name, PYTORCH_CHECKS[name], pytorch) for name in wanted)
