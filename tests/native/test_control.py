"""Windows, the ring and the preloaded libraries, under sanitizers."""

import time
from pathlib import Path

import pytest
from support.commands import PROGRAMS, run, started
from support.native import program, sanitized_recorder
from support.peers import installed
from support.runs import codes, column, recording, size_on_disk, value

from ranktape.record.control import Control

MEMORY = "address,undefined"


def preloading(name):
    recorder = sanitized_recorder(MEMORY)
    return recording(recorder=recorder) | {
        "RANKTAPE_TRACE": name,
        "LD_PRELOAD": str(recorder.with_name(f"libranktape-{name}.so")),
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
    }


@pytest.mark.slow_except("address")
@pytest.mark.parametrize("sanitizers", [MEMORY, "thread"])
def test_windows_open_and_close_and_the_ring_turns_while_threads_emit(sanitizers):
    control = Control(Path("control").absolute(), is_open=True)
    control.limit(3 << 20, 0)
    variables = recording(recorder=sanitized_recorder(sanitizers))
    variables["RANKTAPE_CONTROL"] = str(control.path)
    command = ["setarch", "--addr-no-randomize", program("concurrency", sanitizers)]
    with started(*command, "busy_threads", 1_000_000, env=variables) as job:
        while job.poll() is None:
            control.close()
            control.open()
            time.sleep(0.01)
        assert (job.returncode, job.stderr.read()) == (0, "")

    assert size_on_disk() < 3.1 * (1 << 20)
    assert value("select count(*) from ranges where name = 'thread'") > 10_000
    assert "oldest_dropped" in codes()


def test_os_calls():
    run(program("waits", MEMORY), env=preloading("osrt") | {"RANKTAPE_OSRT_NS": "10000000"})

    assert column("select name from ranges").count("usleep") == 3


def test_mpi_calls():
    run(installed("mpicc"), f"-fsanitize={MEMORY}", PROGRAMS / "mpi_job.c", "-o", "job")
    variables = [f"{name}={text}" for name, text in preloading("mpi").items()]
    run("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", 3, "env", *variables, "./job")

    assert value("select count(*) from collectives") == 13
