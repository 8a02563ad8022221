"""Collectives. Each ends at its latest arrival plus the transfer."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from . import links
from .cohort import Cohort
from .groups import Groups
from .noise import US, Floats
from .spec import Spec
from .trace import Collective, GpuWork, Sends

_KERNEL = "ncclKernel_{}(ncclDevComm*, unsigned long, ncclWork*)"
_SEND_OR_RECEIVE = _KERNEL.format("SendRecv_RING_SIMPLE_Sum_int8_t")
# PyTorch's operator, and NCCL's kernel.
_NAMES = {
    "all_reduce": ("c10d::allreduce_", _KERNEL.format("AllReduce_RING_LL_Sum_float")),
    "all_gather": ("c10d::_allgather_base_", _KERNEL.format("AllGather_RING_LL_Sum_int8_t")),
    "reduce_scatter": (
        "c10d::_reduce_scatter_base_",
        _KERNEL.format("ReduceScatter_RING_LL_Sum_float"),
    ),
    "send": ("c10d::send", _SEND_OR_RECEIVE),
    "recv": ("c10d::recv_", _SEND_OR_RECEIVE),
}
_LAUNCH = "cudaLaunchKernelExC"
_BYTES_PER_NS = 40
_LATENCY_NS = 15 * US
_END_SPREAD_NS = 6 * US
_HOST_NS = 30 * US


def _size(ns: float) -> int:
    """In whole floats."""
    return max(int(ns * _BYTES_PER_NS) // 4, 1) * 4


class Nccl:
    """One cohort's end of its communicators."""

    def __init__(self, spec: Spec, cohort: Cohort) -> None:
        self.step = 0
        self._spec, self._cohort = spec, cohort
        self._counts: Counter[object] = Counter()

    def collective(self, name: str, groups: Groups, ns: float) -> None:
        """Only launches it: see `Cohort.wait_for`."""
        cohort, kernel = self._cohort, _NAMES[name][1]
        size = _size(ns / 2 if name == "all_reduce" else ns / groups.size)
        call = Collective(name, groups, self._next(groups), size)

        def node(submitted: Floats, correlation: int, graph_node: int | None) -> None:
            starts = cohort.start_on(groups.stream, submitted)
            peers = links.next_on_another_host(self._spec, groups)[cohort.ranks]
            slowness = links.slowness(self._spec, self.step, cohort.ranks, peers)
            transfers = _LATENCY_NS + ns * groups.largest(slowness)
            ends = groups.ends(starts, transfers * next(cohort.jitter.transfer))
            self._note_sends(peers, ends, ns, slowness)
            # A replay makes no call, so no profiler knows its arguments.
            known = call if graph_node is None else None
            self._end(GpuWork(kernel, groups.stream, correlation, graph_node, known), starts, ends)

        with self._calling(call):
            cohort.launch(kernel, node, _LAUNCH)

    def send(self, receiver: "Nccl", groups: Groups, ns: float) -> None:
        """Both sides' compute waits for it."""
        offset = int(receiver._cohort.ranks[0] - self._cohort.ranks[0])
        sides = {
            self: self._post("send", groups, offset, ns),
            receiver: receiver._post("recv", groups, -offset, ns),
        }
        latest = np.maximum(*(starts for _, starts in sides.values()))
        peers = receiver._cohort.ranks
        slowness = links.slowness(self._spec, self.step, self._cohort.ranks, peers)
        ends = latest + (_LATENCY_NS + ns * slowness) * next(self._cohort.jitter.transfer)
        self._note_sends(peers, ends, ns, slowness)
        for side, (work, starts) in sides.items():
            side._end(work, starts, ends)
            side._cohort.wait_for(work.stream)

    def _note_sends(
        self, peers: NDArray[np.intp], ends: Floats, ns: float, slowness: Floats
    ) -> None:
        ranks, per_host = self._cohort.ranks, self._spec.ranks_per_host
        own = (peers != links.NO_PEER) & (peers // per_host != ranks // per_host)
        if self._spec.link_figures and ns and own.any():
            times = np.full(own.sum(), ns)
            self._cohort.note_sends(
                Sends(
                    ranks[own],
                    peers[own],
                    ends[0, own],
                    times * _BYTES_PER_NS,
                    times,
                    slowness[own],
                )
            )

    def _post(self, name: str, groups: Groups, offset: int, ns: float) -> tuple[GpuWork, Floats]:
        call = Collective(name, groups, self._next((name, offset)), _size(ns), offset)
        with self._calling(call):
            submitted, correlation = self._cohort.call(
                _LAUNCH, category="launch", kernel=_SEND_OR_RECEIVE
            )
        stream = groups.stream + 4 * (offset > 0)  # PyTorch has one for each peer
        work = GpuWork(_SEND_OR_RECEIVE, stream, correlation, collective=call)
        return work, self._cohort.start_on(stream, submitted)

    def _end(self, work: GpuWork, starts: Floats, ends: Floats) -> None:
        self._cohort.occupy(work, starts, ends + _END_SPREAD_NS * next(self._cohort.jitter.uniform))

    def _next(self, counter: object) -> int:
        self._counts[counter] += 1
        return self._counts[counter] - 1

    @contextlib.contextmanager
    def _calling(self, call: Collective) -> Iterator[None]:
        cohort = self._cohort
        with (
            cohort.range("op", _NAMES[call.name][0]),
            cohort.range("collective", call.name, detail="nccl", collective=call),
        ):
            cohort.work(_HOST_NS)
            yield
