"""What the GPU sampler writes on its tape."""

from typing import TypeAlias

import pynvml

from ranktape.diagnostics.gpu import nvml_code, without
from ranktape.record.metrics.dcgm import DcgmError
from ranktape.record.metrics.gpus import Gpu
from ranktape.record.metrics.probes import UNITS, Readings
from ranktape.record.metrics.sampler_setup import SamplerTape

Failure: TypeAlias = pynvml.NVMLError | DcgmError


def explain(error: Failure, lost: str, gpu: Gpu | None = None) -> tuple[str, str]:
    """A diagnostic's code and detail."""
    if isinstance(error, DcgmError):
        is_plain = error.code == "gpu_activity_unavailable"
        return error.code, str(error) if is_plain else without(lost, str(error))
    code = nvml_code(error.value)
    if code in ("gpu_metrics_unsupported", "gpu_no_permission") and gpu:
        code = (
            "gpu_mig" if gpu.is_split or gpu.parent else "gpu_virtual" if gpu.is_virtual else code
        )
    return code, without(lost, f"NVML error {error.value}, {error}")


class MetricsLog:
    def __init__(self) -> None:
        self._tape = SamplerTape("gpu")
        self.note, self.is_recording = self._tape.note, self._tape.is_recording

    def describe(self, gpu: Gpu) -> None:
        facts = ("uuid", "name", "memory_bytes", "compute_capability", "bus")
        known = {name: value for name in facts if (value := getattr(gpu, name)) is not None}
        self._tape.fact("device", device=gpu.number, **known)

    def add(self, gpu: Gpu, readings: Readings) -> None:
        for name, value in readings.items():
            self._tape.add(name, value, UNITS[name], device=gpu.number)
