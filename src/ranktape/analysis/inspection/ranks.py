"""What each rank does, from its few samples."""

import enum
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from ranktape.analysis.inspection import waits
from ranktape.analysis.inspection.result import Node, OtherThread, RankProcess, Sample
from ranktape.util.frames import function_of, user_frame, without_folders
from ranktape.util.wording import agreeing, as_runs, listed, named_places, named_ranks

_WAITS = {
    waits.COLLECTIVE: "in a collective",
    waits.RENDEZVOUS: "for the ranks to meet",
    waits.BACKWARD: "in the backward pass",
    waits.DEVICE: "for the device",
}


class State(enum.StrEnum):
    ENDED = "ended"
    STOPPED = "stopped"
    UNINTERRUPTIBLE = "uninterruptible"
    UNREADABLE = "unreadable"
    WAITING = "waiting"  # in one wait throughout
    STILL = "still"  # on one line throughout, which is no wait
    BUSY = "busy"  # on several lines, none of them a wait
    MOVING = "moving"  # into or out of a wait


class Rank:
    def __init__(self, node: Node, process: RankProcess) -> None:
        self.node, self.process = node, process
        self.number, self.pid, self.host = process["rank"], process["pid"], node["host"]
        self._samples = process["samples"]
        self._read = [sample for sample in self._samples if sample["frames"]]

    @cached_property
    def state(self) -> State:
        letters = {sample["state"] for sample in self._samples}
        if letters & {"X", "Z"}:
            return State.ENDED
        if letters and letters <= {"T", "t"}:
            return State.STOPPED
        if letters == {"D"} and not self.has_woken:
            return State.UNINTERRUPTIBLE
        if len(self._read) < 2:
            return State.UNREADABLE
        if all(self._wait_in(sample) == waits.RENDEZVOUS for sample in self._read):
            return State.WAITING  # it polls, so its line may change
        if any(sample["frames"] != self.frames for sample in self._read):
            return State.MOVING if any(map(self._wait_in, self._read)) else State.BUSY
        if not self.wait:
            return State.STILL
        # gloo's waits sleep until they end, so one that woke is a later call from the same line.
        sleeps_through = self.wait in (waits.COLLECTIVE, waits.BACKWARD) and not self.uses_gpu
        return State.MOVING if sleeps_through and self.has_woken else State.WAITING

    @property
    def uses_gpu(self) -> bool:
        return self.process["uses_gpu"]

    @property
    def has_woken(self) -> bool:
        return len({sample["sleeps"] for sample in self._samples}) > 1

    def _wait_in(self, sample: Sample) -> str | None:
        return waits.wait_of(sample["frames"], sample["call"], self.uses_gpu)

    @property
    def wait(self) -> str | None:
        return self._wait_in(self._read[-1]) if self._read else None

    @property
    def may_wait_for_gpu(self) -> bool:
        """CUDA spins while it waits, and a line such as `if loss > 0` does not show that."""
        spins = all(sample["state"] == "R" for sample in self._samples)
        return self.state is State.STILL and self.uses_gpu and spins and not self.holds_gil

    @property
    def holds_gil(self) -> bool:
        return len(self._read) > 1 and all(sample["holds_gil"] for sample in self._read)

    @property
    def gil_thread(self) -> OtherThread | None:
        """Another thread that had the GIL on one line throughout."""
        threads = [sample["gil_thread"] for sample in self._read]
        return (
            threads[0] if len(threads) > 1 and threads.count(threads[0]) == len(threads) else None
        )

    @property
    def frames(self) -> list[str]:
        return self._read[-1]["frames"] if self._read else []

    @property
    def where(self) -> str | None:
        return line_of(self.shared_frames if self.state is State.BUSY else self.frames)

    @property
    def shared_frames(self) -> list[str]:
        """Of a rank that runs: the stack down to the function that it never left."""
        levels = zip(*(sample["frames"] for sample in self._read), strict=False)
        shared = takewhile(lambda level: len(set(map(function_of, level))) == 1, levels)
        return [level[-1] for level in shared]

    def doing(self, are_several: bool = False) -> str:
        """A predicate, such as "waits in a collective"."""
        is_, s = ("are", "") if are_several else ("is", "s")
        gil = f" and hold{s} the GIL" if self.holds_gil else ""
        return {
            State.ENDED: "ended during the inspection",
            State.STOPPED: f"{is_} stopped by a signal or a debugger",
            State.UNINTERRUPTIBLE: f"{is_} in uninterruptible sleep",
            State.UNREADABLE: "could not be read",
            State.WAITING: f"wait{s} {_WAITS.get(self.wait or '')}",
            State.STILL: f"stand{s} still{gil}",
            State.BUSY: f"keep{s} running outside any collective{gil}",
            State.MOVING: f"move{s}",
        }[self.state]


def line_of(frames: list[str]) -> str | None:
    return user_frame(frames) or (without_folders(frames[-1]) if frames else None)


def numbers_of(ranks: Sequence[Rank]) -> list[int]:
    return sorted(rank.number for rank in ranks if rank.number is not None)


def named(ranks: Sequence[Rank]) -> str:
    """ "ranks 0-1, 3". Those with no number are "child 2", or else go by their pids."""
    if len(numbers := numbers_of(ranks)) == len(ranks):
        return named_ranks(numbers)
    children = [child for rank in ranks if (child := rank.process["child"]) is not None]
    if len(children) == len(ranks) and len({rank.host for rank in ranks}) == 1:
        return f"{agreeing(ranks, 'child', 'children')} {as_runs(children)}"
    return f"{agreeing(ranks, 'pid', 'pids')} {listed([str(rank.pid) for rank in ranks])}"


def located(ranks: Sequence[Rank]) -> str:
    """ "rank 2 (node n1, pid 77)"."""
    name = named(ranks)
    pid = f", pid {ranks[0].pid}" if len(ranks) == 1 and not name.startswith("pid") else ""
    return f"{name} ({named_places([rank.host for rank in ranks])}{pid})"
