"""Pods with the labels that each operator's source gives them are found as their jobs."""

import pytest
from support.workloads import pod

from ranktape import RanktapeError
from ranktape.cli.kube_flags import read_flags
from ranktape.kube.injection import inject
from ranktape.kube.pods import find_job
from ranktape.kube.settings import from_values

pytestmark = pytest.mark.quick

SETTINGS = from_values({"image": {"repository": "example.com/ranktape"}})


def made(name, owner, labels, **annotations):
    given = pod(name, labels={"ranktape": "enabled"} | labels, **annotations)
    given["metadata"] |= {"namespace": "n", "creationTimestamp": "2026-01-01T00:00:00Z"}
    if owner:
        given["metadata"]["ownerReferences"] = [{"controller": True, "uid": owner}]
    return inject(given, SETTINGS, read_flags).pod


def prefixed(prefix, **labels):
    return {f"{prefix}/{name.replace('_', '-')}": str(value) for name, value in labels.items()}


def of_set(name):
    return {"statefulset.kubernetes.io/pod-name": name}


def volcano(job):
    for task, index in [("master", 0), ("worker", 0), ("worker", 1)]:
        labels = prefixed("volcano.sh", job_name=job, task_spec=task, task_index=index)
        yield made(f"{job}-{task}-{index}", job, labels)


def kuberay(job):
    labels = {"ray.io/cluster": job, "app.kubernetes.io/name": "kuberay"}
    return [made(f"{job}-{name}", job, labels) for name in ("head", "gpu-worker-x", "gpu-worker-y")]


def leader_worker_set(job, group=0):
    for index in range(3):
        name = f"{job}-{group}-{index}" if index else f"{job}-{group}"
        labels = prefixed(
            "leaderworkerset.sigs.k8s.io", name=job, group_index=group, worker_index=index
        )
        labels |= of_set(name) | {"kueue.x-k8s.io/pod-group-name": "leaderworkerset-1a2b3"}
        yield made(name, name.rpartition("-")[0], labels)


def skypilot(job):
    labels = {"skypilot-cluster-name": job, "parent": "skypilot"}
    return [made(f"{job}-{name}", None, labels) for name in ("head", "worker1", "worker2")]


def kueue(job):
    for index in range(3):
        labels = prefixed("kueue.x-k8s.io", pod_group_name=job, pod_group_pod_index=index)
        yield made(f"{job}-pod{index}", None, labels)


def train_job(job):
    for number, part, index in [(0, "dataset-initializer", 0), (1, "node", 0), (1, "node", 1)]:
        inner = f"{job}-{part}-0"
        labels = prefixed(
            "jobset.sigs.k8s.io",
            jobset_name=job,
            jobset_uid=job,
            job_index=0,
            job_global_index=number,
        )
        labels |= prefixed(
            "batch.kubernetes.io", job_name=inner, controller_uid=inner, job_completion_index=index
        )
        yield made(f"{inner}-{index}-x", inner, labels)


def jax_job(job):
    for index in range(3):
        labels = prefixed(
            "training.kubeflow.org",
            job_name=job,
            operator_name="jaxjob-controller",
            replica_index=index,
        )
        yield made(f"{job}-worker-{index}", job, labels)


def annotated(job):
    for name in (f"{job}-actors-0", f"{job}-learners-0", f"{job}-learners-1"):
        yield made(name, name[:-2], of_set(name), job=job)


class Listing:
    def __init__(self, *groups):
        self._pods = [each for group in groups for each in group]

    def pods(self):
        return self._pods


@pytest.mark.parametrize(
    ("operator", "indexes"),
    [
        (volcano, ["0", "0", "1"]),
        (kuberay, ["", "", ""]),
        (leader_worker_set, ["0", "1", "2"]),
        (skypilot, ["", "", ""]),
        (kueue, ["0", "1", "2"]),
        (train_job, ["0", "0", "1"]),
        (jax_job, ["0", "1", "2"]),
        (annotated, ["0", "0", "1"]),
    ],
)
def test_a_name_finds_just_that_jobs_pods(operator, indexes):
    own = list(operator("train"))
    listing = Listing(own, operator("other"))

    found = find_job(listing, "train")

    assert sorted(it.name for it in found) == sorted(it["metadata"]["name"] for it in own)
    [key] = {it.place.key("n") for it in found}
    assert key not in (None, find_job(listing, "other")[0].place.key("n"))
    assert sorted(it.place.index for it in found) == indexes
    assert len({(it.place.group, it.place.index) for it in found}) == (3 if indexes[0] else 1)
    assert find_job(listing, found[-1].name) == find_job(listing, found[0].place.job) == found


def test_each_group_of_a_leader_worker_set_is_a_job():
    listing = Listing(leader_worker_set("train", 0), leader_worker_set("train", 1))

    assert [it.name for it in find_job(listing, "train-1")] == ["train-1", "train-1-1", "train-1-2"]
    with pytest.raises(RanktapeError, match="Name one of train-0, train-1"):
        find_job(listing, "train")


def test_a_jobs_name_must_do_as_a_files_and_is_no_default_of_the_chart():
    with pytest.raises(RanktapeError, match="`job` is 'a/b'"):
        made("a", None, {}, job="a/b")
    with pytest.raises(RanktapeError, match="ranktape/job"):
        from_values({"profile": {"job": "all"}})
