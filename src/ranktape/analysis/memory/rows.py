"""The shape of the report's `memory_holders`. docs/memory-holders.md explains the fields."""

from typing import TypedDict


class HolderPart(TypedDict):
    module: str | None
    where: str | None
    bytes: int


class HolderRow(TypedDict):
    holder: str
    bytes: int
    parts: list[HolderPart]  # the largest; they need not add up


class HoldersAt(TypedDict):
    bytes: int
    time_s: float  # since 1970
    step: int | None
    holders: list[HolderRow]  # the largest first; they add up


class GrowingHolder(TypedDict):
    holder: str
    module: str | None
    where: str | None
    bytes_per_step: float
    bytes: int  # after the last step
    steps: int


class DeviceHolders(TypedDict):
    rank: int | None
    pid: int | None
    device: int | None  # None for the CPU
    is_whole: bool  # or else tensors from before the recording may be missing
    peak: HoldersAt
    end: HoldersAt
    out_of_memory: HoldersAt | None  # at the last allocation that a GPU refused
    refused_bytes: int | None
    growth: GrowingHolder | None


class Band(TypedDict):
    holder: str
    where: str | None  # for a line that is drawn apart from the rest of its holder
    bytes: list[int]


class HolderCurve(TypedDict):
    """For the page alone."""

    times_ns: list[int]
    bands: list[Band]
