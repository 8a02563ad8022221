"""Samples what each of the job's processes sends by TCP to each other host."""

import contextlib
import ctypes
import heapq
import os
import re
import socket
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from ranktape.record.metrics import sock_diag
from ranktape.record.metrics.sampler_setup import SamplerTape
from ranktape.record.process_tree import with_descendants
from ranktape.runformat.links import (
    IN_A_RECORD,
    MAX_LINKS,
    MAX_RATE,
    RATE_UNIT,
    TICK_S,
    link_metric,
)

_PERIOD_S, _MONITORED_PERIOD_S = 0.25, 2
# The period grows to keep to these shares of a core, as with thousands of sockets.
_MAX_LOAD, _MONITORED_MAX_LOAD = 0.01, 0.00025
# Less is a heartbeat or a notice, whose time is all latency. Such bytes count in a later sample.
_MIN_BYTES, _MIN_BYTES_IN_A_SEGMENT = 128 << 10, 512
_MAX_WATCHED = 32  # sockets, which `monitor` looks up between two searches of all
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


@dataclass
class Traffic:
    sent_bytes: int = 0
    busy_s: float = 0  # of its busiest socket, since they send side by side
    resent_segments: int = 0
    delivery_rate: int = 0

    @property
    def rate(self) -> float:
        return self.sent_bytes / max(self.busy_s, TICK_S)


Links = dict[tuple[str, str], Traffic]  # by its own address and its peer's


class Sockets:
    """The job's sockets, in whichever network namespaces its processes are."""

    def __init__(self) -> None:
        self._pids: list[int] = []
        self._netlinks: dict[str, socket.socket | None] = {}  # None where it is refused
        self._watched: dict[str, list[sock_diag.Connection]] = {}  # by namespace too
        self._last: dict[int, sock_diag.Connection] = {}  # by inode, as is the next
        self._owners: dict[int, int | None] = {}

    def follow(self, pids: list[int]) -> None:
        self._pids, namespaces = pids, {}
        for pid in pids:
            with contextlib.suppress(OSError):
                namespaces[sock_diag.namespace_of(pid)] = pid
        for name in self._netlinks.keys() - namespaces.keys():
            self._watched.pop(name, None)
            if netlink := self._netlinks.pop(name):
                netlink.close()  # or it would keep the namespace alive
        for name in namespaces.keys() - self._netlinks.keys():
            self._netlinks[name] = None
            with contextlib.suppress(OSError):
                self._netlinks[name] = sock_diag.open_for(namespaces[name])

    def forget(self) -> None:
        self._last = {}

    def read(self, is_thorough: bool = True) -> dict[int, Links]:
        """By process, what it has sent since it was last reported."""
        now = {own.inode: own for own in self._connections(is_thorough)}
        last = self._last
        self._last = {} if is_thorough else last
        moved = []
        for inode, own in now.items():
            before = last.get(inode, own)
            sent_bytes = own.acked_bytes - before.acked_bytes
            self._last[inode] = before if 0 <= sent_bytes < _MIN_BYTES else own
            segments = (own.segments - before.segments) % (1 << 32)
            if sent_bytes >= max(_MIN_BYTES, _MIN_BYTES_IN_A_SEGMENT * segments):
                moved.append((own, before))
        if any(own.inode not in self._owners for own, _ in moved):
            self._owners = self._find_owners(self._last)
        found: dict[int, Links] = defaultdict(lambda: defaultdict(Traffic))
        for own, before in moved:
            if pid := self._owners[own.inode]:
                traffic = found[pid][own.addresses]
                busy_us = own.busy_us - own.held_us - before.busy_us + before.held_us
                traffic.sent_bytes += own.acked_bytes - before.acked_bytes
                traffic.delivery_rate += own.delivery_rate
                traffic.busy_s = max(traffic.busy_s, busy_us / 1e6)
                traffic.resent_segments += max(own.resent_segments - before.resent_segments, 0)
        return found

    def _connections(self, is_thorough: bool) -> list[sock_diag.Connection]:
        found: list[sock_diag.Connection] = []
        for name, netlink in self._netlinks.items():
            try:
                if netlink and is_thorough:
                    own = [
                        it for family in _FAMILIES for it in sock_diag.connections(netlink, family)
                    ]
                    jobs = (it for it in own if self._owners.get(it.inode, True))
                    self._watched[name] = heapq.nlargest(
                        _MAX_WATCHED, jobs, attrgetter("acked_bytes")
                    )
                    found += own
                elif netlink and (watched := self._watched.get(name)):
                    found += sock_diag.look_up(netlink, watched)
            except OSError:
                assert netlink
                netlink.close()
                self._netlinks[name] = None
        return found

    def _find_owners(self, connections: dict[int, sock_diag.Connection]) -> dict[int, int | None]:
        """None for another job's socket, and for the store's. A child inherits its parent's."""
        owners: dict[int, int | None] = dict.fromkeys(connections)
        for pid in reversed(with_descendants(self._pids)):
            if inodes := _socket_inodes(pid) & connections.keys():
                port = _store_port(pid)
                owners |= {own: None if connections[own].has_port(port) else pid for own in inodes}
        return owners


def _socket_inodes(pid: int) -> set[int]:
    inodes = set()
    with contextlib.suppress(OSError):
        for fd in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("socket:["):
                    inodes.add(int(target[len("socket:[") : -1]))
    return inodes


def _store_port(pid: int) -> int | None:
    with contextlib.suppress(OSError):
        variables = b"\0" + Path(f"/proc/{pid}/environ").read_bytes()
        if found := re.search(rb"\0MASTER_PORT=(\d{1,5})\0", variables):
            return int(found[1])
    return None


class LinkSampler(threading.Thread):
    """It has a pace of its own, since the host's other metrics are read too seldom."""

    def __init__(self, tape: SamplerTape) -> None:
        super().__init__(daemon=True)
        self.pids: list[int] = []  # the job's; the sampler's main thread keeps them fresh
        self._tape, self._sockets = tape, Sockets()
        self._sampled_at = time.monotonic()
        self._latest: dict[int, tuple[int, float]] = {}  # by pid: the sample's number and time
        self._publish = tape.recorder.function("set_link", None, ctypes.c_uint32, ctypes.c_char_p)

    def run(self) -> None:
        is_monitored, followed, cost_s = self._tape.recorder.is_monitored, None, 0.0
        period_s = _MONITORED_PERIOD_S if is_monitored else _PERIOD_S
        max_load = _MONITORED_MAX_LOAD if is_monitored else _MAX_LOAD
        while True:
            began_s = time.thread_time()
            time.sleep(max(period_s, cost_s / max_load))
            if is_new := followed is not self.pids:
                self._sockets.follow(followed := self.pids)
            if self._tape.is_recording():
                self._sample(is_thorough=is_new or not is_monitored)
            else:
                self._sockets.forget()
            cost_s += (time.thread_time() - began_s - cost_s) / 8  # one search for owners is dear

    def _sample(self, is_thorough: bool) -> None:
        last, now = self._sampled_at, time.monotonic()
        self._sampled_at = now
        for pid, links in self._sockets.read(is_thorough).items():
            busiest = sorted(links.items(), key=lambda pair: -pair[1].busy_s)[:MAX_LINKS]
            for ends, traffic in busiest:
                self._tape.add(link_metric("Sent", *ends), traffic.sent_bytes, "B", pid=pid)
                self._tape.add(link_metric("Busy", *ends), traffic.busy_s, "s", pid=pid)
                self._tape.add(
                    link_metric("Delivery", *ends), traffic.delivery_rate, "B/s", pid=pid
                )
                if resent := traffic.resent_segments:
                    self._tape.add(link_metric("Resent", *ends), resent, "segments", pid=pid)
            ends, traffic = busiest[0]
            self._tape.add("TCP Rate", traffic.rate, "B/s", pid=pid)
            count, before = self._latest.get(pid, (0, last))
            self._latest[pid] = (count + 1) % (1 << 16), now
            rates = traffic.rate, traffic.delivery_rate, traffic.sent_bytes / (now - before)
            units = (min(rate, MAX_RATE) / RATE_UNIT for rate in rates)
            self._publish(pid, IN_A_RECORD.pack(*units, count, *map(_short, ends)))


def _short(address: str) -> int:
    """An address's last 16 bits, which nearly always tell a job's hosts apart."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return int.from_bytes(socket.inet_pton(family, address)[-2:], "big")
