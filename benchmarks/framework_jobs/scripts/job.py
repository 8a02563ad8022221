"""What the scripts share: their settings, the planted fault, the job's own clock and a launcher.

A script runs in a folder that has `plan.json`, and each process appends to `clock.jsonl` there.
This module does not import PyTorch, so that a fault can come before that import.
"""

import atexit
import json
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

# What a real job spends on flushing its logs after a peer died. Without it, a restart would be too
# short to measure within 5%, since the kernel gives a process's start in ticks of 10 ms.
CLEANUP_S = 3.0

_plan = json.loads(Path("plan.json").read_text())
settings = SimpleNamespace(**_plan["settings"])
_fault = _plan["fault"] and SimpleNamespace(**_plan["fault"])
_clock = os.open("clock.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
_calls = Counter()
_attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def rank():
    return int(os.environ.get("RANK", -1))


def _now():
    """The clock on which the kernel gives a process's start."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _start_of(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[19]) / os.sysconf("SC_CLK_TCK")


def note(event, **fields):
    entry = {"event": event, "rank": rank(), "attempt": _attempt, "at": _now(), **fields}
    os.write(_clock, json.dumps(entry).encode() + b"\n")


def _planted_seconds(function):
    call = _calls[function]
    _calls[function] += 1
    if not _fault or function != _fault.function or call < _fault.first_call:
        return 0
    if _fault.ranks and rank() not in _fault.ranks:
        return 0
    if _attempt < _fault.kills:
        note("kill", function=function)
        os.kill(os.getpid(), signal.SIGKILL)
    since_first = call - _fault.first_call
    if since_first % _fault.every:
        return 0
    return _fault.seconds + _fault.growth_s * since_first


@contextmanager
def work(usual_s):
    """Yields how long the calling function is to take, and notes how long it did.

    The caller sleeps or spins by itself, so that it is the innermost frame meanwhile.
    """
    function = sys._getframe(2).f_code.co_qualname
    planted_s = _planted_seconds(function)
    began = _now()
    yield usual_s + planted_s
    spent_s = _now() - began
    note("work", function=function, spent_s=spent_s, usual_s=usual_s, is_planted=planted_s > 0)


@contextmanager
def waiting():
    """Notes a wait for a thread or a loader's worker, whose own time training partly hides."""
    began = _now()
    yield
    note("wait", spent_s=_now() - began)


def _run_rank(main):
    note("start", process_at=_start_of(os.getpid()), launcher_at=_start_of(os.getppid()))
    main()


def _run_forked(main, number):
    os.environ.update(RANK=str(number), LOCAL_RANK=str(number))
    _run_rank(main)


def _run_under_torchrun(main):
    if _fault and _fault.kills:
        signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        _run_rank(main)
    except Exception:
        time.sleep(CLEANUP_S)
        raise


def launch(main):
    """Runs this rank under torchrun, or else forks all ranks, which saves importing in each."""
    atexit.register(note, "exit")
    if "RANK" in os.environ:
        _run_under_torchrun(main)
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    size = str(settings.ranks)
    os.environ.update(
        MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size
    )
    fork = multiprocessing.get_context("fork")
    running = [fork.Process(target=_run_forked, args=(main, n)) for n in range(settings.ranks)]
    for process in running:
        process.start()
    while running:
        multiprocessing.connection.wait([process.sentinel for process in running])
        if any(process.exitcode for process in running):
            for process in running:
                process.kill()
            sys.exit("a rank failed")
        running = [process for process in running if process.exitcode != 0]
