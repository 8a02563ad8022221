"""Whether a job on this machine would be recorded, and if not, why."""

import contextlib
import os
import platform
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranktape.check.measures import clock_errors_ns
from ranktape.check.result import Check, explained
from ranktape.check.trials import DRIVER_JOB, Job, TrialFailed, tried
from ranktape.diagnostics import Diagnostic
from ranktape.record.filesystems import filesystem_type, spool_root_for
from ranktape.record.recorder import CudaOptions, Sources, find_recorder, has_gpu_driver
from ranktape.util.errors import RanktapeError

TRACING = "GPU tracing"

_LITTLE_SPACE_BYTES = 1 << 30
_ENDLESS_BYTES = 1 << 61  # gVisor's overlay gives the largest number that it can
_FOUND = "CUPTI", "ok"
_PROBE_KERNELS = 10
_NOTABLE_CLOCK_ERROR_NS = 1_000_000
_QUICK_S = 20
_TIMEOUT_S = 120
_OUTPUT_TIMEOUT_S = 5
_CLOCK_SOURCE = Path("/sys/devices/system/clocksource/clocksource0/current_clocksource")
_CHEAP_CLOCKS = ("tsc", "arch_sys_counter", "kvm-clock", "hyperv_clocksource_tsc_page")
_DRIVER_ERRORS = {
    **dict.fromkeys((34, 100), "gpu_driver_missing"),
    **dict.fromkeys((222, 803, 804), "gpu_driver_too_old"),
    **dict.fromkeys((304, 800), "gpu_no_permission"),
}


@dataclass(frozen=True)
class Environment:
    checks: list[Check]
    gpus: list[dict[str, Any]]

    @property
    def can_trace_gpu(self) -> bool:
        return any((check.name, check.status) == (TRACING, "ok") for check in self.checks)

    @property
    def cupti(self) -> str:
        """The path of the libcupti that the job's Python would use, if there is one."""
        return next(
            (check.summary for check in self.checks if (check.name, check.status) == _FOUND), ""
        )


def probe_gpus() -> dict[str, Any]:
    """What nvml_probe.py prints. A `failure` is a diagnostic's code and detail."""
    try:
        with tried(
            Job([sys.executable, "-P", "-m", "ranktape.check.nvml_probe"]), _QUICK_S
        ) as trial:
            return trial.answer
    except TrialFailed as failure:
        return {"failure": ("gpu_metrics_failed", f"NVML: {failure}")}


def check_environment(python: str, output: Path) -> Environment:
    """`python` is the job's, whose packages may hold a libcupti."""
    try:
        recorder = find_recorder()
    except RanktapeError as error:
        return Environment([Check("Recorder", "failed", str(error).rstrip("."))], [])
    nvml = probe_gpus()
    checks = [
        Check("Recorder", "ok", f"{platform.system()} {platform.release()}, {platform.machine()}"),
        *_gpu_checks(nvml, python, recorder),
        _clock(),
        _output(output),
    ]
    return Environment(checks, nvml.get("gpus", []))


def _gpu_checks(nvml: dict[str, Any], python: str, recorder: Path) -> Iterator[Check]:
    if not has_gpu_driver():
        yield explained("Driver", "failed", Diagnostic("gpu_driver_missing"))
        yield _cupti(python, recorder)
        yield Check(TRACING, "skipped", "It needs a driver")
        return
    failure = Diagnostic(*nvml["failure"]) if "failure" in nvml else None
    if failure and failure.code == "gpu_driver_missing":
        yield explained("Driver", "failed", Diagnostic(failure.code))
    elif failure:
        yield Check("Driver", "warning", "It is there, but NVML does not answer")
    else:
        yield Check("Driver", "ok", f"Version {nvml['driver']}")
        yield _gpus(nvml)
    yield _permissions()
    yield (cupti := _cupti(python, recorder))
    if cupti.code == "cupti_missing":
        yield Check(TRACING, "skipped", "It needs CUPTI")
    else:
        found = {"RANKTAPE_CUPTI": cupti.summary} if cupti.status == "ok" else {}
        yield _tracing(python, found)
    if failure:
        yield explained("GPU metrics", "warning", failure)
    elif "activity" in nvml:
        summary = f"From NVML, with SM, tensor-core and DRAM activity from {nvml['activity']}"
        yield Check("GPU metrics", "ok", summary)
    elif "no_activity" in nvml:
        yield explained("GPU metrics", "warning", Diagnostic(*nvml["no_activity"]))


def _gpus(nvml: dict[str, Any]) -> Check:
    if nvml["problems"]:
        return explained("GPUs", "warning", Diagnostic(*nvml["problems"][0]))
    if not nvml["gpus"]:
        return Check("GPUs", "failed", "None", "A container needs `--gpus` or a GPU request.")
    models = Counter(describe_gpu(gpu) for gpu in nvml["gpus"])
    return Check("GPUs", "ok", "; ".join(f"{count} x {model}" for model, count in models.items()))


def describe_gpu(gpu: dict[str, Any]) -> str:
    traits = [gpu["name"] or "GPU"]
    traits += [f"{gpu['memory_bytes'] / 2**30:.0f} GiB"] if gpu["memory_bytes"] else []
    return ", ".join(traits + ["split by MIG"] * gpu["is_split"] + ["vGPU"] * gpu["is_virtual"])


def _permissions() -> Check:
    nodes = [*Path("/dev").glob("nvidia[0-9c]*"), *Path("/dev").glob("nvidia-uvm")]
    closed = [
        str(node)
        for node in nodes
        if node.is_char_device() and not os.access(node, os.R_OK | os.W_OK)
    ]
    if closed:
        note = Diagnostic("gpu_no_permission", f"no access to {', '.join(sorted(closed))}")
        return explained("Permissions", "warning", note)
    summary = "No device file is closed to this user"
    with contextlib.suppress(OSError):
        if "RmProfilingAdminOnly: 1" in Path("/proc/driver/nvidia/params").read_text():
            summary += "; counters are for administrators only, but tracing needs none"
    return Check("Permissions", "ok", summary)


def _cupti(python: str, recorder: Path) -> Check:
    try:
        with tried(Job([python, DRIVER_JOB, "find_cupti", recorder]), _TIMEOUT_S) as trial:
            answer = trial.answer
    except TrialFailed as failure:
        return explained("CUPTI", "failed", Diagnostic("cupti_failed", f"on loading, {failure}"))
    if "path" in answer:
        return Check("CUPTI", "ok", answer["path"])
    return explained("CUPTI", "failed", Diagnostic("cupti_missing", answer.get("failure", "")))


def _tracing(python: str, variables: dict[str, str]) -> Check:
    """Checks that kernels arrive: in some sandboxes every call succeeds and none does."""
    for note in Sources(nvtx=False, cuda=CudaOptions()).shortfalls(os.environ):
        return explained(TRACING, "failed", note)
    command = [python, DRIVER_JOB, "basics", _PROBE_KERNELS, 1000]
    try:
        with tried(Job(command, ["--trace=cuda"], variables=variables), _TIMEOUT_S) as trial:
            kernels = trial.value("select count(end_ns) from kernels")
            version = trial.value("select max(cupti_version) from processes")
            problem = trial.problem()
            errors_ns = clock_errors_ns(trial)
    except TrialFailed as failure:
        if code := _DRIVER_ERRORS.get(failure.answer.get("result", 0)):
            return explained(TRACING, "failed", Diagnostic(code, str(failure)))
        remedy = "Check that a CUDA program runs here without ranktape."
        return Check(TRACING, "failed", f"The trial failed: {failure}", remedy)
    if kernels == _PROBE_KERNELS:
        summary = f"{kernels} kernels were launched and timed, with CUPTI API version {version}"
        for direction, error_ns in errors_ns.items():
            if error_ns > _NOTABLE_CLOCK_ERROR_NS:
                summary += f", but the GPU's clock is {error_ns / 1e6:.1f} ms {direction}"
        return Check(TRACING, "ok", summary)
    return explained(TRACING, "failed", problem or Diagnostic("cuda_not_started"))


def _clock() -> Check:
    try:
        source = _CLOCK_SOURCE.read_text().strip()
    except OSError:
        return Check("Clock", "ok", "The system does not name its clock source")
    if source in _CHEAP_CLOCKS:
        return Check("Clock", "ok", source)
    summary = f"{source}, which may take a system call for each event"
    return Check(
        "Clock", "warning", summary, f"If the kernel offers `tsc`, write that to {_CLOCK_SOURCE}."
    )


def _output(output: Path) -> Check:
    from ranktape.record.forked_call import Abandoned, call_with_timeout

    try:
        return call_with_timeout(lambda: _look_at_output(output), _OUTPUT_TIMEOUT_S)
    except Abandoned:
        remedy = "A job would be recorded on the node until it does."
        return Check("Output", "warning", f"{output} does not answer", remedy)


def _room(free_bytes: int) -> str:
    return (
        "no stated limit" if free_bytes > _ENDLESS_BYTES else f"{free_bytes / 2**30:,.1f} GiB free"
    )


def _look_at_output(output: Path) -> Check:
    from ranktape.record.output import prove_writable, refusing

    folder = next(path for path in (output, *output.parents) if os.path.lexists(path)).resolve()
    try:
        with refusing(folder):
            prove_writable(folder)
            spool = spool_root_for(folder)
            free = shutil.disk_usage(folder).free
            spool_free = shutil.disk_usage(spool).free if spool and spool.exists() else free
    except RanktapeError as error:
        return Check("Output", "failed", str(error).rstrip("."))
    kind = filesystem_type(folder)
    summary = f"{folder} is on {kind or 'an unknown filesystem'}, with {_room(free)}"
    if spool:
        summary += f"; tapes are spooled in {spool}, with {_room(spool_free)}"
    figures: dict[str, object] = {"filesystem": kind, "free_bytes": free}
    if min(free, spool_free) < _LITTLE_SPACE_BYTES:
        return Check(
            "Output", "warning", summary, "Free some space, or choose another.", None, figures
        )
    return Check("Output", "ok", summary, figures=figures)
