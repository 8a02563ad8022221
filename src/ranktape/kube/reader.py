"""A short-lived pod through which a volume is read once the job's own pods have ended."""

import contextlib
import json
import time
from collections.abc import Iterator

from ranktape.kube import layout
from ranktape.kube.kubectl import Kubectl
from ranktape.kube.objects import Object, mapping
from ranktape.kube.pod_problems import why_waiting
from ranktape.kube.pods import Pod
from ranktape.util.errors import RanktapeError

_LIFETIME_S = 4 * 3600
_START_S = 300
# The service account may bring the right to mount the volume, or to run as that user.
_KEPT = ("securityContext", "serviceAccountName", "imagePullSecrets", "nodeSelector", "tolerations")
_KEPT_ANNOTATIONS = ("gke-gcsfuse/",)  # GKE mounts a bucket only in pods that have these


def _manifest(like: Pod) -> Object:
    spec, sidecar = like.raw["spec"], like.sidecar
    mount, volume = like.output_mount
    container = {it: sidecar[it] for it in ("name", "image", "imagePullPolicy", "securityContext")}
    container |= {
        "command": ["sleep", str(_LIFETIME_S)],
        "volumeMounts": [mount | {"readOnly": True}],
        "resources": sidecar.get("resources", {}),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "generateName": "ranktape-reader-",
            "labels": {layout.LABEL: "disabled"},
            "annotations": {
                name: value
                for name, value in mapping(like.raw, "metadata", "annotations").items()
                if name.startswith(_KEPT_ANNOTATIONS)
            },
        },
        "spec": {key: spec[key] for key in _KEPT if key in spec}
        | ({"nodeName": spec["nodeName"]} if "hostPath" in volume else {})
        | {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "containers": [container],
            "volumes": [volume],
        },
    }


def _newest_warning(kubectl: Kubectl, pod: str) -> str:
    """A mount that fails is told only in an event."""
    name = pod.rpartition("/")[2]
    events = (it for it in kubectl.warnings() if mapping(it, "involvedObject").get("name") == name)
    return str(next(events, {}).get("message", ""))


@contextlib.contextmanager
def reader_like(kubectl: Kubectl, pod: Pod) -> Iterator[str]:
    """Runs a pod with the sidecar's image, user and volume, and yields its name."""
    name = kubectl.run("create", "--filename=-", "--output=name", given=_manifest(pod)).strip()
    try:
        deadline, raw = time.monotonic() + _START_S, dict[str, object]()
        while mapping(raw, "status").get("phase") != "Running":
            if time.monotonic() > deadline or Pod(raw).has_ended:
                cause = _newest_warning(kubectl, name) or why_waiting(raw) or "no reason was given"
                raise RanktapeError(f"{name}, which was to read the volume, did not start: {cause}")
            time.sleep(0.3)
            raw = json.loads(kubectl.run("get", name, "--output=json"))
        yield name.rpartition("/")[2]
    finally:
        with contextlib.suppress(RanktapeError):
            kubectl.run("delete", name, "--wait=false")
