"""What the test cluster cannot cause, as Kubernetes describes it."""

from pathlib import Path

import pytest
from support.workloads import pod

from ranktape.kube.owners import has_finished
from ranktape.kube.pod.disk_quota import is_short_of_memory
from ranktape.kube.pod_problems import problem_with
from ranktape.record.metrics.gpus import Gpu, own_gpus

pytestmark = pytest.mark.quick


UNSCHEDULED = {"type": "PodScheduled", "status": "False", "message": 'claim "t" not found'}
UNPULLED = {"name": "ranktape-setup", "state": {"waiting": {"reason": "ImagePullBackOff"}}}


@pytest.mark.parametrize(
    ("labels", "said"),
    [
        ({}, "on the pod's template"),
        ({"ranktape": "true"}, "is 'true'. Give `enabled`"),
        ({"ranktape": "enabled"}, "not injected: no webhook answered"),
    ],
)
def test_why_a_pod_was_not_injected(labels, said):
    assert said in problem_with(pod("a", labels=labels))


@pytest.mark.parametrize(
    ("policy", "status", "said"),
    [
        (None, {}, "dropped the sidecar's restartPolicy"),
        ("Always", {"conditions": [UNSCHEDULED]}, 'it has no node: claim "t" not found'),
        ("Always", {"initContainerStatuses": [UNPULLED]}, "ranktape-setup waits: ImagePullBackOff"),
    ],
)
def test_why_an_injected_pod_does_not_start(policy, status, said):
    given = pod("a") | {"status": status}
    given["spec"]["initContainers"] = [{"name": "ranktape", "restartPolicy": policy}]

    assert said in problem_with(given)


@pytest.mark.parametrize(
    ("limit", "is_short"), [("1000", True), ("2000", False), ("max", False)], ids=str
)
def test_the_sidecar_sees_its_memory_limit_coming(limit, is_short):
    Path("memory.stat").write_text("anon 800\nfile 1200\n")
    Path("memory.max").write_text(f"{limit}\n")

    assert is_short_of_memory(Path()) == is_short


def condition(kind, status="True"):
    return {"status": {"conditions": [{"type": kind, "status": status}]}}


@pytest.mark.parametrize(
    ("owner", "is_finished"),
    [
        (condition("Completed"), True),  # JobSet
        (condition("Succeeded"), True),  # Kubeflow
        (condition("Restarting"), False),
        (condition("Failed", "False"), False),
        ({"status": {"state": {"phase": "Aborted"}}}, True),  # Volcano
        ({"status": {"state": {"phase": "Restarting"}}}, False),
        ({"spec": {"replicas": 0}}, True),
        ({"spec": {"replicas": 2}}, False),
    ],
)
def test_whether_an_operator_has_finished(owner, is_finished):
    assert has_finished(owner) == is_finished


@pytest.mark.parametrize(
    ("given", "most", "own"),
    [
        ("void", 2, [0, 1]),
        ("void", None, [0, 1]),
        ("4,5", 2, [0, 1]),  # the node's numbers
        ("1", 1, [1]),
        ("GPU-b", None, [1]),
        ("void", 1, None),
        ("all", 0, None),
    ],
)
def test_which_of_two_gpus_that_a_container_sees_are_its_own(given, most, own):
    seen = [Gpu(number, None, uuid, None, None) for number, uuid in enumerate("ab")]

    found = own_gpus(seen, given, most)

    assert (found and [gpu.number for gpu in found]) == own
