"""Ranks and attempts, from processes that have the variables that a pod's loader gives them."""

import json
import secrets

import pytest
from support.commands import run, started
from support.runs import recording, rows

from ranktape.kube.pod_identity import identify_pod

pytestmark = pytest.mark.quick


BATCH = {"batch.kubernetes.io/job-name": "j-a-0", "batch.kubernetes.io/controller-uid": "of-job"}
INDEXED = BATCH | {"batch.kubernetes.io/job-completion-index": "3"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "j", "jobset.sigs.k8s.io/job-global-index": "2"}


def kubeflow(operator):
    return {"training.kubeflow.org/job-name": "j", "training.kubeflow.org/operator-name": operator}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (INDEXED, ("kubernetes:n/j-a-0/of-job", "3", "")),
        (INDEXED | JOBSET, ("kubernetes:n/j", "3", "2")),
        (
            {"statefulset.kubernetes.io/pod-name": "my-set-12"},
            ("kubernetes:n/my-set/owner", "12", ""),
        ),
        (kubeflow("tfjob-controller"), ("kubernetes:n/j/owner", "", "")),
        (kubeflow("pytorchjob-controller"), ("kubernetes:n/j/owner", "", "")),
        (kubeflow("mpi-operator"), ("kubernetes:n/j", "", "")),
        (kubeflow("mpi-operator") | BATCH, ("kubernetes:n/j", "", "")),
        ({}, (None, "", "")),
    ],
)
def test_each_controllers_labels_give_the_job_and_the_index(labels, expected):
    place = identify_pod("pod", labels, "owner")

    assert (place.key("n"), place.index, place.group) == expected


def in_pod(name, index="", group="", **more):
    own = {
        "POD": f"n/{name}",
        "POD_INDEX": index,
        "POD_GROUP": group,
        "POD_NODE": "node",
        "JOB_ID": "j",
        "PART": secrets.token_hex(4),
    }
    return recording() | {f"RANKTAPE_{key}": str(it) for key, it in own.items()} | more


def test_a_jobsets_pods_are_counted_through_its_jobs(emit):
    for group, index in [(1, 1), (0, 0), (2, 0), (1, 0)]:
        run(emit, "mark", "m", env=in_pod(f"{group}-{index}", index, group))

    assert rows("select rank, attempt, pod from ranks order by rank") == [
        (rank, 0, f"n/{name}") for rank, name in enumerate(["0-0", "1-0", "1-1", "2-0"])
    ]


def test_a_pods_index_gives_way_to_the_jobs_own_ranks(emit):
    run(emit, "mark", "train", env=in_pod("a", 0, RANK="0", WORLD_SIZE="1"))
    run(emit, "mark", "tidy up", env=in_pod("a", 0))

    assert rows("select name, rank from ranges order by start_ns") == [
        ("train", 0),
        ("tidy up", None),
    ]


def test_a_tfjobs_pods_have_their_tasks(emit):
    cluster = {"chief": ["c"], "worker": ["a", "b"], "ps": ["p"]}
    for role, index in [("ps", 0), ("worker", 1), ("chief", 0), ("worker", 0)]:
        config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        run(emit, "mark", "m", env=in_pod(role, TF_CONFIG=config))

    tasks = ["chief 0", "worker 0", "worker 1", "ps 0"]
    assert rows("select rank, task from ranks order by rank") == list(enumerate(tasks))


def rank_in(name, rank, restarts=0):
    return in_pod(name, RANK=str(rank), WORLD_SIZE="2", TORCHELASTIC_RESTART_COUNT=str(restarts))


def test_restarts_are_attempts_of_the_same_ranks_however_each_pod_counts_them(emit):
    with started(emit, "mark", "m", "pid", "await", env=rank_in("kept", 0)) as first:
        first.stdout.readline()
        run(emit, "mark", "m", "exit", 1, env=rank_in("died", 1), status=1)
        first.communicate("\n")
    run(emit, "mark", "m", "exit", 1, env=rank_in("died at once", 1), status=1)
    with started(emit, "mark", "m", "pid", "await", env=rank_in("kept", 0, restarts=1)) as second:
        second.stdout.readline()
        run(emit, "mark", "m", env=rank_in("new", 1))
        second.communicate("\n")

    assert rows("select attempt, rank, pod from ranks order by all") == [
        (0, 0, "n/kept"),
        (0, 1, "n/died"),
        (1, 0, None),
        (1, 1, "n/died at once"),
        (2, 0, "n/kept"),
        (2, 1, "n/new"),
    ]
