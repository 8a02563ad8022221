"""What NVML says of this machine, as JSON. It is run as a program, since NVML may hang."""

import json
import time
from typing import Any

import pynvml

from ranktape.record.metrics.dcgm import Dcgm, DcgmError
from ranktape.record.metrics.gpus import Gpu, list_gpus, optional
from ranktape.record.metrics.log import explain
from ranktape.record.metrics.probes import ACTIVITY_PERIOD_S, basic_probes, gpm_probe

_FACTS = ("number", "name", "uuid", "memory_bytes", "compute_capability", "is_split", "is_virtual")


def _activity_source(gpu: Gpu) -> str:
    if probe := gpm_probe(gpu):
        probe.read()
        time.sleep(ACTIVITY_PERIOD_S)
        probe.read()
        return "GPM"
    Dcgm().probe(gpu)
    return "DCGM"


def describe_machine() -> dict[str, Any]:
    problems: list[tuple[str, str]] = []
    try:
        gpus = list_gpus(lambda which, error: problems.append(explain(error, which)))
    except pynvml.NVMLError as error:
        return {"failure": explain(error, "GPU metrics")}
    for each in gpus:
        for probe in basic_probes(each):
            optional(probe.read)  # a GPU that is failing may hang here
    answer = {
        "driver": optional(pynvml.nvmlSystemGetDriverVersion),
        "gpus": [{name: getattr(gpu, name) for name in _FACTS} for gpu in gpus],
        "problems": problems,
    }
    if gpu := next((gpu for gpu in gpus if not gpu.is_split), None):
        try:
            answer["activity"] = _activity_source(gpu)
        except (pynvml.NVMLError, DcgmError) as error:
            answer["no_activity"] = explain(error, "SM, tensor-core and DRAM activity", gpu)
    return answer


if __name__ == "__main__":
    print(json.dumps(describe_machine()))
