"""Which job a pod is of, and its place in it, from the labels that controllers give it."""

from collections.abc import Mapping
from dataclasses import dataclass

_KUBEFLOW, _JOBSET, _BATCH = "training.kubeflow.org/", "jobset.sigs.k8s.io/", "batch.kubernetes.io/"


@dataclass(frozen=True)
class PodIdentity:
    job: str
    launch: str = ""  # tells this job from an earlier one of its name
    is_alone: bool = False  # no controller is known, so the job's own variables must tell
    index: str = ""
    group: str = ""

    @property
    def name(self) -> str:
        return f"{self.job}/{self.launch}"

    def key(self, namespace: str) -> str | None:
        if self.is_alone:
            return None
        return "/".join(filter(None, [f"kubernetes:{namespace}", self.job, self.launch[:8]]))


def identify_pod(pod: str, labels: Mapping[str, str], owner: str = "") -> PodIdentity:
    """`owner` is the UID of the pod's controller, where that is known."""
    index = labels.get(_BATCH + "job-completion-index", "")
    if name := labels.get(_JOBSET + "jobset-name"):
        group = labels.get(_JOBSET + "job-global-index") or labels.get(_JOBSET + "job-index", "")
        return PodIdentity(name, labels.get(_JOBSET + "jobset-uid", ""), index=index, group=group)
    # Kubeflow's operators set the ranks' variables themselves.
    if name := labels.get(_KUBEFLOW + "job-name"):
        # An MPIJob's launcher belongs to a Job, and its workers to the MPIJob.
        is_mpi = labels.get(_KUBEFLOW + "operator-name", "").startswith("mpi")
        return PodIdentity(name, "" if is_mpi else owner)
    if name := labels.get(_BATCH + "job-name"):
        return PodIdentity(name, labels.get(_BATCH + "controller-uid", ""), index=index)
    if name := labels.get("statefulset.kubernetes.io/pod-name"):
        job, _, ordinal = name.rpartition("-")
        return PodIdentity(job, owner, index=ordinal)
    if version := labels.get("pod-template-hash"):
        return PodIdentity(pod.partition(f"-{version}")[0], version)
    name = labels.get("app.kubernetes.io/name") or labels.get("app")
    return PodIdentity(name or pod, is_alone=True)
