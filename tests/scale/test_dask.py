"""A real Dask scheduler with two workers."""

import contextlib
import json
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from simulation import Fault
from support.commands import ROOT, ranktape, run, started, wait_until
from support.peers import require_namespaces
from support.runs import forget_summaries
from support.storage import BUCKET, ObjectServer
from support.verdicts import blamed, report_on, rounded, simulated

from ranktape import RanktapeError
from ranktape.model.breakdown import time_slices
from ranktape.parallel import Resources, Workers, cluster
from ranktape.transfer.storage import Storage

DASK = (sys.executable, "-m", "dask")
TAPES = ROOT / "tests/fixtures/format-1/tapes.ranktape"


@dataclass
class Cluster:
    address: str
    workers: list
    hidden: Path  # a folder that the workers do not share


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"tcp://127.0.0.1:{free.getsockname()[1]}"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    server = ObjectServer(tmp_path_factory.mktemp("storage"))
    with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
        for name, text in server.variables.items():
            patch.setenv(name, text)
        stack.callback(server.stop)
        yield server


@pytest.fixture(scope="module")
def dask(tmp_path_factory, storage):
    import distributed

    address, folder = free_address(), tmp_path_factory.mktemp("dask")
    (hidden := folder / "hidden").mkdir()
    hiding = ("unshare", "-m", "sh", "-c", f'mount -t tmpfs none {hidden} && exec "$@"', "sh")
    if run("unshare", "-m", "true", status=None).returncode:
        hiding = ()
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    local = ("--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = ("worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *local)
    with contextlib.ExitStack() as stack:
        stack.enter_context(started(*DASK, "scheduler", "--host", address, *local, **quiet))
        workers = [stack.enter_context(started(*hiding, *DASK, *worker, **quiet)) for _ in range(2)]
        with distributed.Client(address, timeout=60, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == 2)
        yield Cluster(address, workers, hidden)


@pytest.fixture
def hidden(dask, tmp_path):
    require_namespaces()
    (folder := dask.hidden / tmp_path.name).mkdir()
    return folder


def on_cluster(dask, *inputs):
    """The report, which the workers must have made with no help."""
    done = ranktape("report", "-f", "json", "-o", "out.json", "--scheduler", dask.address, *inputs)
    assert "this process" not in done.stderr
    return rounded(json.loads(Path("out.json").read_text()))


@pytest.mark.slow
def test_traces_in_a_shared_folder(dask, monkeypatch, tmp_path):
    _, path = simulated("traces", ranks=2, steps=8, fault=Fault())

    theirs = on_cluster(dask, path)

    assert blamed(theirs) == [("straggler", [1], "data")]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    assert theirs == rounded(report_on(path))


def test_tapes_in_a_shared_folder(dask):
    for name in ("run", "local"):
        shutil.copytree(TAPES, f"{name}.ranktape")

    assert on_cluster(dask, "run") == rounded(report_on("local"))


@pytest.mark.slow
def test_tapes_in_object_storage(dask, storage, hidden, monkeypatch):
    storage.start()
    shutil.copytree(TAPES, "run.ranktape")
    ranktape("copy", "run.ranktape", url := f"s3://{BUCKET}/run.ranktape")
    monkeypatch.setenv("XDG_CACHE_HOME", str(hidden))

    assert on_cluster(dask, url) == rounded(report_on("run"))
    stored = Storage(url)
    names = list(stored.list_below(stored.path))
    assert any(it.endswith("/ranges.parquet") for it in names)
    assert any("/tapes/" in it for it in names)
    assert not list(hidden.rglob("*.tape"))


@pytest.mark.slow
def test_what_the_workers_cannot_see_is_done_here(dask, hidden):
    shutil.copytree(TAPES, path := hidden / "run.ranktape")

    done = ranktape("report", "--scheduler", dask.address, path)

    assert "done in this process, since a worker cannot read" in done.stderr
    assert done.stdout == ranktape("report", path).stdout


def test_workers_of_another_release_are_refused(dask, monkeypatch):
    monkeypatch.setattr(cluster, "version", lambda _: "99")

    with pytest.raises(RanktapeError, match="Install 99 on all of them"):
        list(Workers(Resources(scheduler=dask.address)).map(abs, [1], 1, 0))


def test_no_scheduler(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)

    with pytest.raises(RanktapeError, match=r"cannot reach a Dask scheduler at tcp://127\.0\.0\.1"):
        list(Workers(Resources(scheduler=free_address())).map(abs, [1], 1, 0))


@pytest.mark.slow_except("tpc")
@pytest.mark.parametrize("scheme", ["tls://", "http://", "tpc://", "tcp:/"])
def test_a_mistyped_scheduler_is_one_line(dask, scheme):
    shutil.copytree(TAPES, "run.ranktape")
    address = dask.address.replace("tcp://", scheme)

    [said] = ranktape("report", "--scheduler", address, "run", status=1).stderr.splitlines()

    assert f"cannot reach a Dask scheduler at {address}" in said


def test_a_slash_may_follow_the_address(dask):
    assert list(Workers(Resources(scheduler=f"{dask.address}/")).map(abs, [-1], 1, 0)) == [1]


def test_a_port_that_does_not_answer(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(RanktapeError, match="does not answer"):
            list(Workers(Resources(scheduler=address)).map(abs, [1], 1, 0))


@pytest.mark.slow
def test_a_worker_is_killed_half_way(dask, monkeypatch):
    """It comes last, since the cluster is left with one worker, and then with none."""

    def result(self, ticket):
        taken.append(ticket.key)
        if len(taken) == 4:
            dask.workers[0].send_signal(signal.SIGKILL)
        return real(self, ticket)

    _, path = simulated(ranks=16, ranks_per_host=4, steps=8, fault=Fault("gc", (11,)))
    ours = rounded(report_on(path))
    forget_summaries()
    taken, real = [], cluster.Cluster.result
    monkeypatch.setattr(time_slices, "LOAD_PER_BATCH", 1)
    monkeypatch.setattr(cluster.Cluster, "result", result)

    theirs = report_on(path, scheduler=dask.address)

    assert len(taken) == 1 + 16  # the steps of all, and each rank's times
    assert blamed(theirs) == [("straggler", [11], "gc")]
    assert rounded(theirs) == ours

    dask.workers[1].kill()
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_S", 0)
    with pytest.raises(RanktapeError, match="has no workers"):
        list(Workers(Resources(scheduler=dask.address)).map(abs, [1], 1, 0))
