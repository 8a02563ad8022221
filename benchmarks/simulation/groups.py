"""Process groups."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .noise import Floats
from .spec import Spec

Ranks = TypeVar("Ranks", int, NDArray[np.intp])


@dataclass(frozen=True)
class Groups:
    """Equal groups that hold every rank once. A group's members are `stride` apart."""

    size: int
    stride: int = 1
    first_number: int = 0  # PyTorch names groups by number, and the whole job's is 0
    stream: int = 20

    def number_of(self, rank: Ranks) -> Ranks:
        block = rank // (self.size * self.stride)
        return self.first_number + block * self.stride + rank % self.stride

    def members_with(self, rank: int) -> list[int]:
        first = rank - rank // self.stride % self.size * self.stride
        return list(range(first, first + self.size * self.stride, self.stride))

    def largest(self, values: Floats) -> Floats:
        """For each rank, the largest of its group's."""
        by_group = values.reshape(-1, self.size, self.stride).max(axis=1, keepdims=True)
        return by_group.repeat(self.size, axis=1).ravel()

    def ends(self, arrivals: Floats, transfers: Floats) -> Floats:
        """Each group's latest arrival, plus the transfer time of its first member."""
        shape = (-1, self.size, self.stride)
        latest = arrivals.reshape(len(arrivals), *shape).max(axis=2, keepdims=True)
        ends = latest + transfers.reshape(shape)[:, :1]
        return ends.repeat(self.size, axis=2).reshape(arrivals.shape)


def groups_of(spec: Spec) -> dict[str, Groups]:
    """By role: `data`, `tensor` and `pipeline`. Ranks are ordered as Megatron orders them."""
    if spec.layout == "tensor":
        replicas = spec.ranks // spec.tensor_ranks
        groups = {
            "tensor": Groups(spec.tensor_ranks, 1, 1, stream=24),
            "data": Groups(replicas, spec.tensor_ranks, 1 + replicas),
        }
    elif spec.layout == "pipeline":
        replicas = spec.ranks // spec.stages
        groups = {
            "pipeline": Groups(spec.stages, replicas, int(replicas > 1), stream=28),
            "data": Groups(replicas, 1, 1 + replicas),
        }
    else:
        groups = {"data": Groups(1 if spec.layout == "replicas" else spec.ranks)}
    return {role: it for role, it in groups.items() if it.size > 1}
