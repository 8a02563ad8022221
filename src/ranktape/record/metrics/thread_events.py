"""Follows each of the job's threads with perf events: for its stacks, or its context switches."""

import abc
import contextlib
import errno
import itertools
import resource
from pathlib import Path
from typing import Any

from ranktape.record.metrics import perf_events
from ranktape.record.metrics.perf_events import Ring
from ranktape.record.metrics.sampler_setup import SamplerTape
from ranktape.record.metrics.symbols import Symbols
from ranktape.record.process_tree import threads_of


class Follower(abc.ABC):
    refused: str  # the codes of its diagnostics
    lost: str

    def __init__(self, tape: SamplerTape) -> None:
        self._tape = tape
        self._threads: dict[tuple[int, int], Ring | None] = {}
        with contextlib.suppress(OSError, ValueError):  # each thread takes a descriptor
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    @abc.abstractmethod
    def _open(self, tid: int) -> Ring: ...

    @abc.abstractmethod
    def _write(self, pid: int, tid: int, ring: Ring) -> None: ...

    def follow(self, pids: list[int]) -> None:
        """Writes the events so far, and from now on follows just these processes."""
        wanted = {(pid, tid) for pid in pids for tid in threads_of(pid)}
        for (pid, tid), ring in self._threads.items():
            if ring:
                self._write(pid, tid, ring)
                if ring.lost:
                    self._tape.note(self.lost, "the sampler fell behind")
        for key in self._threads.keys() - wanted:
            if ring := self._threads.pop(key):
                ring.close()
        for pid, tid in wanted - self._threads.keys():
            self._threads[pid, tid] = self._try_to_open(tid)

    def _try_to_open(self, tid: int) -> Ring | None:
        try:
            return self._open(tid)
        except OSError as error:
            if error.errno != errno.ESRCH:
                has_others = any(self._threads.values())
                self._tape.note(self.lost if has_others else self.refused, _cause(error))
            return None


class Stacks(Follower):
    refused, lost = "cpu_sampling_refused", "cpu_samples_lost"

    def __init__(self, rate_hz: float, tape: SamplerTape) -> None:
        super().__init__(tape)
        self._rate_hz = rate_hz
        self._symbols: dict[int, Symbols] = {}
        self._files: dict[str, Any] = {}

    def follow(self, pids: list[int]) -> None:
        super().follow(pids)
        self._symbols = {pid: self._symbols.get(pid) or Symbols(pid, self._files) for pid in pids}
        for symbols in self._symbols.values():
            symbols.refresh()

    def _open(self, tid: int) -> Ring:
        return perf_events.open_stacks(tid, self._rate_hz)

    def _write(self, pid: int, tid: int, ring: Ring) -> None:
        name_of = self._symbols[pid].name_of
        for time_ns, addresses in perf_events.take_stacks(ring):
            # A return address may be the first byte of the next function.
            callers = itertools.takewhile(bool, (name_of(address - 1) for address in addresses[1:]))
            frames = [(addresses and name_of(addresses[0])) or "[unknown]", *callers]
            self._tape.add_stack(pid, tid, time_ns, [str(frame) for frame in reversed(frames)])


class Switches(Follower):
    refused, lost = "context_switches_refused", "context_switches_lost"

    def _open(self, tid: int) -> Ring:
        return perf_events.open_switches(tid)

    def _write(self, pid: int, tid: int, ring: Ring) -> None:
        for time_ns, core, state in perf_events.take_switches(ring):
            self._tape.add_switch(pid, tid, time_ns, core, state)


def _cause(error: OSError) -> str:
    with contextlib.suppress(OSError):
        level = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
        return f"{error.strerror}, with perf_event_paranoid at {level}"
    return str(error.strerror)
