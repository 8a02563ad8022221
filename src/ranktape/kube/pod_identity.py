"""Which job a pod is of, and its place in it, from the labels that controllers give it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

_KUBEFLOW, _JOBSET, _BATCH = "training.kubeflow.org/", "jobset.sigs.k8s.io/", "batch.kubernetes.io/"
_VOLCANO, _LWS, _KUEUE = "volcano.sh/", "leaderworkerset.sigs.k8s.io/", "kueue.x-k8s.io/"
# Facts that the table reads as if they were labels. No label's name has a space.
_OWNER, _STATEFUL_SET, _ORDINAL, _DEPLOYMENT = (
    "its owner",
    "its set",
    "its ordinal",
    "its deployment",
)


@dataclass(frozen=True)
class PodIdentity:
    job: str
    launch: str = ""  # tells this job from an earlier one of its name
    is_alone: bool = False  # no controller is known, so the job's own variables must tell
    index: str = ""
    group: str = ""  # each of a job's groups counts its pods from 0
    replica_of: str = ""  # what the user made, if that runs several jobs

    @property
    def name(self) -> str:
        return f"{self.job}/{self.launch}"

    def key(self, namespace: str) -> str | None:
        if self.is_alone:
            return None
        return "/".join(filter(None, [f"kubernetes:{namespace}", self.job, self.launch[:8]]))


@dataclass(frozen=True)
class _Operator:
    """The labels that hold each part of a pod's identity."""

    job: str
    launch: str = ""  # none where a job's pods have different owners
    index: str = ""
    groups: tuple[str, ...] = ()  # the first that is set
    replica: str = ""
    kubeflow_kind: str = ""  # how the operator's name begins


# The first whose job is named decides. An operator comes before the controllers that it builds on.
_OPERATORS = (
    # JobSet, and so TrainJob
    _Operator(
        _JOBSET + "jobset-name",
        _JOBSET + "jobset-uid",
        _BATCH + "job-completion-index",
        (_JOBSET + "job-global-index", _JOBSET + "job-index"),
    ),
    # An MPIJob's launcher belongs to a Job, and its workers to the MPIJob.
    _Operator(_KUBEFLOW + "job-name", kubeflow_kind="mpi"),
    _Operator(_KUBEFLOW + "job-name", _OWNER, _KUBEFLOW + "replica-index", kubeflow_kind="jax"),
    # Kubeflow's other operators set the ranks' variables themselves.
    _Operator(_KUBEFLOW + "job-name", _OWNER),
    _Operator(_VOLCANO + "job-name", _OWNER, _VOLCANO + "task-index", (_VOLCANO + "task-spec",)),
    _Operator("ray.io/cluster", _OWNER),
    _Operator(_LWS + "name", index=_LWS + "worker-index", replica=_LWS + "group-index"),
    _Operator("skypilot-cluster-name"),
    _Operator(_BATCH + "job-name", _BATCH + "controller-uid", _BATCH + "job-completion-index"),
    _Operator(_STATEFUL_SET, _OWNER, _ORDINAL),
    # Kueue also labels the pods of sets, with a name of its own making.
    _Operator(_KUEUE + "pod-group-name", index=_KUEUE + "pod-group-pod-index"),
    _Operator(_DEPLOYMENT, "pod-template-hash"),
)


def identify_pod(
    pod: str, labels: Mapping[str, str], owner: str = "", job: str = ""
) -> PodIdentity:
    """`owner` is the UID of the pod's controller, and `job` its annotation, where it has them."""
    found = _by_operator(pod, labels, owner)
    if not job:
        return found
    # The pods may be of several controllers, each of which counts from 0.
    group = f"{found.job}/{found.group:0>9}" if found.index else ""
    return PodIdentity(job, index=found.index, group=group)


def _by_operator(pod: str, labels: Mapping[str, str], owner: str) -> PodIdentity:
    known = defaultdict(str, {**labels, _OWNER: owner})
    known[_STATEFUL_SET], _, known[_ORDINAL] = known[
        "statefulset.kubernetes.io/pod-name"
    ].rpartition("-")
    if version := known["pod-template-hash"]:
        known[_DEPLOYMENT] = pod.partition(f"-{version}")[0]
    for row in _OPERATORS:
        name, replica = known[row.job], known[row.replica]
        if name and known[_KUBEFLOW + "operator-name"].startswith(row.kubeflow_kind):
            return PodIdentity(
                f"{name}-{replica}" if replica else name,
                known[row.launch],
                index=known[row.index],
                group=next(filter(None, (known[label] for label in row.groups)), ""),
                replica_of=name if replica else "",
            )
    return PodIdentity(known["app.kubernetes.io/name"] or known["app"] or pod, is_alone=True)
