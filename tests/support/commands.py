import contextlib
import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

from ranktape.cli.main import main

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests" / "programs"
RANKTAPE = [sys.executable, "-m", "ranktape"]
TIMEOUT_S = 120
UNREPORTED = ["--finish-timeout", 0]


def words(command):
    return [word if isinstance(word, bytes) else str(word) for word in command]


def run(*command, env=None, status=0, **options):
    """Runs a command to its end. `env` adds variables; a `status` of None accepts any."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    options.setdefault("timeout", TIMEOUT_S)
    done = subprocess.run(
        words(command),
        env=os.environ | (env or {}),
        capture_output=True,
        encoding="utf-8",
        errors="surrogateescape",
        check=False,
        **options,
    )
    assert status in (None, done.returncode), f"{done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def ranktape(*arguments, **options):
    done = run(*RANKTAPE, *arguments, **options)
    assert 'ranktape/cli/main.py", line' not in done.stderr, done.stderr
    assert not re.search(r"page was not written \((?!--max-size|cannot write)", done.stderr), (
        done.stderr
    )
    return done


def many_commands(commands, python=sys.executable, **options):
    """Each one's status, stdout and stderr. The status is None if it raised an exception."""
    lines = "\n".join(json.dumps(words(it)) for it in commands)
    answers = run(python, PROGRAMS / "many_commands.py", input=lines, **options).stdout
    return list(map(json.loads, answers.splitlines()))


def profile(*arguments, **options):
    """Records into run.ranktape. The page takes time, so it is left out unless `--html` asks."""
    return ranktape("profile", "-o", "run", "--html=false", *arguments, **options)


def unreported(*arguments, **options):
    """As `profile`, without the report's second of work. The first reader converts the tapes."""
    return profile(*UNREPORTED, *arguments, **options)


def printed(*arguments, status=0):
    """ranktape's stdout. It runs in this process, which saves loading its libraries again."""
    with contextlib.redirect_stdout(io.StringIO(newline="")) as out:
        assert main(list(map(str, arguments))) == status
    return out.getvalue()


def report(*arguments):
    return json.loads(printed("report", "--format", "json", *(arguments or ["run"])))


@contextlib.contextmanager
def started(*command, env=None, **options):
    """A command in a process group of its own, which is killed on the way out."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        words(command),
        env=os.environ | (env or {}),
        text=True,
        start_new_session=True,
        **pipes | options,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def profiling(*arguments, **options):
    return started(*RANKTAPE, "profile", "-o", "run", "--html=false", *arguments, **options)


def torchrun(ranks, python=sys.executable):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        rendezvous = ["--master_addr", "127.0.0.1", "--master_port", free.getsockname()[1]]
    return [python, "-m", "torch.distributed.run", "--nproc_per_node", ranks, *rendezvous]


def forked(ranks):
    """In place of `torchrun`, where the launcher is beside the point."""
    return [sys.executable, PROGRAMS / "forked_ranks.py", ranks]


def wait_until(condition, timeout_s=TIMEOUT_S / 2, pause_s=0.005):
    deadline = time.monotonic() + timeout_s
    worked_s = time.process_time()
    while not (answer := condition()):
        assert time.monotonic() < deadline, "it never happened"
        # A costly condition must leave the processor to what it waits for.
        time.sleep(min(max(time.process_time() - worked_s, pause_s), 0.2))
        worked_s = time.process_time()
    return answer


def process_state(pid):
    """The kernel's letter for it, such as S, T or Z; X if it is gone."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "X"


def wait_for_death(pid):
    """A process's first thread may be a zombie while its others still run."""

    def is_dead():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return process_state(pid) in "ZX" and len(os.listdir(f"/proc/{pid}/task")) < 2
        return True

    wait_until(is_dead)
