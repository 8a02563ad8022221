"""Real TensorFlow jobs, whose ranks are known by TF_CONFIG alone."""

import contextlib
import json
import queue
import socket
import threading

import pytest
from support.commands import PROGRAMS, TIMEOUT_S, profiling, report, unreported
from support.peers import peer
from support.runs import codes, column, rows

QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2"}


@pytest.fixture
def job():
    return [peer("tensorflow", "python"), PROGRAMS / "tensorflow_job.py"]


@pytest.fixture
def start_cluster():
    """Each task gets a wrapper of its own, as in a pod."""
    with contextlib.ExitStack() as stack:

        def start(command, **sizes):
            with contextlib.ExitStack() as ports:

                def address():
                    free = ports.enter_context(socket.create_server(("127.0.0.1", 0)))
                    return f"127.0.0.1:{free.getsockname()[1]}"

                cluster = {role: [address() for _ in range(size)] for role, size in sizes.items()}
            configs = (
                json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
                for role, size in sizes.items()
                for index in range(size)
            )
            return [
                stack.enter_context(profiling(*command, env=QUIET | {"TF_CONFIG": it}))
                for it in configs
            ]

        yield start


def test_keras_3_and_a_loop_of_ones_own(job):
    done = unreported(*job, "alone", env=QUIET)

    # Each function is traced once, and five updates take 2% off the weight each.
    assert done.stdout == f"['train_step', 'update', 'test_step'] {0.98**5:.4f}\n"
    assert rows("select name, list(step order by step) from steps group by 1 order by 2") == [
        ("Model.fit batch", list(range(8))),
        ("Model.fit execution of 4 batches", [8, 9]),
        ("train_step", list(range(10, 15))),
    ]
    assert rows(
        "select count(distinct ranges.start_ns), count(step) from ranges left join steps "
        "on steps.start_ns < ranges.end_ns and ranges.start_ns < steps.end_ns "
        "where kind = 'evaluation'"
    ) == [(2, 0)]
    assert rows("select distinct rank, forward_ns, collective_ns from steps") == [(0, None, None)]
    assert codes() == set()


@pytest.mark.slow
def test_a_slow_worker_and_a_parameter_server(job, start_cluster):
    *workers, server = start_cluster([*job, "served"], worker=2, ps=1)
    said = " ".join("".join(it.communicate()[1] for it in workers).split())

    assert said.count("Rank 1 (node") == 1  # the report does not wait for the server
    assert "longer than the others in a step" in said
    assert "rank role host" in said and " 2 ps " in said
    assert not any(it in said for it in ("forward pass", "loader", "silent"))

    server.terminate()
    assert "Step time" not in server.communicate()[1]
    found = report()
    assert [(it["rank"], it["steps"]) for it in found["ranks"]] == [(0, 100), (1, 12), (2, 0)]
    assert column("select distinct rank from ranges where kind = 'checkpoint'") == [0]
    slowest = found["findings"][0]
    assert (slowest["kind"], slowest["ranks"]) == ("straggler", [1])
    assert slowest["cost_ms_per_step"] > 50
    assert [it["kind"] for it in found["notes"] if 2 in it["ranks"]] == ["idle_rank"]
    assert "killed" not in [it["kind"] for it in found["notes"]]


@pytest.mark.slow
def test_an_eager_loop_has_steps_and_waits_for_its_data(job):
    unreported(*job, "eager", env=QUIET)

    assert rows("select name, count(*) from steps group by all") == [("SGD.apply", 8)]
    assert column("select median(data_ns) from steps")[0] > 5e6
    assert "data_loader" in [advice["kind"] for advice in report()["advice"]]


@pytest.mark.slow
@pytest.mark.parametrize(("slow", "task"), [("worker", "worker 1"), ("ps", "ps 0")])
def test_a_coordinators_slow_task(job, start_cluster, slow, task):
    chief, *others = start_cluster([*job, "coordinated", slow], chief=1, worker=2, ps=1)
    chief.communicate()
    for other in others:
        other.terminate()
        other.communicate()

    found = report()
    assert found["ranks"][0]["steps"] == 500
    [finding] = found["findings"]
    assert (finding["kind"], finding["details"]["task"]) == ("straggler", task)
    assert finding["ranks"] == column(f"select rank from ranks where task = '{task}'")


def test_only_a_worker_is_expected_to_reach_a_window_of_steps():
    cluster = {"worker": ["127.0.0.1:1"], "ps": ["127.0.0.1:2"]}
    for role in cluster:
        config = json.dumps({"cluster": cluster, "task": {"type": role, "index": 0}})
        unreported("-o", role, "--steps", "3:5", "true", env={"TF_CONFIG": config})

    assert column("select task from ranks where state <> 'missing'", "ps") == ["ps 0"]
    assert "window_never_opened" not in codes("ps")
    [said] = column("select message from diagnostics where code = 'window_never_opened'", "worker")
    assert "TensorFlow's steps" in said


@pytest.mark.slow
def test_a_window_and_a_stall_of_mirrored_keras_2(job, start_cluster):
    options = ["--steps", "3:100", "--stall-after", 3]
    workers = start_cluster([*options, *job, "mirrored"], worker=2)
    assert [it.stdout.readline() for it in workers] == ["trained\n"] * 2

    assert (
        column("select list(step order by step) from steps group by rank") == [[3, 4, 5, 6, 7]] * 2
    )
    found = report()
    assert found["findings"] == []
    assert "tensorflow_hook_failed" not in codes()
    assert all(rank["wait_ms"] is not None for rank in found["ranks"])

    for worker in workers:
        print(file=worker.stdin, flush=True)
    stall = first_line_with("steps have stalled", [it.stderr for it in workers])
    assert "Rank 1 (node" in stall
    assert "get_stuck (tensorflow_job.py" in stall
    assert "Rank 0 began a step and did not finish it" in stall


def first_line_with(words, streams):
    lines = queue.SimpleQueue()
    for stream in streams:
        threading.Thread(target=lambda it=stream: list(map(lines.put, it)), daemon=True).start()
    while words not in (line := lines.get(timeout=TIMEOUT_S)):
        pass
    return line
