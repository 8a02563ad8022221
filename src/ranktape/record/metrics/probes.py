"""The metrics, and how NVML gives each. A probe raises NVMLError rather than return a 0."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pynvml

from ranktape.record.metrics.gpus import Gpu

Readings = dict[str, float]

ACTIVITY = ("SMs Active", "SM Occupancy", "Tensor Active", "DRAM Active")
TRAFFIC = ("PCIe TX", "PCIe RX", "NVLink TX", "NVLink RX")
_THROTTLES = {
    "Throttled by Power": 0x4 | 0x80,
    "Throttled by Heat": 0x20 | 0x40,
    "Throttled by Hardware": 0x8,
}
UNITS = {
    **dict.fromkeys((*ACTIVITY, "GPU Busy", "Memory Busy", *_THROTTLES), "%"),
    **dict.fromkeys(TRAFFIC, "B/s"),
    **dict.fromkeys(("SM Clock", "Memory Clock"), "MHz"),
    "Memory Used": "B",
    "Power": "W",
    "Temperature": "°C",
}
ACTIVITY_PERIOD_S = 0.2  # GPM's samples must be more than 100 ms apart

_PCIE_PERIOD_S = 2.0  # each direction blocks for 20 ms
_ALL_LINKS = 0xFFFFFFFF
_GPM_METRICS = dict(zip((2, 3, 5, 10, 20, 21, 61, 60), ACTIVITY + TRAFFIC, strict=True))


@dataclass(eq=False)
class Probe:
    subject: str  # what is missing if it fails
    read: Callable[[], Readings]
    period_s: float = 0


def basic_probes(gpu: Gpu) -> Iterator[Probe]:
    handle = gpu.handle
    yield Probe("memory", lambda: {"Memory Used": _memory_used(handle)})
    if gpu.parent:
        return
    yield Probe("utilisation", lambda: _utilisation(handle))
    yield Probe("power", lambda: {"Power": _milliwatts(handle) / 1000})
    yield Probe("clocks", lambda: _clocks(handle))
    yield Probe(
        "temperature",
        lambda: {
            "Temperature": pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
        },
    )
    yield Probe("throttle reasons", lambda: _throttles(handle))


def traffic_probes(gpu: Gpu) -> Iterator[Probe]:
    """PCIe and NVLink probes, for a GPU without GPM, which gives these more cheaply."""
    if not gpu.parent:
        yield Probe("PCIe traffic", lambda: _pcie(gpu.handle), _PCIE_PERIOD_S)
        yield Probe("NVLink traffic", _NvLink(gpu.handle).read, ACTIVITY_PERIOD_S)


def gpm_probe(gpu: Gpu) -> Probe | None:
    try:
        if pynvml.nvmlGpmQueryDeviceSupport((gpu.parent or gpu).handle).isSupportedDevice:
            return Probe("SM, tensor-core and DRAM activity", _Gpm(gpu).read, ACTIVITY_PERIOD_S)
    except pynvml.NVMLError:
        pass  # a driver from before GPM
    return None


def _memory_used(handle: Any) -> int:
    """The second version leaves out what the driver reserves, as `nvidia-smi` does."""
    try:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2).used)
    except pynvml.NVMLError:
        return int(pynvml.nvmlDeviceGetMemoryInfo(handle).used)


def _utilisation(handle: Any) -> Readings:
    """The share of time in which any kernel ran, even one block spinning on one SM."""
    rates = pynvml.nvmlDeviceGetUtilizationRates(handle)
    return {"GPU Busy": rates.gpu, "Memory Busy": rates.memory}


def _fields(handle: Any, *fields: tuple[int, int]) -> list[Any]:
    answers = pynvml.nvmlDeviceGetFieldValues(handle, fields)
    for answer in answers:
        if answer.nvmlReturn:
            raise pynvml.NVMLError(answer.nvmlReturn)
    return [answer.value for answer in answers]


def _milliwatts(handle: Any) -> int:
    """The plain query is a mean over a second on most GPUs."""
    try:
        return int(_fields(handle, (pynvml.NVML_FI_DEV_POWER_INSTANT, 0))[0].uiVal)
    except pynvml.NVMLError:
        return int(pynvml.nvmlDeviceGetPowerUsage(handle))


def _clocks(handle: Any) -> Readings:
    clocks = {"SM Clock": pynvml.NVML_CLOCK_SM, "Memory Clock": pynvml.NVML_CLOCK_MEM}
    return {name: pynvml.nvmlDeviceGetClockInfo(handle, clock) for name, clock in clocks.items()}


def _throttles(handle: Any) -> Readings:
    """Each throttle reason as 0 or 100, so that its mean is the share of the time."""
    try:
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
    except pynvml.NVMLError_FunctionNotFound:
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
    return {name: 100 * bool(reasons & bits) for name, bits in _THROTTLES.items()}


def _pcie(handle: Any) -> Readings:
    counters = {
        "PCIe TX": pynvml.NVML_PCIE_UTIL_TX_BYTES,
        "PCIe RX": pynvml.NVML_PCIE_UTIL_RX_BYTES,
    }
    return {
        name: 1000 * pynvml.nvmlDeviceGetPcieThroughput(handle, counter)
        for name, counter in counters.items()
    }


class _NvLink:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._last: tuple[float, list[int]] | None = None

    def read(self) -> Readings:
        sent = pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS
        received = pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS
        totals_kib = [value.ullVal for value in _fields(self._handle, sent, received)]
        now = time.monotonic()
        last, self._last = self._last, (now, totals_kib)
        if last is None:
            return {}
        return {
            name: 1024 * (total - before) / (now - last[0])
            for name, total, before in zip(TRAFFIC[2:], totals_kib, last[1], strict=True)
            if total >= before  # someone may reset the counters
        }


class _Gpm:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        self._has_earlier = False

    def read(self) -> Readings:
        has_earlier, self._has_earlier = self._has_earlier, False
        self._samples.reverse()
        earlier, later = self._samples
        if parent := self._gpu.parent:
            instance = pynvml.nvmlDeviceGetGpuInstanceId(self._gpu.handle)
            pynvml.nvmlGpmMigSampleGet(parent.handle, instance, later)
        else:
            pynvml.nvmlGpmSampleGet(self._gpu.handle, later)
        self._has_earlier = True
        return self._between(earlier, later) if has_earlier else {}

    @staticmethod
    def _between(earlier: Any, later: Any) -> Readings:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_METRICS)
        query.sample1, query.sample2 = earlier, later
        for index, number in enumerate(_GPM_METRICS):
            query.metrics[index].metricId = number
        answers = pynvml.nvmlGpmMetricsGet(query).metrics[: len(_GPM_METRICS)]
        if all(answer.nvmlReturn for answer in answers):
            raise pynvml.NVMLError(answers[0].nvmlReturn)
        return {
            name: answer.value * (2**20 if name in TRAFFIC else 1)
            for name, answer in zip(_GPM_METRICS.values(), answers, strict=True)
            if not answer.nvmlReturn
        }
