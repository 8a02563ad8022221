"""Turns a snapshot's bytes into arrays, in a child process that is held to limits."""

import io
import sys
from array import array
from typing import Any, TypedDict

from ranktape.importers.dumps.entries import PlainUnpickler, serve
from ranktape.store.schema.tensors import ACTIONS

FIELDS = ("action", "device", "address", "bytes", "time_us", "stack")
NO_STACK = -1

_ALLOCATE, _FREE, _ALIVE, _TOTAL, _REFUSE = range(len(ACTIONS))
# A block that waits for another stream is still taken, so `free_requested` changes nothing.
_ACTIONS = {"alloc": _ALLOCATE, "free_completed": _FREE, "oom": _REFUSE}
_MAX_FRAMES, _MAX_TEXT, _MAX_DEVICES = 300, 1000, 1024
_MAX_BYTES, _MAX_TIME_US = 1 << 46, 1 << 52

# What the frames of C++ show. cuBLAS gets its workspaces in some pass, and keeps them.
_NATIVE_HOLDERS = {
    "BlasHandle": "other",
    "BlasLtWorkspace": "other",
    "autograd::Engine::": "backward",
}

Stack = tuple[tuple[str, ...], str | None]  # Python's frames, outermost first; one of those holders


class Snapshot(TypedDict):
    events: bytes  # 64-bit integers, shape (events, FIELDS)
    stacks: list[Stack]


def _number(value: Any, below: int, name: str) -> int:
    if type(value) is not int or not 0 <= value < below:
        raise ValueError(f"its {name} is no number in range")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a frame has no text")
    return value[:_MAX_TEXT].encode(errors="replace").decode()


class _Stacks:
    def __init__(self) -> None:
        self.distinct: dict[Stack, int] = {}
        self._by_ids: dict[tuple[int, ...], int] = {}  # PyTorch shares the frames between stacks

    def number(self, frames: Any) -> int:
        key = tuple(map(id, frames))
        if key not in self._by_ids:
            named = [(_text(it["name"]), _text(it["filename"]), it["line"]) for it in frames]
            python = [
                f"{name} ({file}:{_number(max(line, 0), 1 << 63, 'line')})"
                for name, file, line in named
                if file.endswith(".py") or file.startswith("<")
            ]
            names = " ".join(name for name, _, _ in named)
            holder = next((own for part, own in _NATIVE_HOLDERS.items() if part in names), None)
            stack = tuple(reversed(python[:_MAX_FRAMES])), holder
            self._by_ids[key] = self.distinct.setdefault(stack, len(self.distinct))
        return self._by_ids[key]


def read_snapshot(content: bytes) -> Snapshot:
    top = PlainUnpickler(io.BufferedReader(io.BytesIO(content))).load()
    events, stacks = array("q"), _Stacks()
    last_us = 0

    def add(action: int, device: Any, address: Any, size: Any, time_us: int, stack: int) -> None:
        device, size = _number(device, _MAX_DEVICES, "device"), _number(size, _MAX_BYTES, "size")
        events.extend((action, device, _number(address, 1 << 63, "address"), size, time_us, stack))

    for device, trace in enumerate(top.get("device_traces") or ()):
        # Before PyTorch 2.2 an entry has no time, and only their order is known.
        for place, entry in enumerate(trace):
            if (action := _ACTIONS.get(entry["action"])) is not None:
                time_us = _number(entry.get("time_us", place), _MAX_TIME_US, "time")
                # A free's frames are those of the line that freed it.
                stack = NO_STACK if action == _FREE else stacks.number(entry.get("frames") or ())
                add(action, device, entry.get("addr", 0), entry["size"], time_us, stack)
                last_us = max(last_us, time_us)

    totals: dict[int, int] = {}
    for segment in top["segments"]:
        device, address = segment.get("device", 0), segment["address"]
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                [origin, *_] = block.get("history") or [block]  # PyTorch 2.0 has it apart
                size = block.get("requested_size", block["size"])
                frames = origin.get("frames")
                stack = stacks.number(frames) if frames else NO_STACK
                add(_ALIVE, device, block.get("address", address), size, last_us, stack)
                totals[device] = totals.get(device, 0) + size
            address += _number(block["size"], _MAX_BYTES, "size")
    for device in sorted(set(events[FIELDS.index("device") :: len(FIELDS)])):
        add(_TOTAL, device, 0, totals.get(device, 0), last_us, NO_STACK)
    return {"events": events.tobytes(), "stacks": list(stacks.distinct)}


if __name__ == "__main__":
    serve(read_snapshot, "memory snapshot", *map(int, sys.argv[1:]))
