"""What a command may use, and how that is shared among its processes."""

import os
from dataclasses import dataclass
from numbers import Integral, Real

from ranktape.parallel import memory
from ranktape.util.errors import RanktapeError

WORKER_BYTES = 512 << 20  # what one takes at most, whatever the size of its part
MIN_MEMORY_BYTES = WORKER_BYTES

_MAX_WORKERS = 32  # unless more are asked for
_ADDRESSES_FOR_A_THREAD = 1 << 30


@dataclass(frozen=True)
class Resources:
    memory_bytes: int | None = None
    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.memory_bytes, Real | None):
            raise RanktapeError("the memory limit must be a number of bytes, such as 2 << 30.")
        if not isinstance(self.workers, Integral | None):
            raise RanktapeError("the number of workers must be a whole number.")
        if not isinstance(self.scheduler, str | None):
            raise RanktapeError("the scheduler must be an address, such as tcp://head:8786.")
        if self.memory_bytes is not None and self.memory_bytes < MIN_MEMORY_BYTES:
            raise RanktapeError(f"the memory limit must be {MIN_MEMORY_BYTES >> 20}M or more.")
        if self.workers is not None and self.workers < 1:
            raise RanktapeError("the number of workers must be 1 or more.")

    @property
    def at_once(self) -> int:
        """The process that gathers the results counts as a worker's worth of memory."""
        memory_bytes = int(self.memory_bytes or memory.total_bytes() // 2)
        wanted = self.workers or min(usable_cores(), _MAX_WORKERS)
        return max(min(wanted, memory_bytes // WORKER_BYTES - 1), 1)

    @property
    def threads(self) -> int:
        """For a query, each of whose threads has buffers of its own."""
        most = self.query_bytes // (128 << 20) if self.query_bytes else usable_cores()
        if limit := memory.address_limit_bytes():
            most = min(most, max(limit // _ADDRESSES_FOR_A_THREAD, 1))
        return min(self.workers or usable_cores(), usable_cores(), most)

    @property
    def query_bytes(self) -> int | None:
        """Past it, DuckDB spills to the disk. The rest is for the libraries and the results."""
        return self.memory_bytes and int(self.memory_bytes) // 2

    @property
    def query_settings(self) -> dict[str, str]:
        limit = {"memory_limit": f"{self.query_bytes}B"} if self.query_bytes else {}
        return {"threads": str(self.threads), **limit}


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
