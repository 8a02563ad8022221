"""Real Ray jobs, on a cluster that is already up and on one of their own."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, RANKTAPE, ROOT, report, wait_until
from support.peers import installed
from support.ray_cluster import ADDRESS, offline
from support.runs import codes, column, message, rows

pytestmark = pytest.mark.slow

JOB = [sys.executable, PROGRAMS / "ray_job.py"]
JOINING = f"--address={ADDRESS}"
RANKS = "select rank, task, state from ranks order by rank"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def cluster(shared):
    """`far` has the shared folder as a network's, `apart` lacks it, and `bare` lacks ranktape."""
    with offline() as cluster:
        cluster.start_head()
        (spool := shared.with_name("spool")).mkdir()
        own_disk = f"mount -t tmpfs none {spool} && export TMPDIR={spool}"
        by_srun = "export SLURM_PROCID=2 SLURM_NTASKS=4 SLURM_STEP_ID=0"
        network = f"{installed('bindfs')} {shared} {shared}"
        cluster.add_node("far", f"{network} && {own_disk} && {by_srun}")
        cluster.add_node("apart", f"mount -t tmpfs none {shared}")
        cluster.add_node("bare", f"mount -t tmpfs none {ROOT / 'src'}")
        yield cluster


@pytest.fixture(autouse=True)
def in_shared_folder(shared, tmp_path, monkeypatch):
    (shared / tmp_path.name).mkdir()
    monkeypatch.chdir(shared / tmp_path.name)


def recorded(cluster, *command, verb="profile", **options):
    return cluster.run(*RANKTAPE, verb, "-o", "run", "--html=false", *command, **options)


def printed_as(name, done):
    return json.loads(re.search(f"^{name} (.*)", done.stdout, re.MULTILINE)[1])


def assert_second_is_slow(done):
    [finding] = report()["findings"]
    assert (finding["kind"], finding["ranks"], finding["cause"]) == ("straggler", [1], "data")
    assert finding["cost_ms_per_step"] == pytest.approx(200, rel=0.25)
    assert "Rank 1" in done.stderr
    assert "killed" not in done.stderr
    assert "still running" not in done.stderr
    assert not codes() & {"ray_hook_failed", "ranks_missing", "other_jobs", "other_attempts"}


def ours_in(cluster):
    listed = cluster.run("sh", "-c", "cat /proc/[0-9]*/cmdline; true").stdout
    return re.findall(r"run_copier|run_joining|ranktape\.\w+|-m\0ranktape", listed)


def test_actors_on_a_running_cluster_name_the_slow_rank_and_compute_the_same(cluster):
    done = recorded(cluster, *JOB, "actors", JOINING, "--nodes=head,far")

    assert_second_is_slow(done)
    assert rows(RANKS) == [(0, "Learner", "finished"), (1, "Learner second", "finished")]
    assert column("select host from ranks where rank = 1") == ["far"]
    assert list(Path().glob("run.ranktape/parts/*/spool.json"))
    wait_until(lambda: not ours_in(cluster))
    plain = cluster.run(*JOB, "actors", JOINING, "--fault=none")
    assert printed_as("losses", done) == printed_as("losses", plain)


def test_tasks_that_train_are_ranks(cluster):
    assert_second_is_slow(recorded(cluster, *JOB, "tasks", JOINING))
    assert rows(RANKS) == [(0, "fit", "finished"), (1, "fit", "finished")]


def test_ray_train_on_a_running_cluster(cluster):
    assert_second_is_slow(recorded(cluster, *JOB, "train", JOINING))
    assert rows(RANKS) == [(rank, "RayTrainWorker", "finished") for rank in range(2)]


@pytest.mark.parametrize("kind", ["train", "actors"])
def test_on_a_cluster_of_its_own(kind):
    with offline() as alone:
        assert_second_is_slow(recorded(alone, *JOB, kind))
    assert column("select state from ranks") == ["finished"] * 2


def test_a_monitor_says_the_slow_rank_while_it_runs(cluster):
    recorded(cluster, *JOB, "calls", JOINING, "--nodes=head,far", "--steps=100", verb="monitor")

    said = map(json.loads, Path("run.ranktape/findings.jsonl").read_text().splitlines())
    assert {(it["kind"], *it["ranks"]) for it in said} == {("straggler", 1)}
    assert rows("select rank, count(*) from steps group by all order by all") == [
        (0, 100),
        (1, 100),
    ]


@pytest.mark.parametrize(
    ("kind", "fault", "state"),
    [
        ("actors", "killed", "killed"),
        ("calls", "killed", "killed"),
        ("train", "killed", "killed"),
        ("actors", "raises", "failed"),
        ("train", "raises", "failed"),
    ],
)
def test_a_worker_that_dies_in_its_work_is_blamed(cluster, kind, fault, state):
    recorded(cluster, *JOB, kind, JOINING, f"--fault={fault}", status=1)

    finding = report()["findings"][0]
    assert (finding["kind"], finding["ranks"]) == ("dead_rank", [1])
    assert column("select state from ranks where rank = 1") == [state]
    assert ("raised ValueError at steps_of" in finding["summary"]) == (fault == "raises")


@pytest.mark.parametrize("hook", ["function", "module"])
def test_the_jobs_settings_hold_on_every_node_and_those_unrecorded_are_named(cluster, hook):
    nodes = ["head", "apart", "bare"]
    done = recorded(cluster, sys.executable, PROGRAMS / "ray_settings.py", ADDRESS, hook, *nodes)

    assert printed_as("seen", done) == [["once", "1", "2", True]] * 3
    assert column("select name from ranges where name = 'seen'") == ["seen"]
    said = column("select message from diagnostics where code = 'ray_node_unrecorded' order by 1")
    assert [text.partition(": ")[2] for text in said] == [
        "ranktape is not installed, or is too old (bare)",
        "the run's folder is not shared (apart)",
    ]


def test_a_node_may_have_ranktape_at_another_path_than_the_driver(cluster):
    driver = ["env", "RANKTAPE_PYTHON=/only/on/the/driver", sys.executable]
    recorded(cluster, *driver, PROGRAMS / "ray_settings.py", ADDRESS, "function", "far")

    assert column("select name from ranges where name = 'seen'") == ["seen"]


def test_each_kind_of_call_counts_as_work_until_it_ends(cluster):
    recorded(cluster, sys.executable, PROGRAMS / "ray_calls.py", ADDRESS)

    assert dict(rows("select task, state from processes where task is not null")) == {
        "Asynchronous returned": "finished",
        "Asynchronous waiting": "killed",
        "Asynchronous raised": "failed",
        "Streaming ended": "finished",
        "Streaming stuck": "killed",
        "Streaming exited": "finished",
    }


def test_a_setup_hook_that_fails_still_fails_its_actor(cluster):
    command = [sys.executable, PROGRAMS / "ray_settings.py", ADDRESS, "fails", "head"]

    assert "the job's own hook fails" in recorded(cluster, *command, status=1).stderr


@pytest.mark.parametrize("node", ["head", "far"])
def test_nothing_is_recorded_or_left_running_after_the_job(cluster, node):
    program = [sys.executable, PROGRAMS / "ray_detached.py", ADDRESS]
    recorded(cluster, *program, "make", node)
    wait_until(lambda: not ours_in(cluster))

    assert cluster.run(*program, "use").stdout.split("\n")[:2] == ["later job", "copied settings"]
    assert column("select name from ranges where kind = 'nvtx'") == ["own job"]
    assert rows("select task, state from processes where task is not null") == [
        ("Kept kept", "detached")
    ]


def test_a_driver_behind_ray_client_is_told_what_to_do(cluster):
    script = "import ray; ray.init('ray://127.0.0.1:1')"
    done = recorded(cluster, sys.executable, "-c", script, status=1)

    assert "Ray Client" in message("ray_driver_elsewhere")
    assert "ray job submit" in done.stderr
