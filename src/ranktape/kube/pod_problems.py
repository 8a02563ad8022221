"""What the API server's description of a pod says is wrong with its recording."""

from ranktape.kube import layout
from ranktape.kube.injection import is_injected
from ranktape.kube.objects import Object, listed, mapping

_LABEL_IT = f"Put `{layout.LABEL}: enabled` on the pod's template, not on the job, and make it anew"
_NO_WEBHOOK = (
    "no webhook answered when it was made. Check that the chart is installed and its pods are "
    "ready, then make it anew"
)
_NO_SIDECAR = (
    "it will never start: the cluster, an operator or another webhook has dropped the sidecar's "
    "restartPolicy, which is known from Kubernetes 1.29. Upgrade that, or run without ranktape"
)
_CUT_SHORT = (
    "its sidecar was killed, perhaps before it had sent all of the trace. "
    f"See `kubectl logs POD -c {layout.SIDECAR}`"
)


def is_labelled(pod: Object) -> bool:
    labels = mapping(pod, "metadata", "labels")
    return any(labels.get(enabling_label) == "enabled" for enabling_label in layout.ENABLING_LABELS)


def problem_with(pod: Object) -> str:
    """What is wrong with the pod's recording, or an empty string."""
    noted = str(mapping(pod, "metadata", "annotations").get(layout.WARNING_ANNOTATION, ""))
    if not is_injected(pod):
        return f"not injected: {noted or _why_passed_over(pod)}"
    if not _sidecar_among(listed(pod, "spec", "initContainers")).get("restartPolicy"):
        return _NO_SIDECAR
    sidecar = _sidecar_among(listed(pod, "status", "initContainerStatuses"))
    if undelivered := delivery_failure(pod):
        return undelivered
    if mapping(sidecar, "state", "terminated").get("exitCode"):
        return _CUT_SHORT
    return why_waiting(pod) or noted


def delivery_failure(pod: Object) -> str:
    """Why the output lacks the end of the trace, as the sidecar left it in the pod's status."""
    sidecar = _sidecar_among(listed(pod, "status", "initContainerStatuses"))
    return str(mapping(sidecar, "state", "terminated").get("message", ""))


def why_waiting(pod: Object) -> str:
    for condition in listed(pod, "status", "conditions"):
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return f"it has no node: {condition.get('message') or condition.get('reason')}"
    for kind in ("initContainerStatuses", "containerStatuses"):
        for state in listed(pod, "status", kind):
            waiting = mapping(state, "state", "waiting")
            reason = waiting.get("reason", "PodInitializing")
            if state["name"].startswith(layout.SIDECAR) and reason != "PodInitializing":
                return f"its container {state['name']} waits: {waiting.get('message') or reason}"
    return ""


def _why_passed_over(pod: Object) -> str:
    if is_labelled(pod):
        return _NO_WEBHOOK
    labels = mapping(pod, "metadata", "labels")
    for name in layout.ENABLING_LABELS:
        if name in labels:
            return f"its label {name} is {labels[name]!r}. Give `enabled`"
    return f"it has no label. {_LABEL_IT}. If its namespace has the label, {_NO_WEBHOOK}"


def _sidecar_among(containers: list[Object]) -> Object:
    return next((container for container in containers if container["name"] == layout.SIDECAR), {})
