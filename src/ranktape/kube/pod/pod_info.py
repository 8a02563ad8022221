"""The pod as its added containers see it."""

import contextlib
import json
import os
import secrets
import socket
import time
from dataclasses import dataclass, replace

from ranktape.kube import layout
from ranktape.kube.destination import expanded
from ranktape.kube.pod.disk_quota import DiskQuota
from ranktape.kube.pod_identity import PodIdentity, identify_pod
from ranktape.kube.settings import ParsedFlags, ReadFlags
from ranktape.kube.sidecar_config import SidecarConfig


@dataclass(frozen=True)
class PodInfo:
    config: SidecarConfig
    asked: ParsedFlags
    name: str
    namespace: str
    place: PodIdentity

    @property
    def job_key(self) -> str | None:
        return self.asked.job_id or self.place.key(self.namespace)

    def choose_output(self) -> str:
        """Asked once, since some patterns differ each time."""
        own = {
            "JOB": self.place.job,
            "NAMESPACE": self.namespace,
            "POD_NAME": self.name,
            "POD_NAMESPACE": self.namespace,
            "POD_FULLNAME": f"{self.namespace}_{self.name}",
            "CONTAINER_NAME": self.config.containers[0],
            "PROCESS_NAME": self.place.job,  # a part holds all of a pod's processes
            "TIMESTAMP": str(time.time_ns() // 10**6),
            "UID": secrets.token_hex(4),
        }
        nsys = {"%h": socket.gethostname(), "%p": "1", "%n": "1", "%%": "%"}
        return self.config.output and expanded(self.config.output, {**os.environ, **own, **nsys})


def read_pod_info(read_flags: ReadFlags) -> PodInfo:
    config = SidecarConfig.parse(os.environ.get(layout.CONFIG_VARIABLE, ""))
    asked = read_flags(config.flags, config.monitors)
    if config.monitors:
        collecting = DiskQuota(config.size_bytes).fitted_to_monitor(asked.collecting)
        asked = replace(asked, collecting=collecting)
    asked = replace(asked, collecting=replace(asked.collecting, output=str(layout.RUN)))
    name = os.environ["RANKTAPE_POD"]
    place = identify_pod(name, _labels(), config.owner, config.job)
    return PodInfo(config, asked, name, os.environ["RANKTAPE_POD_NAMESPACE"], place)


def _labels() -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        pairs = (line.partition("=") for line in layout.LABELS.read_text().splitlines())
        return {name: json.loads(value) for name, _, value in pairs}
    return {}
