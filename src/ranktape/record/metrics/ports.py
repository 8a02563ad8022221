"""The speed, traffic, errors and drops of each network adapter and InfiniBand port, from sysfs."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ranktape.runformat.links import MAX_PORTS, port_metric


@dataclass(frozen=True)
class _Files:
    """Where one kind of port has each figure. See the kernel's Documentation/ABI."""

    speed: str
    speed_bytes_per_s: float
    counters: str
    sent: str
    sent_bytes: int
    errors: tuple[str, ...]
    drops: tuple[str, ...]


_ADAPTER = _Files(
    *("speed", 1e6 / 8, "statistics", "tx_bytes", 1),
    errors=("rx_errors", "tx_errors"),
    drops=("rx_dropped", "tx_dropped"),
)
_INFINIBAND = _Files(
    *("rate", 1e9 / 8, "counters", "port_xmit_data", 4),
    errors=("symbol_error", "port_rcv_errors", "link_error_recovery", "link_downed"),
    drops=("port_xmit_discards",),
)
_MIN_BYTES = 1 << 20  # a port that sends less between two samples carries no collective


def _number(path: Path) -> float:
    """0 where the driver lacks it. A rate reads "200 Gb/sec (4X HDR)"."""
    with contextlib.suppress(OSError, ValueError, IndexError), open(path, "rb", 0) as file:
        return float(file.read(64).split()[0])
    return 0


class Ports:
    def __init__(self, root: Path = Path("/sys/class")) -> None:
        adapters = sorted(path for path in root.glob("net/*") if path.name != "lo")
        real = [path for path in adapters if (path / "device").exists()]  # a container has none
        ports = [
            (f"{path.parents[1].name}/{path.name}", path, _INFINIBAND)
            for path in sorted(root.glob("infiniband/*/ports/*"))
        ]
        ports += [(path.name, path, _ADAPTER) for path in real or adapters]
        self._ports = ports[:MAX_PORTS]
        self._totals: dict[tuple[str, str], float] = {}

    def forget(self) -> None:
        self._totals = {}

    def read(self) -> Iterator[tuple[str, float, str]]:
        """The metrics of the ports in use, with their units. Counts are since the last sample."""
        for name, path, files in self._ports:
            counters, is_new = path / files.counters, (name, "Sent") not in self._totals
            sent = self._growth(name, "Sent", files.sent_bytes * _number(counters / files.sent))
            if sent >= _MIN_BYTES:
                yield port_metric("Sent", name), sent, "B"
                if (speed := _number(path / files.speed)) > 0:
                    yield port_metric("Speed", name), speed * files.speed_bytes_per_s, "B/s"
            elif not is_new:
                continue
            for figure, names in (("Errors", files.errors), ("Drops", files.drops)):
                total = sum(_number(counters / own) for own in names)
                if (count := self._growth(name, figure, total)) > 0:
                    yield port_metric(figure, name), count, "packets"

    def _growth(self, port: str, figure: str, total: float) -> float:
        before, self._totals[port, figure] = self._totals.get((port, figure), total), total
        return total - before
