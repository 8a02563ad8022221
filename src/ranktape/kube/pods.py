"""A job's pods, as the API server describes them."""

import datetime
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ranktape.kube import layout
from ranktape.kube.kubectl import Channel, Kubectl, Unreachable, sentence
from ranktape.kube.objects import Object, listed, mapping
from ranktape.kube.pod_identity import PodIdentity, identify_pod
from ranktape.kube.pod_problems import is_labelled, problem_with
from ranktape.kube.sidecar_config import SidecarConfig
from ranktape.record.sessions import Message
from ranktape.util.errors import RanktapeError

AT_ONCE = 16

_COUNTED = " ranktape's containers count too, and the chart's sidecar.resources sets their size."


class NoSuchJob(RanktapeError):
    def __init__(self, name: str | None, recorded: list[str], has_others: bool) -> None:
        super().__init__(f"no pod is of {name or 'a job that records'}.")
        self.name, self.recorded, self.has_others = name, recorded, has_others


@dataclass(frozen=True)
class Pod:
    raw: Object
    is_gone: bool = False  # it has been deleted since it was described

    @property
    def name(self) -> str:
        return str(self.raw["metadata"]["name"])

    @property
    def namespace(self) -> str:
        return str(self.raw["metadata"]["namespace"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def labels(self) -> Object:
        return mapping(self.raw, "metadata", "labels")

    @property
    def phase(self) -> str:
        return str(mapping(self.raw, "status").get("phase", "Pending"))

    @property
    def has_ended(self) -> bool:
        return self.is_gone or self.phase in ("Succeeded", "Failed")

    @property
    def is_being_deleted(self) -> bool:
        return "deletionTimestamp" in self.raw["metadata"]

    @property
    def sidecar(self) -> Object:
        containers = listed(self.raw, "spec", "initContainers")
        return next(
            (container for container in containers if container["name"] == layout.SIDECAR), {}
        )

    @property
    def output_mount(self) -> tuple[Object, Object]:
        """The sidecar's mount of the output's volume, and that volume. Empty if it has none."""
        for mount in listed(self.sidecar, "volumeMounts"):
            for volume in listed(self.raw, "spec", "volumes"):
                if (mount["mountPath"], mount["name"]) == (str(layout.OUTPUT), volume["name"]):
                    return mount, volume
        return {}, {}

    @property
    def config(self) -> SidecarConfig | None:
        given = [it for it in listed(self.sidecar, "env") if it["name"] == layout.CONFIG_VARIABLE]
        return SidecarConfig.parse(given[0]["value"]) if given else None

    @property
    def place(self) -> PodIdentity:
        owners = [
            it for it in listed(self.raw, "metadata", "ownerReferences") if it.get("controller")
        ]
        owner = config.owner if (config := self.config) else owners[0]["uid"] if owners else ""
        annotated = mapping(self.raw, "metadata", "annotations").get(layout.JOB_ANNOTATION, "")
        return identify_pod(self.name, self.labels, owner, config.job if config else annotated)

    @property
    def can_answer(self) -> bool:
        states = listed(self.raw, "status", "initContainerStatuses")
        is_up = any(
            state["name"] == layout.SIDECAR and "running" in state["state"] for state in states
        )
        return is_up and not self.has_ended

    @property
    def warning(self) -> str:
        return problem_with(self.raw)

    def container_ends(self) -> list[Object]:
        recorded = config.containers if (config := self.config) else []
        return [
            {
                "pod": f"{self.namespace}/{self.name}",
                "code": end["exitCode"],
                "reason": end.get("reason"),
                "start_ns": _time_ns(end["startedAt"]),
                "end_ns": _time_ns(end["finishedAt"]),
            }
            for state in listed(self.raw, "status", "containerStatuses")
            for when in ("lastState", "state")
            if state["name"] in recorded
            and (end := mapping(state, when, "terminated")).get("startedAt")
            and end.get("finishedAt")
        ]


def _time_ns(text: str) -> int:
    return int(datetime.datetime.fromisoformat(text).timestamp()) * 10**9


def find_job(kubectl: Kubectl, name: str | None) -> list[Pod]:
    """A job's pods, by its name or a pod's. With no name, those of the only recorded job."""
    jobs: dict[str, list[Pod]] = defaultdict(list)
    for pod in sorted(map(Pod, kubectl.pods()), key=lambda pod: (len(pod.name), pod.name)):
        if pod.labels.get(layout.LABEL) != "disabled":
            jobs[pod.place.job].append(pod)
    known = sorted(job for job, pods in jobs.items() if any(map(_is_meant, pods)))
    name = name and name.rpartition("/")[2]
    meant = [
        job
        for job, pods in sorted(jobs.items())
        if any(name in (pod.name, pod.place.replica_of) for pod in pods)
    ]
    if name and name not in jobs and len(meant) > 1:
        raise RanktapeError(f"{name} runs several jobs. Name one of {', '.join(meant)}.")
    job = meant[0] if name and meant and name not in jobs else name
    if job in jobs or (not name and len(known) == 1):
        pods = jobs[job or known[0]]
        newest = max(pods, key=lambda pod: pod.raw["metadata"]["creationTimestamp"])
        return [pod for pod in pods if pod.place.launch == newest.place.launch]
    if known and not name:
        raise RanktapeError(f"several jobs are recorded. Name one of {', '.join(known)}.")
    raise NoSuchJob(name, known, bool(jobs))


def why_absent(kubectl: Kubectl, absence: NoSuchJob) -> str:
    name = absence.name
    for event in kubectl.warnings():
        owner = mapping(event, "involvedObject").get("name", "")
        is_own = not name or f"{owner}-".startswith(f"{name}-")
        if is_own and event.get("reason", "").startswith("FailedCreate"):
            cause = sentence(event.get("message", "").removeprefix("Error creating: "))
            is_too_large = re.search("quota|usage per|ratio per", cause)
            return f"{owner} could not make its pods: {cause}" + (_COUNTED if is_too_large else "")
    place = f"the namespace {kubectl.namespace()}"
    problem = f"{place} has no pod of a job called {name}" if name else f"no pod in {place} records"
    if absence.recorded:
        return f"{problem}. Name one of {', '.join(absence.recorded)}."
    if absence.has_others and not name:
        return f"{problem}. Put the label `{layout.LABEL}: enabled` on the job's pod template."
    return (
        f"{problem}. Give -n its namespace, or wait for its pods. If they have been deleted, give "
        "its URL or its volume's folder to `ranktape report`."
    )


def _is_meant(pod: Pod) -> bool:
    return is_labelled(pod.raw) or layout.INJECTED_LABEL in pod.labels


def ask_each(kubectl: Kubectl, pods: list[Pod], request: Message) -> list[Message]:
    """Each pod's answer. One that cannot be had has `failed`, and says why."""

    def ask(pod: Pod) -> Message:
        if not pod.can_answer:
            cause = "it has ended" if pod.has_ended else pod.warning or "it has not started"
            return {"failed": True, "said": cause}
        channel = Channel(kubectl, pod.name)
        try:
            return channel.ask(request)[0]
        except (Unreachable, FileNotFoundError) as error:
            return {"failed": True, "said": str(error)}
        finally:
            channel.close()

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(ask, pods))
