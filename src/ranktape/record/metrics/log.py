"""The sampler's tape. It is begun by the first thing to write, so a standby leaves none."""

import ctypes
import functools
import math
from typing import Any, TypeAlias

import pynvml

from ranktape.agent.recorder import Recorder, label
from ranktape.diagnostics.gpu import nvml_code, without
from ranktape.record.metrics.dcgm import DcgmError
from ranktape.record.metrics.gpus import Gpu
from ranktape.record.metrics.probes import UNITS, Readings
from ranktape.record.recorder import find_recorder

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
        self._noted: set[tuple[str, str]] = set()

    @functools.cached_property
    def _recorder(self) -> Recorder:
        recorder = Recorder(str(find_recorder()))
        if not recorder.start():
            raise SystemExit(1)
        recorder.fact("sampler", of="gpu")
        return recorder

    @functools.cached_property
    def _sample(self) -> Any:
        return self._recorder.function("sample", None, ctypes.c_char_p, ctypes.c_double)

    def describe(self, gpu: Gpu) -> None:
        facts = ("uuid", "name", "memory_bytes", "compute_capability", "bus")
        known = {name: value for name in facts if (value := getattr(gpu, name)) is not None}
        self._recorder.fact("device", device=gpu.number, **known)

    def add(self, gpu: Gpu, readings: Readings) -> None:
        for name, value in readings.items():
            if math.isfinite(value):
                self._sample(
                    label("metric", name, domain=str(gpu.number), detail=UNITS[name]), value
                )

    def note(self, code: str, detail: str) -> None:
        """What is alike for every GPU is said once."""
        if (code, detail) not in self._noted:
            self._noted.add((code, detail))
            self._recorder.diagnostic(code, detail)
