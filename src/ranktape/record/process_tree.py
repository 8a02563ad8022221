"""A process's descendants, from /proc."""

import contextlib
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any


def has_own_proc() -> bool:
    """Whether /proc is that of this PID namespace. The host's would show other processes."""
    with contextlib.suppress(OSError):
        return os.readlink("/proc/self") == str(os.getpid())
    return False


def stat_fields(pid: int | str) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on. The name before may hold anything."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def threads_of(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    return []


def with_descendants(pids: Iterable[int]) -> list[int]:
    """The living processes of `pids` and their descendants, parents first."""
    if not has_own_proc():
        return []
    children = (
        _listed_children
        if os.path.exists(f"/proc/self/task/{os.getpid()}/children")
        else _all_children().__getitem__
    )
    found = dict.fromkeys(pid for pid in pids if os.path.exists(f"/proc/{pid}"))
    pending = list(found)
    while pending:
        below = [child for child in children(pending.pop()) if child not in found]
        found.update(dict.fromkeys(below))
        pending += below
    return list(found)


def _listed_children(pid: int) -> list[int]:
    found: list[int] = []
    for tid in threads_of(pid):
        with contextlib.suppress(OSError):
            found += map(int, Path(f"/proc/{pid}/task/{tid}/children").read_bytes().split())
    return list(filter(_is_process, found))


def _is_process(id_: int) -> bool:
    """gVisor also lists the children's threads, and each answers to /proc and kill as a process."""
    with contextlib.suppress(OSError):
        return b"\nTgid:\t%d\n" % id_ in Path(f"/proc/{id_}/status").read_bytes()
    return False


def _all_children() -> dict[int, list[int]]:
    children = defaultdict(list)
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            children[int(stat_fields(pid)[1])].append(pid)
    return children


def start_helper(command: list[str], **options: Any) -> "subprocess.Popen[bytes]":
    """A preexec_fn rules out vfork, during which Ctrl-Z would leave the supervisor stuck."""
    null = subprocess.DEVNULL
    options.setdefault("stdout", null)
    return subprocess.Popen(command, stderr=null, preexec_fn=bool, **options)
