"""Which signals a process ignores or has pending, where Python cannot say."""

import contextlib
import os
import re
from pathlib import Path

from ranktape import startup

# These leave a child what they ignore themselves. Others, such as Python, Node and sshd, ignore
# SIGPIPE for their own sake and restore it for their children.
_PASSING_ON = re.compile(
    r"(a|ba|da|k|mk|z|c|tc)?sh|busybox|systemd|timeout|time|flock|xargs|unshare|make|perl"
)


def signals_in_status(pid: int, field: str) -> set[int] | None:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text(errors="replace")
        if found := re.search(rf"\n{field}:\t(\w+)", status):
            return {number for number in range(1, 65) if int(found[1], 16) >> (number - 1) & 1}
    return None


def ignored_before_python() -> set[int]:
    """Python ignores SIGPIPE and SIGXFSZ as it starts, and keeps no record of how they were.

    The launcher looks before that. Under `python -m ranktape`, only the parent is left to ask.
    """
    if startup.ignored_signals is not None:
        return startup.ignored_signals
    parent = os.getppid()
    try:
        program = Path(f"/proc/{parent}/exe").readlink().name
    except OSError:  # another user's, as systemd is
        try:
            program = Path(f"/proc/{parent}/comm").read_text(errors="replace").strip()
        except OSError:
            return set()
    return signals_in_status(parent, "SigIgn") or set() if _PASSING_ON.fullmatch(program) else set()
