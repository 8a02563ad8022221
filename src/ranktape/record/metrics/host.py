"""The host's counters, from /proc and /sys. One that the system lacks is left out."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ranktape.record.process_tree import stat_fields

Readings = dict[str, float]

# A name with a rate's unit is read as a running total, and sampled as its growth per second.
RATES = {
    **dict.fromkeys(("CPU", "Node CPU", "Node IO Wait", "Cgroup CPU Throttled"), "%"),
    **dict.fromkeys(("Disk Read", "Disk Write", "IO Read", "IO Write"), "B/s"),
    **{
        f"Node {it}": "B/s"
        for it in (
            "Disk Read",
            "Disk Write",
            "Network RX",
            "Network TX",
            "InfiniBand RX",
            "InfiniBand TX",
        )
    },
}
UNITS = RATES | {
    **dict.fromkeys(("Memory", "Node Memory Used", "Node Memory Available"), "B"),
    **dict.fromkeys(("Cgroup Memory Used", "Cgroup Memory Limit"), "B"),
    **dict.fromkeys(("/dev/shm Used", "/dev/shm Size"), "B"),
    **dict.fromkeys(("Cgroup OOM Kills", "Node OOM Kills"), ""),
    "Cgroup CPU Limit": "cores",
}

_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGESIZE")
_SECTOR_BYTES = 512
_NO_LIMIT = 1 << 60


def read_pairs(path: Path, skip: int = 0) -> dict[str, int]:
    lines = (line.split() for line in path.read_text().splitlines()[skip:])
    return {words[0].rstrip(":"): int(words[1]) for words in lines if len(words) > 1}


def _gathered(*readers: Callable[[], Readings]) -> Readings:
    readings: Readings = {}
    for read in readers:
        with contextlib.suppress(OSError, ValueError, LookupError):
            readings |= read()
    return readings


def read_process(pid: int) -> Readings:
    def processor() -> Readings:
        fields = stat_fields(pid)
        ticks = int(fields[11]) + int(fields[12])
        return {"CPU": 100 * ticks / _TICKS_PER_S, "Memory": int(fields[21]) * _PAGE_BYTES}

    def files() -> Readings:
        io = read_pairs(Path(f"/proc/{pid}/io"))
        return {
            "Disk Read": io["read_bytes"],
            "Disk Write": io["write_bytes"],
            "IO Read": io["rchar"],
            "IO Write": io["wchar"],
        }

    return _gathered(processor, files)


def read_node() -> Readings:
    return _gathered(_processors, _memory, _disks, _network, _infiniband)


def _processors() -> Readings:
    lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    user, nice, system, idle, waiting, irq, soft_irq = map(int, lines[0][1:8])
    if not user + system + idle:
        return {}  # gVisor prints zeros, which would read as an idle node
    per_tick = 100 / _TICKS_PER_S / max(sum(line[0].startswith("cpu") for line in lines) - 1, 1)
    return {
        "Node CPU": per_tick * (user + nice + system + irq + soft_irq),
        "Node IO Wait": per_tick * waiting,
    }


def _memory() -> Readings:
    kib = read_pairs(Path("/proc/meminfo"))
    available = 1024 * kib["MemAvailable"]
    return {
        "Node Memory Used": 1024 * kib["MemTotal"] - available,
        "Node Memory Available": available,
    }


def _summed(names: tuple[str, str], pairs: list[tuple[int, int]], scale: int = 1) -> Readings:
    return {
        name: scale * sum(it) for name, it in zip(names, zip(*pairs, strict=True), strict=False)
    }


def _disks() -> Readings:
    """The traffic of real devices only, since a volume's is also its disks'."""
    disks = [
        (path.parent / "stat").read_text().split() for path in Path("/sys/block").glob("*/device")
    ]
    return _summed(
        ("Node Disk Read", "Node Disk Write"),
        [(int(disk[2]), int(disk[6])) for disk in disks],
        _SECTOR_BYTES,
    )


def _network() -> Readings:
    """The real adapters, or in a container, which has none, all but the loopback."""
    lines = (line.partition(":") for line in Path("/proc/net/dev").read_text().splitlines()[2:])
    adapters = {name.strip(): fields.split() for name, _, fields in lines if name.strip() != "lo"}
    real = [name for name in adapters if os.path.exists(f"/sys/class/net/{name}/device")]
    return _summed(
        ("Node Network RX", "Node Network TX"),
        [(int(adapters[it][0]), int(adapters[it][8])) for it in real or adapters],
    )


def _infiniband() -> Readings:
    ports = [
        (int((path / "port_rcv_data").read_text()), int((path / "port_xmit_data").read_text()))
        for path in Path("/sys/class/infiniband").glob("*/ports/*/counters")
    ]
    return _summed(("Node InfiniBand RX", "Node InfiniBand TX"), ports, 4)  # it counts words


class Cgroup:
    """A limit may be set on any group above the process's own, so the tightest one is followed."""

    def __init__(self, membership: str, root: Path = Path("/sys/fs/cgroup")) -> None:
        self._membership, self._root = membership, root

    def _levels(self, controller: str) -> Iterator[Path]:
        """Innermost first. In a container the root is itself the process's group."""
        for line in self._membership.splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                base = self._root / (controller if controllers else "")
                yield from (base / level for level in (own, *own.parents))

    def _tightest(self, controller: str, limit_of: Callable[[Path], float]) -> tuple[float, Path]:
        limits = []
        for level in self._levels(controller):
            with contextlib.suppress(OSError, ValueError):
                if 0 < (limit := limit_of(level)) < _NO_LIMIT:
                    limits.append((limit, level))
        return min(limits, key=lambda it: it[0])

    def read(self) -> Readings:
        return _gathered(self._processor, self._memory)

    def read_kills(self) -> Readings:
        """So far, by any OOM killer. The node's count is for where no group has one."""
        for level in self._levels("memory"):
            for name in ("memory.events", "memory.oom_control"):
                with contextlib.suppress(OSError, ValueError, LookupError):
                    return {"Cgroup OOM Kills": read_pairs(level / name)["oom_kill"]}
        return _gathered(lambda: {"Node OOM Kills": read_pairs(Path("/proc/vmstat"))["oom_kill"]})

    def _processor(self) -> Readings:
        def cores(level: Path) -> float:
            files = (
                ["cpu.max"]
                if (level / "cpu.max").exists()
                else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            )
            quota, period = " ".join((level / file).read_text() for file in files).split()
            return int(quota) / int(period)

        limit, level = self._tightest("cpu", cores)
        # The kernel's throttled time adds up over cores, so its count of periods is used.
        period = (
            (level / "cpu.max" if (level / "cpu.max").exists() else level / "cpu.cfs_period_us")
            .read_text()
            .split()[-1]
        )
        throttled_s = read_pairs(level / "cpu.stat")["nr_throttled"] * int(period) / 1e6
        return {"Cgroup CPU Limit": limit, "Cgroup CPU Throttled": 100 * throttled_s}

    def _memory(self) -> Readings:
        def number(level: Path, name: str, old_name: str) -> int:
            return int((level / (name if (level / name).exists() else old_name)).read_text())

        limit, level = self._tightest(
            "memory", lambda path: number(path, "memory.max", "memory.limit_in_bytes")
        )
        details = read_pairs(level / "memory.stat")
        reclaimable = details.get("total_inactive_file", details.get("inactive_file", 0))
        used = number(level, "memory.current", "memory.usage_in_bytes") - reclaimable
        return {"Cgroup Memory Limit": limit, "Cgroup Memory Used": used}


class Rates:
    """Turns one subject's running totals into rates."""

    def __init__(self) -> None:
        self._last: Readings = {}
        self._last_at = 0.0

    def of(self, readings: Readings) -> Readings:
        now, last, last_at = time.monotonic(), self._last, self._last_at
        self._last, self._last_at = readings, now
        found = {
            name: (value - last[name]) / (now - last_at) if name in RATES else value
            for name, value in readings.items()
            if name not in RATES or value >= last.get(name, float("inf"))
        }
        # The kernel counts in ticks, so a busy node may seem to be more than that.
        return found | {name: min(found[name], 100) for name in found.keys() & {"Node CPU"}}
