"""Averages steps over about a second, and compares each rank with its peers there."""

from dataclasses import dataclass, fields

import numpy as np

from ranktape.analysis.history import thresholds
from ranktape.analysis.history.alignment import NO_STEPS, PAUSES, Steps
from ranktape.analysis.history.episode import Episode
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, groups_of, numbered
from ranktape.store.history import IS_ONE_CALL, Records


@dataclass(frozen=True)
class Blocks:
    """Times are of a mean step. The first axis is the block's."""

    first_step: IntArray
    last_step: IntArray
    steps: IntArray
    start_ns: IntArray
    end_ns: IntArray
    length_ns: FloatArray  # without pauses
    own_ns: FloatArray  # (blocks, ranks): with no collective under way; on the GPU, if it is timed
    excess_ns: FloatArray  # (blocks, ranks)
    phases_ns: FloatArray  # (blocks, ranks, WORK): the host's own time
    on_gpu: IntArray
    is_one_call: BoolArray
    core_ns: FloatArray  # (blocks, ranks, 2): the loop's time on a core, and its wait for one
    links: Records  # (blocks, ranks): the record's `link`, at the last step

    def __len__(self) -> int:
        return len(self.steps)

    def __getitem__(self, blocks: slice) -> "Blocks":
        return Blocks(*(getattr(self, field.name)[blocks] for field in fields(self)))

    def then(self, later: "Blocks") -> "Blocks":
        names = [field.name for field in fields(self)]
        return Blocks(*(np.concatenate((getattr(self, n), getattr(later, n))) for n in names))


def lower_median(values: FloatArray, axis: int) -> FloatArray:
    """So that of two ranks, or two nodes, the slower stands out."""
    middle = (values.shape[axis] - 1) // 2
    median: FloatArray = np.partition(values, middle, axis).take([middle], axis)
    return median


def rolling(values: FloatArray | BoolArray, blocks: int) -> FloatArray:
    """Each block's sum with those before it."""
    sums = np.cumsum(values, axis=0, dtype=np.float64)
    sums[blocks:] = sums[blocks:] - sums[:-blocks]
    return sums


def first_flagged(flags: BoolArray, since: int) -> int:
    """The next block that is flagged, or else their number."""
    rest = flags[since:]
    return since + int(rest.argmax()) if rest.any() else len(flags)


def count_into(episode: Episode, blocks: Blocks, lost_ns: FloatArray) -> None:
    if len(blocks):
        episode.is_one_call = bool(blocks.is_one_call[-1])
        episode.steps += int(blocks.steps.sum())
        episode.length_ns += float(blocks.steps @ blocks.length_ns)
        episode.lost_ns += float(blocks.steps @ lost_ns.clip(0, blocks.length_ns))
        episode.last_step, episode.end_ns = int(blocks.last_step[-1]), int(blocks.end_ns[-1])


class BlockMaker:
    def __init__(self) -> None:
        self._held = NO_STEPS  # of a block that has not ended
        self._signature = np.zeros(0, np.int64)
        self.roles: list[IntArray] = []  # the places of ranks that are peers

    def add(self, steps: Steps) -> Blocks | None:
        steps = self._held.then(steps)
        ends, starts = steps.end_ns, steps.end_ns - steps.length_ns
        lasts = np.flatnonzero(ends // thresholds.BLOCK_NS > starts // thresholds.BLOCK_NS)
        self._held = steps[lasts[-1] + 1 if len(lasts) else 0 :]
        if not len(lasts):
            return None
        firsts, records = np.append(0, lasts[:-1] + 1), steps.records[:, : lasts[-1] + 1]
        counts = lasts - firsts + 1

        def mean(times: FloatArray) -> FloatArray:
            """From shape (ranks, steps, ...) to (blocks, ranks, ...)."""
            if len(firsts) < times.shape[1]:
                times = np.add.reduceat(times, firsts, axis=1)
            means: FloatArray = (times.T.swapaxes(-1, -2) / counts.astype(np.float32)).T
            return means

        self._find_roles(steps)
        phases_ns = mean(records["own_ns"][..., len(PAUSES) :])
        on_gpu = records["gpu_step_ns"][:, firsts].min(axis=0) > 0
        own_ns = phases_ns @ np.ones(phases_ns.shape[2], np.float32)
        if on_gpu.any():
            on_gpus_ns = mean(records["gpu_step_ns"] - records["gpu_collective_ns"])
            own_ns = np.where(on_gpu[:, None], on_gpus_ns, own_ns)
        excess_ns = np.zeros_like(own_ns)
        for peers in self.roles:
            excess_ns[:, peers] = own_ns[:, peers] - lower_median(own_ns[:, peers], axis=1)
        working_ns = (steps.length_ns - steps.pauses_ns.sum(axis=0)).clip(min=0)
        return Blocks(
            steps.numbers[firsts],
            steps.numbers[lasts],
            counts,
            starts[firsts],
            ends[lasts],
            np.add.reduceat(working_ns[: lasts[-1] + 1], firsts) / counts,
            own_ns,
            excess_ns,
            phases_ns,
            on_gpu.astype(np.int64),
            records["flags"][0, lasts] & IS_ONE_CALL > 0,
            np.dstack((mean(records["on_cpu_ns"]), mean(records["run_queue_ns"]))),
            records["link"][:, lasts].T,
        )

    def _find_roles(self, steps: Steps) -> None:
        """Peers make as many calls, and send as far. A rank that calls none holds nobody up."""
        calls = steps.records["calls"]
        usual = np.argsort(calls[0], kind="stable")[len(steps) // 2]
        signature = np.array([calls[:, usual], steps.records["peer_sum"][:, usual]], np.int64)
        is_joined = calls.max(axis=1) > 0
        if not is_joined.any() or np.array_equal(signature, self._signature):
            return
        self._signature = signature
        self.roles = [peers for peers in groups_of(numbered(*signature)) if is_joined[peers].all()]
