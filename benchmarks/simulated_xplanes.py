"""Writes XPlane files as the profilers of TensorFlow and JAX do, for tests and benchmarks."""

import struct
from pathlib import Path

EPOCH_NS = 1_800_000_000 * 10**9


def varint(value: int, width: int = 1) -> bytes:
    """It may be padded to `width` bytes, so that it can be replaced in place."""
    value %= 1 << 64
    count = max(width, (value.bit_length() + 6) // 7)
    return bytes(value >> 7 * n & 127 | 128 * (n < count - 1) for n in range(count))


def field(number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    content = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return header(number, len(content)) + content


def header(number: int, length: int) -> bytes:
    return varint(number << 3 | 2) + varint(length)


class Plane:
    def __init__(self, name: str, **stats: float | str) -> None:
        self.name, self._stats = name, stats
        self._event_ids: dict[str, int] = {}
        self._stat_ids: dict[str, int] = {}
        self._lines: dict[int, list[bytes]] = {}

    def line(self, number: int, name: str, *events: bytes, start_ns: int = 0) -> "Plane":
        first = field(1, number) + field(2, name) + field(3, start_ns)
        self._lines.setdefault(number, [first]).extend(events)
        return self

    def event(
        self, title: str, start_us: float, length_us: float, /, **stats: float | str
    ) -> bytes:
        number = self._event_ids.setdefault(title, len(self._event_ids) + 1)
        times = field(2, round(start_us * 1e6))
        if length_us:
            times += field(3, round(length_us * 1e6))
        return field(4, field(1, number) + times + self._stat_fields(4, stats))

    def _stat_id(self, name: str) -> int:
        return self._stat_ids.setdefault(name, len(self._stat_ids) + 1)

    def _stat_fields(self, number: int, stats: dict[str, float | str]) -> bytes:
        content = b""
        for name, value in stats.items():
            if isinstance(value, str) and name.endswith("_details"):
                stored = field(7, self._stat_id(value))
            else:
                stored = field({int: 4, float: 2, str: 5}[type(value)], value)
            content += field(number, field(1, self._stat_id(name)) + stored)
        return content

    def tables(self) -> bytes:
        """All that follows the lines."""
        stats = self._stat_fields(6, self._stats)
        entries = [
            field(table, field(1, key) + field(2, field(1, key) + field(2, name)))
            for table, ids in ((4, self._event_ids), (5, self._stat_ids))
            for name, key in ids.items()
        ]
        return b"".join(entries) + stats

    def __bytes__(self) -> bytes:
        lines = b"".join(field(3, b"".join(line)) for line in self._lines.values())
        return field(1, field(2, self.name) + lines + self.tables())


def ending(host: str = "node", start_ns: int | None = EPOCH_NS) -> bytes:
    dated = bytes(Plane("Task Environment", profile_start_time=start_ns)) if start_ns else b""
    return dated + field(4, host)


def write_xplane(
    folder: str | Path, planes: list[Plane], host: str = "node", start_ns: int | None = EPOCH_NS
) -> Path:
    path = Path(folder, f"{host}.xplane.pb")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(bytes, planes)) + ending(host, start_ns))
    return path


def gpu_job(steps: int = 12, late_us: int = 0, clock_us: int = 0) -> list[Plane]:
    """One host of a JAX job with steps of 30 ms, whose all-reduce ends at 29 ms on every host."""
    gpu = Plane("/device:GPU:0", gpu_device_name="NVIDIA H100", compute_cap_major=9, core_count=132)
    host = Plane("/host:CPU", process_id=77)
    launch = {
        "kernel_details": "regs:32 static_shared:16 dynamic_shared:8 grid:4,2,1 block:128,1,1"
    }
    copy = {"memcpy_details": "kind_src:pinned kind_dst:device size:4096 dest:0 async:1"}
    memset = {"Memset_details": "kind:device num_bytes:64 async:1"}
    product, scope = "sm90_xmma_gemm_bf16bf16", "jit(train_step)/{}/dot_general"
    work = [
        ("MemcpyH2D", 100, 50, copy),
        ("Memset", 200, 5, memset),
        (product, 300, 2000, launch | {"hlo_op": "dot.1", "name": scope.format("jvp(dense)")}),
        (
            product,
            2400,
            4000 + late_us,
            launch | {"hlo_op": "dot.2", "name": scope.format("transpose(jvp(dense))")},
        ),
        (
            "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            6500 + late_us,
            22_500 - late_us,
            launch | {"hlo_op": "all-reduce-start.1", "hlo_module": "jit_train_step"},
        ),
    ]
    for step in range(steps):
        base_us = clock_us + 30_000 * step
        ranges = [
            host.event("train", base_us, 29_900, _r=1, step_num=100 + step),
            host.event("PjitFunction(train_step)", base_us + 10, 80),
        ]
        for number, (name, start_us, length_us, stats) in enumerate(work):
            link = {"correlation_id": 1 + step * len(work) + number}
            ranges.append(host.event(name, base_us + 20 + 10 * number, 5, **link))
            ran = gpu.event(name, base_us + start_us, length_us, context_id="$$1", **link, **stats)
            gpu.line(13, "Stream #13(Compute,MemcpyH2D,Memset)", ran)
        host.line(-(1 << 62) + 5, "python", *ranges)
    return [gpu, host]
