"""Reads the histories that `monitor` leaves: one record for each step of a process.

native/monitor/history_format.h defines the bytes.
"""

import contextlib
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ranktape.runformat.history import HISTORY_SUFFIX, RECORD_BYTES, history_files
from ranktape.runformat.identity import LARGEST_WORLD
from ranktape.runformat.part import Part

MAGIC, VERSION = b"RKTSTEPS", 2
HEADER = struct.Struct("<8sHHIiiQ136x")  # magic, version, record size, pid, rank, world, tape id
PHASES = (
    *("checkpoint", "evaluation", "compile"),
    *("gc", "data", "backward", "forward", "optimizer", "other"),
)
IS_DETAILED, RAN_OUT_OF_MEMORY, IS_ONE_CALL = 1, 2, 4
MEMORIES = ("host", "shared", "gpu", "workers")
LINK = np.dtype(
    [(name, "<f2") for name in ("rate", "delivery_rate", "sent")]
    + [(name, "<u2") for name in ("sample", "source", "target")]
)
RECORD = np.dtype(
    [
        ("step", "<i8"),
        ("end_ns", "<i8"),
        ("length_ns", "<i8"),
        ("own_ns", "<f4", len(PHASES)),
        ("in_collective_ns", "<f4", len(PHASES)),
        ("gpu_step_ns", "<f4"),
        ("gpu_collective_ns", "<f4"),
        ("gpu_data_ns", "<f4"),
        ("overhead_ns", "<f4"),
        ("calls", "<u4"),
        ("peer_sum", "<i4"),
        ("flags", "<u4"),
        ("memory_bytes", "<f4", len(MEMORIES)),
        ("on_cpu_ns", "<f4"),
        ("run_queue_ns", "<f4"),
        ("link", LINK),
        ("unused", "<u4"),
        ("checksum", "<u4"),
    ]
)

assert HEADER.size == RECORD.itemsize == RECORD_BYTES

Records = NDArray[Any]  # of RECORD
NO_RECORDS: Records = np.zeros(0, RECORD)

_SEED = np.frombuffer(MAGIC, "<u4")[0]


def checksums(records: Records) -> NDArray[np.uint32]:
    words = records.view("<u4").reshape(len(records), RECORD.itemsize // 4)
    sums: NDArray[np.uint32] = words[:, :-1].sum(axis=1, dtype=np.uint32) + _SEED
    return sums


class UnreadableHistory(Exception):
    """The message names the file and the cause."""


@dataclass
class StepLog:
    """One process's history. Each `read` goes on where the last one ended."""

    part: Part
    name: str
    process_id: int
    rank: int
    world_size: int
    first_ns: int  # the end of its first step
    position: int = 0  # in records
    damaged: int = 0  # records that were passed over

    @staticmethod
    def open(part: Part, name: str) -> "StepLog | None":
        """None if it has no step yet."""
        head = _read(part, name, 0, HEADER.size + RECORD.itemsize)
        if len(head) < HEADER.size + RECORD.itemsize:
            return None
        magic, version, size, _, rank, world_size, process_id = HEADER.unpack_from(head)
        if magic != MAGIC or max(rank, world_size) > LARGEST_WORLD:
            raise UnreadableHistory(f"{part.path / 'tapes' / name} (its header is damaged)")
        if (version, size) != (VERSION, RECORD.itemsize):
            raise UnreadableHistory(f"{part.path / 'tapes' / name} (it is of another ranktape)")
        if rank < 0 and part.facts:  # as under srun or mpirun
            rank, world_size = part.facts.identity.rank or 0, part.facts.identity.world_size or 0
        first_ns = int(np.frombuffer(head, RECORD, 1, HEADER.size)["end_ns"][0])
        return StepLog(part, name, process_id, max(rank, 0), world_size, first_ns)

    def read(self, most: int) -> Records:
        """The next whole records; none if there are no more yet."""
        while len(records := self._at(self.position, most)):
            is_sound = checksums(records) == records["checksum"]
            if is_sound.all():
                self.position += len(records)
                return records
            # On a network filesystem, the newest may not have arrived whole.
            count = len(records) if len(records) == most else len(np.trim_zeros(is_sound, "b"))
            self.position += count
            self.damaged += count - int(is_sound.sum())
            if is_sound.any() or not count:
                sound: Records = records[is_sound]
                return sound
        return NO_RECORDS

    def last_ns(self) -> int:
        """The end of its latest step."""
        sizes = [0]
        for path in _places(self.part, self.name):
            with contextlib.suppress(OSError):
                sizes.append(path.stat().st_size)
        records = self._at(max((max(sizes) - HEADER.size) // RECORD.itemsize - 8, 0), 8)
        return int(records["end_ns"][checksums(records) == records["checksum"]].max(initial=0))

    def _at(self, place: int, most: int) -> Records:
        offset = HEADER.size + place * RECORD.itemsize
        content = _read(self.part, self.name, offset, most * RECORD.itemsize)
        return np.frombuffer(content, RECORD, len(content) // RECORD.itemsize)


def _places(part: Part, name: str) -> list[Path]:
    """The spool is ahead of the folder, for as long as it has the file."""
    return [folder / name for folder in (part.spool, part.path / "tapes") if folder]


def _read(part: Part, name: str, offset: int, size: int) -> bytes:
    for path in _places(part, name):
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            file.seek(offset)
            return file.read(min(size, max(os.fstat(file.fileno()).st_size - offset, 0)))
    return b""


class StepLogs:
    """The histories of a job's parts, of which more may appear."""

    def __init__(self) -> None:
        self.unreadable: dict[str, str] = {}
        self._known: set[str] = set()

    def find_new(self, parts: Iterable[Part], since_ns: int = 0) -> list[StepLog]:
        """In order of their first steps. One that had ended by `since_ns` is another job's."""
        found = []
        for part in parts:
            for name in history_files(part):
                key = f"{part.path.name}/{name.removesuffix(HISTORY_SUFFIX)}"
                if key in self._known or key in self.unreadable:
                    continue
                try:
                    log = StepLog.open(part, name)
                except UnreadableHistory as error:
                    self.unreadable[key] = str(error)
                    continue
                if log and log.last_ns() >= since_ns:
                    self._known.add(key)
                    found.append(log)
        return sorted(found, key=lambda log: log.first_ns)
