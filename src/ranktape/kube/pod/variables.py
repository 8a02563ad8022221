"""The variables that make a pod's processes record, and their file for native/pod/loader.c."""

import os

from ranktape.kube import layout
from ranktape.kube.patterns import directives_for
from ranktape.kube.pod.pod_info import PodInfo
from ranktape.record.recorder import (
    CUDA_VARIABLE,
    NVTX_VARIABLE,
    find_recorder,
    recording_variables,
)

AGENT = layout.TOOLS / "agent"

# The first two are for a spool, and not in the image. The pod's loader does the work of the others.
_NOT_FOR_PODS = ("RANKTAPE_PYTHON", "RANKTAPE_COPIER", "RANKTAPE_AGENT", "RANKTAPE_PYTHONPATH")
_JOBS_OWN = (
    NVTX_VARIABLE,
    CUDA_VARIABLE,
    "CUBLAS_NVTX_LEVEL",
    "CUBLASLT_NVTX_LEVEL",
    "CUDNN_NVTX_LEVEL",
)


def pod_variables(pod: PodInfo, part: str) -> dict[str, str]:
    own = str(find_recorder())
    variables = {
        name: str(layout.LIBRARIES / "libranktape.so") if value == own else value
        for name, value in recording_variables({}, pod.asked.sources, layout.RUN, None).items()
        if name not in _NOT_FOR_PODS
    }
    variables["RANKTAPE_TRACE"] += ",shared" + (
        ",windows" if pod.asked.collecting.has_windows else ""
    )
    if pod.config.monitors:
        variables["RANKTAPE_TRACE"] += ",monitor"
    given = {
        "RANKTAPE_PART": part,
        "RANKTAPE_CONTROL": str(layout.CONTROL),
        "RANKTAPE_JOB_ID": pod.job_key,
        "RANKTAPE_POD": f"{pod.namespace}/{pod.name}",
        "RANKTAPE_POD_NODE": os.environ.get("RANKTAPE_POD_NODE"),
        "RANKTAPE_POD_INDEX": pod.place.index,
        "RANKTAPE_POD_GROUP": pod.place.group,
    }
    return variables | {name: value for name, value in given.items() if value}


def loader_directives(pod: PodInfo, part: str) -> bytes:
    directives = [
        directive for pattern in pod.config.processes for directive in directives_for(pattern)
    ]
    defaults = {it: os.environ[it] for it in pod.config.passed_on if it in os.environ}
    directives += [f"?{name}={value}" for name, value in (defaults | pod.asked.variables).items()]
    for name, value in pod_variables(pod, part).items():
        directives.append(f"{'?' if name in _JOBS_OWN else '='}{name}={value}")
    if pod.asked.collecting.gpu_metrics:
        directives.append(f"&{layout.NVML_RELAY}")
    if pod.asked.sources.needs_agent:
        directives.append(f"<PYTHONPATH={AGENT / 'boot'}")
    return b"".join(os.fsencode(directive) + b"\0" for directive in directives)
