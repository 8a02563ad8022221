"""What only a real kubelet or scheduler would cause, as Kubernetes describes it."""

from pathlib import Path

import pytest
from support.workloads import pod

from ranktape.kube.pod.disk_quota import is_short_of_memory
from ranktape.kube.pod_problems import problem_with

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
