"""Lets a failed rank's supervisor end at once, while a process that nobody waits for reports."""

import contextlib
import os
import stat
from pathlib import Path

from ranktape.record.forked_call import close_files_but

# When a rank fails, these stop relaying the ranks' output, and end before a report could be ready.
_RELAYS = ("mpirun", "mpiexec", "orterun", "prterun")


def detach() -> bool | None:
    """True in a new process, False in the caller, and None if no process could outlive this one."""
    if os.getpid() == 1:  # its container ends with it
        return None
    _write_past_relay()
    try:
        pid = os.fork()
    except OSError:
        return None
    if pid:
        # Only now is it safe to end, since a launcher may then kill this whole group.
        while os.getsid(pid) != pid and not os.waitpid(pid, os.WNOHANG)[0]:
            os.sched_yield()
        return False
    os.setsid()
    os.nice(10)  # the restart comes first
    close_files_but([2])
    return True


def _write_past_relay() -> None:
    parent = Path(f"/proc/{os.getppid()}")
    with contextlib.suppress(OSError):
        is_relayed = stat.S_ISFIFO(os.fstat(2).st_mode)
        if is_relayed and (parent / "comm").read_text(errors="replace").startswith(_RELAYS):
            fd = os.open(parent / "fd/2", os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY)
            os.set_blocking(fd, True)
            os.dup2(fd, 2)
            os.close(fd)
