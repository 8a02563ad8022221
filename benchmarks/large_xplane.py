"""Converts XPlane files of 1 GB, in which one or two lines hold nearly everything."""

import argparse
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from simulated_xplanes import Plane, ending, field, header, varint
from stats_against_nsys import GIB, RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, made_once, run_watched, working_folder

_TURNS_AT_ONCE, _TURN_US = 20_000, 100
# Events are written with these, and each turn then gets its own time and correlation id.
_TIME_US, _TIME_BYTES, _ID, _ID_BYTES = 1 << 30, 8, 1 << 33, 5
_COUNT = "select (select count(*) from kernels) + count(*) from ranges where kind <> 'op'"

Turn = tuple[Plane, str, list[tuple[int, bytes]]]  # a line's name, and events with their starts


def python_calls() -> list[Turn]:
    """The smallest events, and so the most."""
    host = Plane("/host:CPU")
    calls = [(n, host.event(f"$model.py:{n} layer", _TIME_US, 90 - 2 * n)) for n in range(20)]
    return [(host, "python", calls)]


def kernels() -> list[Turn]:
    gpu, host = Plane("/device:GPU:0"), Plane("/host:CPU")
    stats = {
        "kernel_details": "regs:32 static_shared:0 dynamic_shared:0 grid:64,1,1 block:128,1,1",
        "context_id": "$$1",
        "hlo_op": "loop_add_fusion",
        "hlo_module": "jit_step",
    }
    ran = gpu.event("loop_add_fusion", _TIME_US, 50, correlation_id=_ID, **stats)
    launch = host.event("loop_add_fusion", _TIME_US, 5, correlation_id=_ID)
    return [(gpu, "Stream #7(Compute)", [(10, ran)]), (host, "python", [(0, launch)])]


def _repeated(events: list[tuple[int, bytes]], turns: int) -> Iterator[bytes]:
    for first in range(0, turns, _TURNS_AT_ONCE):
        numbers = np.arange(first, min(first + _TURNS_AT_ONCE, turns))[:, None]
        blocks = []
        for start_us, event in events:
            blocks.append(np.tile(np.frombuffer(event, np.uint8), (len(numbers), 1)))
            for old, values, width in (
                (_TIME_US * 10**6, (numbers * _TURN_US + start_us) * 10**6, _TIME_BYTES),
                (_ID, numbers + 1, _ID_BYTES),
            ):
                if (place := event.find(varint(old, width))) >= 0:
                    digits = np.arange(width)
                    octets = values >> 7 * digits & 127 | 128 * (digits < width - 1)
                    blocks[-1][:, place : place + width] = octets
        yield np.hstack(blocks).tobytes()


def write(lines: list[Turn], turns: int, path: Path) -> None:
    with path.open("wb") as file:
        for plane, name, events in lines:
            opening = field(1, 7) + field(2, name)
            line_bytes = len(opening) + turns * sum(len(event) for _, event in events)
            before, after = field(2, plane.name) + header(3, line_bytes), plane.tables()
            file.write(header(1, len(before) + line_bytes + len(after)) + before + opening)
            file.writelines(_repeated(events, turns))
            file.write(after)
        file.write(ending())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bytes", type=int, default=10**9)
    add_folder_option(parser)
    options = parser.parse_args()
    verdicts = []
    with working_folder(options) as folder:
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        for make in (python_calls, kernels):
            name, lines = make.__name__, make()
            events = [event for _, _, own in lines for _, event in own]
            turns = options.bytes // sum(map(len, events))
            path, log = folder / f"{name}-{options.bytes}.xplane.pb", folder / f"{name}.log"
            made_once(path, partial(write, lines, turns))
            run_watched([*RANKTAPE, "cache", "clear"], log)
            before = os.times()
            peak = run_watched([*RANKTAPE, "sql", "--format=csv", _COUNT, path], log)
            cpu = f"{sum(os.times()[2:4]) - sum(before[2:4]):.0f} s of CPU"
            found, written = int(log.read_text().split()[-1]), turns * len(events)
            memory = f"{peak >> 20} MiB"
            verdicts += [
                Verdict(f"{name}: events", f"{found:,}", "", "", f"{written:,}", found == written),
                Verdict(f"{name}: memory", memory, "", cpu, "1 GiB", peak < GIB),
            ]
    return show(f"{options.bytes / 1e9:g} GB of XPlane", "", verdicts)


if __name__ == "__main__":
    sys.exit(main())
