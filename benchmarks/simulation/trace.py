"""What happened in a job, in true time. An event stands for all the ranks that ran it."""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from .groups import Groups
from .noise import Floats

MAIN_THREAD, AUTOGRAD_THREAD = 0, 57  # added to the pid


class Collective(NamedTuple):
    name: str
    groups: Groups
    seq: int
    bytes: int
    peer_offset: int | None = None  # from the caller's rank


class HostRange(NamedTuple):
    kind: str  # as in the table `ranges`, or `step` for a turn of the loop
    name: str
    thread: int
    depth: int
    detail: str | None = None
    category: str | None = None
    sequence_nr: int | None = None
    correlation: int | None = None
    kernel: str | None = None
    collective: Collective | None = None


class GpuWork(NamedTuple):
    name: str  # a kernel's, or a copy's direction
    stream: int
    correlation: int
    graph_node: int | None = None
    collective: Collective | None = None
    copied_bytes: int | None = None


What = TypeVar("What", HostRange, GpuWork)


@dataclass(slots=True)
class Event(Generic[What]):
    what: What
    ranks: NDArray[np.intp]
    starts: Floats
    ends: Floats


class Sends(NamedTuple):
    """What one transfer moved between hosts. Each array has an item for each sender."""

    ranks: NDArray[np.intp]
    peers: NDArray[np.intp]
    ends: Floats
    bytes: Floats
    healthy_ns: Floats
    slowness: Floats


@dataclass
class Trace:
    host: list[Event[HostRange]] = field(default_factory=list)  # each rank's in order of start
    gpu: list[Event[GpuWork]] = field(default_factory=list)
    sends: list[Sends] = field(default_factory=list)
