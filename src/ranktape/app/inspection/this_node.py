"""Finds the ranks on this node, and samples them."""

import contextlib
import functools
import os
import socket
import time
from collections.abc import Sequence

from ranktape.analysis.inspection import waits
from ranktape.analysis.inspection.result import Node, OtherThread, RankProcess, Sample, Worker
from ranktape.app.inspection import processes
from ranktape.app.inspection.family import LOADER_WORKER, FoundRank, descendants, ranks_under
from ranktape.app.inspection.processes import Process
from ranktape.app.inspection.py_spy import Dump, PySpy
from ranktape.app.inspection.rights import why_refused
from ranktape.record.process_tree import has_own_proc, with_descendants
from ranktape.record.recorder import masked_command
from ranktape.runformat.identity import hashed_key
from ranktape.util.errors import RanktapeError
from ranktape.util.frames import function_of, user_frame
from ranktape.util.wording import listed

# The shares of the time between the samples are uneven, so that no step's rhythm fits both.
_PAUSES = (0, 0.38, 0.62)


class _Search:
    """The Python processes under the given ones, or else under all that have a rank."""

    def __init__(self, pids: Sequence[int]) -> None:
        self._is_named = bool(pids)
        self.refused: list[int] = []
        self.silent: list[int] = []
        self.found: dict[int, Process] = {}
        for pid in with_descendants(pids or self._with_ranks()):
            if pid != os.getpid() and pid not in self.silent:
                self._add(pid)
        self.roots = []
        for process in self.found.values():
            above = (self.found.get(pid) for pid in processes.ancestors(process.pid))
            if parent := next(filter(None, above), None):
                parent.children.append(process)
            else:
                self.roots.append(process)

    def _with_ranks(self) -> list[int]:
        found = []
        for pid in processes.all_pids():
            try:
                if processes.identity_of(pid).rank is not None:
                    found.append(pid)
            except OSError as error:
                self._note(pid, error)
        return found

    def _add(self, pid: int) -> None:
        try:
            if process := processes.python_process(pid):
                self.found[pid] = process
        except OSError as error:
            self._note(pid, error)

    def _note(self, pid: int, error: OSError) -> None:
        if isinstance(error, TimeoutError):
            self.silent.append(pid)
        elif isinstance(error, PermissionError) and pid not in self.refused:
            program = os.path.basename(processes.command_of(pid)[0])
            if program and (self._is_named or program.startswith("python")):
                self.refused.append(pid)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.refused:
            notes.append(_no_right(self.refused))
        if self.silent:
            notes.append(
                f"the memory of pid {listed(list(map(str, self.silent)))} cannot be read in time. "
                "Such a process is stuck in the kernel, and may be a rank: see `dmesg`."
            )
        return notes


def _no_right(pids: list[int]) -> str:
    others = f" and {len(pids) - 1} more" if len(pids) > 1 else ""
    return f"no right to look at pid {pids[0]}{others}: {why_refused(pids[0])}"


def inspect_node(pids: Sequence[int], seconds: float) -> Node:
    if not has_own_proc():
        raise RanktapeError("inspect needs the /proc of its own PID namespace. Mount it.")
    for pid in pids:
        if processes.status_of(pid).get("Tgid") != str(pid):
            raise RanktapeError(
                f"there is no process {pid}. Give the pid of a rank or a launcher, as `ps` shows "
                f"it here. For a file of that name, write ./{pid}."
            )
    spy, search = PySpy(), _Search(pids)
    dumps = spy.dump(list(search.found))
    refused = [pid for pid, dump in dumps.items() if dump.is_refused]
    if refused and not any(dump.threads for dump in dumps.values()):
        raise RanktapeError(_no_right(refused))
    for pid, dump in dumps.items():
        search.found[pid].frames = dump.threads[0].frames if dump.threads else []
    ranks = [rank for root in search.roots for rank in ranks_under(root)]
    if not ranks:
        raise RanktapeError(_nothing_found(pids, search.notes))

    rows = {rank.process.pid: _row(rank) for rank in ranks}
    taken_s, watched_s = time.time(), _watch(spy, rows, seconds)
    # Whoever names a rank, or the shell around one, has left its peers out.
    names_ranks = any(pid in rows or _has_rank_of(pid, ranks) for pid in pids)
    return Node(
        host=socket.gethostname(),
        taken_s=round(taken_s, 3),
        seconds=round(watched_s, 3),
        is_complete=not (names_ranks or search.silent or (pids and search.refused)),
        notes=search.notes,
        processes=list(rows.values()),
    )


def _has_rank_of(pid: int, ranks: list[FoundRank]) -> bool:
    with contextlib.suppress(OSError):
        identity = processes.identity_of(pid)
        return identity.rank is not None and any(identity == r.process.identity for r in ranks)
    return False


def _nothing_found(pids: Sequence[int], notes: list[str]) -> str:
    if pids:
        return "\n".join(notes) or (
            f"no rank is at or under pid {listed(list(map(str, pids)))}. Give the pid of a Python "
            "rank or of its launcher, and not that of a loader's worker."
        )
    advice = (
        "no Python process on this node has a launcher's variables, such as RANK. If the ranks "
        "were started by mp.spawn or Lightning, give the pid of their parent."
    )
    return "\n".join([advice, *notes])


def _row(rank: FoundRank) -> RankProcess:
    process, identity = rank.process, rank.process.identity
    number = identity.rank if rank.child is None else None
    node_ranks = []
    if identity.source == "torchrun" and number is not None and process.local_rank is not None:
        first = number - process.local_rank
        node_ranks = list(range(first, first + (process.local_size or 0)))
    command = ""
    with contextlib.suppress(RanktapeError):  # an installation that only reads cannot mask it
        command = masked_command(
            processes.command_of(process.pid if rank.child is None else rank.launcher_pid)
        )
    return RankProcess(
        pid=process.pid,
        parent_pid=rank.launcher_pid,
        rank=number,
        child=rank.child,
        world_size=None if number is None else identity.world_size,
        job_key=hashed_key(identity.job_key),
        node_ranks=node_ranks,
        command=command,
        uses_gpu=process.uses_gpu,
        problem=None,
        samples=[],
        workers=[
            Worker(pid=child.pid, frames=child.frames)
            for child in descendants(process)
            if any(map(LOADER_WORKER.match, child.frames)) and user_frame(child.frames)
        ],
    )


def _watch(spy: PySpy, rows: dict[int, RankProcess], seconds: float) -> float:
    """Adds the samples to the rows, and gives the time from the first to the last."""
    times_s = []
    for share in _PAUSES:
        time.sleep(share * seconds)
        times_s.append(time.monotonic())
        for pid, dump in spy.dump(list(rows)).items():
            rows[pid]["samples"].append(_sample(pid, dump))
            rows[pid]["problem"] = why_refused(pid) if dump.is_refused else dump.problem
    return times_s[-1] - times_s[0]


def _sample(pid: int, dump: Dump) -> Sample:
    status = processes.status_of(pid)
    sample = Sample(
        state=status.get("State", "X")[:1],
        sleeps=int(status.get("voluntary_ctxt_switches", 0)),
        frames=[],
        call=None,
        holds_gil=False,
        gil_thread=None,
    )
    if not dump.threads:
        return sample
    main, *others = dump.threads
    frames, working = main.frames, main
    if waits.wait_of(frames) == waits.BACKWARD:
        # On a GPU, the backward pass calls Python on a native thread of its own.
        native = (t for t in others if t.frames and "/threading.py:" not in t.frames[0])
        if hook := next(native, None):
            frames, working = frames + hook.frames, hook
    sample["frames"], sample["holds_gil"] = frames, working.holds_gil
    sample["call"] = _call_at(pid, frames[-1]) if frames else None
    for thread in others:
        if thread.holds_gil and thread is not working and thread.frames:
            sample["gil_thread"] = OtherThread(name=thread.name, frames=thread.frames)
    return sample


@functools.cache
def _call_at(pid: int, frame: str) -> str | None:
    number = frame.rpartition(":")[2].removesuffix(")")
    line = processes.source_line(pid, function_of(frame)[1], int(number))
    return waits.wait_in_source(line)
