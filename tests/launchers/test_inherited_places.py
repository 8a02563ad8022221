"""Ranks and attempts where a container or an operator sets variables, or starts the job again."""

import json
import shlex
from pathlib import Path

import pytest
from support.commands import run
from support.peers import require_namespaces
from support.runs import recording, rows

from ranktape.runformat.identity import Identity, identify
from ranktape.runformat.part import Part, PartFacts

pytestmark = pytest.mark.quick

ENROOT = {"RANK": "0", "WORLD_SIZE": "1", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"}
MPI = {"OMPI_COMM_WORLD_RANK": "5", "OMPI_COMM_WORLD_SIZE": "8"}


def in_pod(**more):
    return recording() | {"RANKTAPE_JOB_ID": "j", "RANKTAPE_POD": "n/a"} | more


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (ENROOT | MPI, (5, 8)),
        (ENROOT, (0, 1)),
        (ENROOT | MPI | {"WORLD_SIZE": "64"}, (0, 64)),  # a launcher below mpirun
        (ENROOT | MPI | {"TORCHELASTIC_RESTART_COUNT": "0"}, (0, 1)),
    ],
)
def test_a_rank_copied_from_slurm_gives_way_to_mpiruns(variables, expected):
    identity = identify(variables)

    assert (identity.rank, identity.world_size) == expected


def test_a_launcher_with_its_nodes_number_in_rank_is_no_rank(emit):
    for node in range(2):
        ranks = "".join(f"RANK={2 * node + it} WORLD_SIZE=4 {emit} mark m; " for it in range(2))
        variables = in_pod(RANK=str(node), WORLD_SIZE="2", RANKTAPE_PART=f"node{node}")
        run(emit, "mark", "launch", "fork", "exec", "/bin/sh", "-c", ranks, "parent", env=variables)

    assert rows("select attempt, rank from ranks order by all") == [(0, it) for it in range(4)]
    assert rows("select count(*) from processes where role = 'launcher'") == [(2,)]


@pytest.mark.parametrize("index", ["0", ""])
@pytest.mark.parametrize(("lives", "attempts"), [(2, [0, 1]), (1, [0])])
def test_a_restarted_container_is_a_new_attempt(emit, index, lives, attempts):
    require_namespaces()
    sidecars = PartFacts("a", "j", 0, 0, 1, Identity(job_key="j", key_is_given=True))
    Part(Path("run.ranktape/parts/pod")).create(sidecars, None)
    work = shlex.join([str(emit), "mark", "m"])
    script = f"sleep 0.02; {'; '.join([work] * (2 // lives))}; true"  # a start is counted in 10 ms
    for _ in range(lives):
        container = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script]
        run(*container, env=in_pod(RANKTAPE_POD_INDEX=index, RANKTAPE_PART="pod"))

    assert rows("select distinct attempt from processes order by all") == [(n,) for n in attempts]


def test_named_groups_of_pods_are_counted_on(emit):
    for task, index in [("worker", 1), ("master", 0), ("worker", 0)]:
        name = f"{task}-{index}"
        place = {"RANKTAPE_POD_GROUP": task, "RANKTAPE_POD_INDEX": str(index)}
        run(emit, "mark", "m", env=in_pod(**place, RANKTAPE_POD=name, RANKTAPE_PART=name))

    assert rows("select rank, pod from ranks order by rank") == list(
        enumerate(["master-0", "worker-0", "worker-1"])
    )


def test_each_task_of_a_sparse_tensorflow_cluster_has_a_rank_of_its_own(emit):
    servers = ["p0:1", "p1:1"]
    for role, index in [("ps", 1), ("worker", 2), ("ps", 0), ("worker", 0)]:
        cluster = {"worker": {index: "w:1"}, "ps": servers}
        if role == "ps":
            cluster = {"worker": {}, "ps": [servers[index]]}
        config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        run(emit, "mark", "m", env=in_pod(TF_CONFIG=config, RANKTAPE_PART=f"{role}{index}"))

    assert rows("select attempt, rank, task from ranks order by rank") == [
        (0, 0, "worker 0"),
        (0, 2, "worker 2"),
        (0, 3, "ps 0"),
        (0, 4, "ps 1"),
    ]


@pytest.mark.parametrize("variable", ["TRAINING_JOB_NAME", "SKYPILOT_TASK_ID"])
def test_jobs_with_one_master_are_told_apart_by_their_platforms_name(emit, variable):
    for rank, job in enumerate(["first", "second"]):
        place = {"RANK": str(rank), "WORLD_SIZE": "2", "MASTER_ADDR": "algo-1", variable: job}
        run(emit, "mark", "m", env=recording() | place)

    assert rows("select ranks from jobs") == [(1,), (1,)]
