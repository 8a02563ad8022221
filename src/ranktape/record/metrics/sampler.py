"""The GPU sampler's process. Each supervisor starts one, and the first to claim a GPU gets it."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable

import pynvml

from ranktape.record.metrics import probes
from ranktape.record.metrics.dcgm import Dcgm, DcgmError
from ranktape.record.metrics.gpus import Gpu, choose_gpus, list_gpus, own_gpus
from ranktape.record.metrics.log import Failure, MetricsLog, explain
from ranktape.record.metrics.nvml_relay import RelayedNvml, RelayLost
from ranktape.record.metrics.probes import Probe
from ranktape.record.metrics.sampler_process import Assignment
from ranktape.record.metrics.sampler_setup import Claims, begin_sampling
from ranktape.record.plan import HIGHEST_RATE_HZ

_CLAIM_PERIOD_S = 1.0
_RELAY_START_S, _RELAY_POLL_S = 5, 0.1
_FAILURES_BEFORE_GIVING_UP = 5
_FINAL = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_ROUNDS_TO_JUDGE_RATE = 10
_EARLY_S = 0.02  # a probe that is due this soon runs in this round, not the next


class _Sampling:
    """Samples one GPU. A probe that fails is dropped, and the others go on."""

    def __init__(self, gpu: Gpu, log: MetricsLog, dcgm: Callable[[], Dcgm]) -> None:
        self._gpu, self._log = gpu, log
        self._began = time.monotonic()
        self._failures: Counter[Probe] = Counter()
        self._has_answered: set[Probe] = set()
        log.describe(gpu)
        found = list(probes.basic_probes(gpu))
        if gpm := probes.gpm_probe(gpu):
            found += [gpm] if not gpu.is_split else probes.traffic_probes(gpu)
        else:
            found += probes.traffic_probes(gpu)
            try:
                found += [] if gpu.parent else [dcgm().probe(gpu)]
            except DcgmError as error:
                log.note(*explain(error, "SM, tensor-core and DRAM activity"))
        # The slow probes of a node's GPUs are spread over different rounds.
        self._due = {probe: self._began + probe.period_s * (gpu.number % 8) / 8 for probe in found}

    def sample(self) -> None:
        dropped: dict[str, tuple[Failure, list[Probe]]] = {}
        for probe in [
            each for each, due in self._due.items() if due <= time.monotonic() + _EARLY_S
        ]:
            try:
                self._log.add(self._gpu, probe.read())
                self._has_answered.add(probe)
                self._failures[probe] = 0
            except (pynvml.NVMLError, DcgmError) as error:
                result = getattr(error, "value", None)
                self._failures[probe] += 1
                if result == pynvml.NVML_ERROR_GPU_IS_LOST:
                    return self._drop(list(self._due), error, "all metrics")
                if result in _FINAL or self._failures[probe] == _FAILURES_BEFORE_GIVING_UP:
                    dropped.setdefault(str(error), (error, []))[1].append(probe)
            self._due[probe] = time.monotonic() + probe.period_s
        for error_, lost in dropped.values():
            self._drop(lost, error_, ", ".join(probe.subject for probe in lost))
        return None

    def _drop(self, lost: list[Probe], error: Failure, what: str) -> None:
        for probe in lost:
            del self._due[probe]
        if self._has_answered.intersection(lost):
            what += f" of GPU {self._gpu.number} from {time.monotonic() - self._began:,.0f} s on"
        self._log.note(*explain(error, what, self._gpu))


class _Sampler:
    def __init__(self, assignment: Assignment, log: MetricsLog) -> None:
        self._assignment, self._log = assignment, log
        self._claims = Claims(assignment.shared_as)
        self._samplings: list[_Sampling] = []
        self._dcgm: Dcgm | DcgmError | None = None
        self._unclaimed = self._find_gpus()

    def _find_gpus(self) -> list[Gpu]:
        log = self._log
        try:
            gpus = list_gpus(lambda which, error: log.note(*explain(error, f"metrics of {which}")))
        except pynvml.NVMLError as error:
            log.note(*explain(error, "GPU metrics"))
            return []
        visible = self._assignment.visible
        if self._assignment.relay:
            if (own := own_gpus(gpus, visible or "", self._assignment.most_gpus)) is None:
                log.note("pod_gpus_unknown", f"its container sees {len(gpus)} GPUs")
                return []
            gpus, visible = own, None
        chosen, unknown = choose_gpus(gpus, self._assignment.devices, visible)
        if unknown or not chosen:
            log.note("gpu_not_found", ", ".join(filter(None, unknown)) or "there is none")
        return chosen

    def _connected_dcgm(self) -> Dcgm:
        if self._dcgm is None:
            try:
                self._dcgm = Dcgm()
            except DcgmError as error:
                self._dcgm = error
        if isinstance(self._dcgm, DcgmError):
            raise self._dcgm
        return self._dcgm

    def _take_free_gpus(self) -> None:
        for gpu in [gpu for gpu in self._unclaimed if self._claims.take(gpu.uuid)]:
            self._unclaimed.remove(gpu)
            self._samplings.append(_Sampling(gpu, self._log, self._connected_dcgm))
            if self._assignment.rate_hz > HIGHEST_RATE_HZ:
                self._note_rate(HIGHEST_RATE_HZ)

    def _note_rate(self, rate_hz: float) -> None:
        detail = f"{rate_hz:.2g} times a second, not {self._assignment.rate_hz:,g}"
        self._log.note("gpu_metrics_rate_lowered", detail)

    def run(self, job_has_ended: Callable[[float], bool]) -> None:
        period_s = 1 / min(self._assignment.rate_hz, HIGHEST_RATE_HZ)
        rounds, busy_s = 0, 0.0
        while self._samplings or self._unclaimed:
            self._take_free_gpus()
            began = time.monotonic()
            for sampling in self._samplings if self._log.is_recording() else ():
                sampling.sample()
            took_s = time.monotonic() - began
            if self._samplings and busy_s >= 0:
                rounds, busy_s = rounds + 1, busy_s + max(took_s, period_s)
                if rounds >= _ROUNDS_TO_JUDGE_RATE and busy_s > 1.25 * rounds * period_s:
                    self._note_rate(rounds / busy_s)
                    busy_s = -1
            if job_has_ended(max(period_s - took_s, 0) if self._samplings else _CLAIM_PERIOD_S):
                return


def _sample_through_relay(assignment: Assignment, job_has_ended: Callable[[float], bool]) -> None:
    """A container that starts again has a new relay, to which the old handles mean nothing."""
    nvml, log = RelayedNvml(assignment.relay), MetricsLog()
    has_connected, deadline = False, time.monotonic() + _RELAY_START_S
    while True:
        if nvml.connect():
            has_connected = True
            with contextlib.suppress(RelayLost):
                return _Sampler(assignment, log).run(job_has_ended)
        has_ended = job_has_ended(_RELAY_POLL_S)
        if not has_connected and (has_ended or time.monotonic() > deadline):
            return log.note("pod_gpus_unreachable", "nothing answered in the job's container")
        if has_ended:
            return None


if __name__ == "__main__":
    given, job_has_ended = begin_sampling()
    if given.relay:
        _sample_through_relay(given, job_has_ended)
    else:
        _Sampler(given, MetricsLog()).run(job_has_ended)
