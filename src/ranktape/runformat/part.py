"""A part: the folder in a run that one supervisor, or one host without one, writes to."""

import contextlib
import os
import re
import socket
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ranktape.runformat.files import is_held, write_json
from ranktape.runformat.identity import LARGEST_WORLD, Identity
from ranktape.util.limits import read_json

FACTS_FILE = "part.json"
END_FILE = "end.json"
LOCK_FILE = "supervisor.lock"
SPOOL_FILE = "spool.json"
SETTLED_FILE = "settled"
DROPPED_FILE = "dropped"  # a byte for each tape that the size cap deleted
PARTIAL_SEGMENTS_FOLDER = "tables/.early"  # what was converted of live tapes
CONTAINERS_FILE = "containers.json"  # how a pod's containers ended
WAITING_FILE = "waiting"  # a pod's part that is not to be copied until its window opens
# In a copy of a live part: the first is renewed while it is kept up, and the second if it is not.
HEARTBEAT_FILE, SNAPSHOT_FILE = "heartbeat", "snapshot"

# The copier rewrites SPOOL_FILE every few seconds. This allows for NFS's attribute cache.
SILENCE_BEFORE_DEAD_S = 90
GPU_METRICS = "GPU metrics"  # as `PartFacts.gpu_sources` names the sampler


@dataclass(frozen=True)
class PartFacts:
    """What the supervisor knows before the job starts."""

    host: str
    command: str
    pid: int  # 0 for a sidecar, which cannot see its job's processes
    launcher_pid: int
    start_ns: int
    identity: Identity
    diagnostics: dict[str, str] = field(default_factory=dict)
    gpu_sources: list[str] = field(default_factory=list)  # those that the user named
    has_gpu_driver: bool = True
    pod_uid: str = ""
    pod_job: str = ""
    is_monitored: bool = False


@dataclass(frozen=True)
class PartEnd:
    end_ns: int
    status: int  # the job's exit code, or minus its signal
    job_goes_on: bool = False  # the part was ended by `ranktape stop`, and has no status
    unopened: str = ""  # why its window never opened
    keep_ns: int = 0  # only so much before the end is wanted
    awaited_steps: bool = False  # the window that never opened was one of steps
    awaited_range: str = ""  # the NVTX range that was to open it, or to count its steps


def part_name(token: str) -> str:
    return f"{socket.gethostname().replace('/', '_')}-{token}"


def spool_folder(root: Path, name: str) -> Path:
    return root / f"ranktape-{name}"


def list_parts(run: Path) -> list["Part"]:
    with os.scandir(run / "parts") as entries:
        names = sorted(e.name for e in entries if e.is_dir() and not e.name.startswith("."))
    return [Part(run / "parts" / name) for name in names]


def _checked(kind: type[Any], values: dict[str, Any]) -> Any:
    """Builds a dataclass from JSON, passing over fields that a later version added."""
    known = {name: values[name] for name in kind.__dataclass_fields__ if name in values}
    for name, value in known.items():
        expected = kind.__dataclass_fields__[name].type
        if expected is Identity:
            known[name] = _checked(Identity, value)
        elif not isinstance(value, getattr(expected, "__origin__", expected)):
            raise ValueError(f"{name} has the wrong type")
        elif not _is_possible(name, value):
            raise ValueError(f"{name} has an impossible value")
    return kind(**known)


def _with_awaited(end: PartEnd) -> PartEnd:
    """An end.json of 0.1.0 says what its window waited for only in these words."""
    if end.awaited_steps or end.awaited_range:
        return end
    named = re.search("(?:ranges|range was) called `(.*)`", end.unopened, re.DOTALL)
    is_of_steps = end.unopened.startswith("counting ")
    return replace(end, awaited_steps=is_of_steps, awaited_range=named[1] if named else "")


def _is_possible(name: str, value: object) -> bool:
    if isinstance(value, dict | list):
        return all(
            isinstance(it, str) for it in (value.values() if isinstance(value, dict) else value)
        )
    if not isinstance(value, int):
        return True
    if name in ("rank", "world_size", "local_rank"):
        return 0 <= value <= LARGEST_WORLD
    return 0 <= value < 1 << 62 if name.endswith("_ns") else abs(value) < 1 << 40


class Part:
    """Its files are read once; make a new one to look again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.unreadable: list[str] = []

    @property
    def run(self) -> Path:
        return self.path.parents[1]

    def create(self, facts: PartFacts | None, spool: Path | None) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        if spool:
            self.point_to_spool(spool)
        if facts:
            write_json(self.path / FACTS_FILE, asdict(facts))

    def point_to_spool(self, spool: Path) -> None:
        write_json(self.path / SPOOL_FILE, {"path": str(spool), "host": socket.gethostname()})

    @cached_property
    def facts(self) -> PartFacts | None:
        """None for a part that had no supervisor."""
        facts: PartFacts | None = self._read(self.path / FACTS_FILE, PartFacts)
        return facts

    @cached_property
    def end(self) -> PartEnd | None:
        end: PartEnd | None = self._read(self.path / END_FILE, PartEnd)
        if end is None and self.spool:
            end = self._read(self.spool / END_FILE, PartEnd)
        return end and _with_awaited(end)

    @cached_property
    def spool(self) -> Path | None:
        """The part's spool, if it is on this node and this user's."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            spool = Path(read_json(self.path / SPOOL_FILE)["path"])
            if spool == spool_folder(spool.parent, self.path.name) and os.access(spool, os.R_OK):
                return spool
        return None

    @cached_property
    def copier_is_alive(self) -> bool:
        is_renewed = self._is_fresh(SPOOL_FILE) or self._is_fresh(HEARTBEAT_FILE)
        return is_renewed or os.path.exists(self.path / SNAPSHOT_FILE)

    @cached_property
    def supervisor_is_alive(self) -> bool:
        try:
            return is_held((self.spool or self.path) / LOCK_FILE)
        except OSError:
            # It is on another node, or about to take its lock, or gone with its spool.
            return self.end is None and (self.copier_is_alive or self._is_fresh(FACTS_FILE))

    @property
    def is_settled(self) -> bool:
        """True once the supervisor has no more to add, having converted its tapes or died."""
        if (self.path / SETTLED_FILE).exists():
            return True
        return not (self.supervisor_is_alive or (self.spool is None and self.copier_is_alive))

    def _is_fresh(self, name: str) -> bool:
        try:
            return time.time() - (self.path / name).stat().st_mtime < SILENCE_BEFORE_DEAD_S
        except OSError:
            return False

    def _read(self, path: Path, kind: type[Any]) -> Any:
        try:
            return _checked(kind, read_json(path))
        except FileNotFoundError:
            return None
        except (OSError, ValueError, TypeError) as error:
            self.unreadable.append(f"{path} ({error})")
            return None
