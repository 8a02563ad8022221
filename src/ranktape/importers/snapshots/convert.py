"""Writes a memory snapshot as the events of its tensors, with the holders that its stacks show."""

import contextlib
from pathlib import Path

import numpy as np
import pyarrow as pa

from ranktape.importers.capture.files import Unreadable
from ranktape.importers.capture.sink import Sink
from ranktape.importers.dumps.child import Child, content_of
from ranktape.importers.snapshots import entries
from ranktape.importers.snapshots.entries import FIELDS, NO_STACK, Snapshot
from ranktape.store import schema
from ranktape.store.schema.tensors import ACTIONS
from ranktape.util import limits
from ranktape.util.frames import function_of, user_frames

_TOO_LARGE = "for a memory snapshot. Give _record_memory_history a smaller max_entries"
_DISTRIBUTED = ("/torch/nn/parallel/distributed.py", "/torch/distributed/fsdp/")
_MODULES = "/torch/nn/modules/"


def convert_snapshot(path: Path, sink: Sink) -> None:
    snapshot = _unpickled(content_of(path, sink.progress, limits.SNAPSHOT_BYTES, _TOO_LARGE))
    rows = np.frombuffer(snapshot["events"], np.int64).reshape(-1, len(FIELDS))
    if not len(rows):
        raise Unreadable("is a memory snapshot with no memory in it. Take it while CUDA is in use")
    events = dict(zip(FIELDS, rows.T, strict=True))
    stacks = snapshot["stacks"]
    has_frames = any(frames for frames, _ in stacks)
    holders = [known or (_holder(frames) if has_frames else None) for frames, known in stacks]
    lines = [_line(frames) for frames, _ in stacks]
    of_event = pa.array(events["stack"], mask=events["stack"] == NO_STACK)
    columns = {
        "name": pa.DictionaryArray.from_arrays(events["action"].astype(np.int32), ACTIONS),
        "start_ns": 1000 * events["time_us"],
        "seq": np.arange(len(rows)),
        **{name: events[name] for name in ("bytes", "address", "device")},
        "holder": pa.array(holders, pa.string()).dictionary_encode().take(of_event),
        "line": pa.array(lines, pa.string()).dictionary_encode().take(of_event),
    }
    sink.write(schema.TENSORS, columns)


def _unpickled(content: bytearray) -> Snapshot:
    """The limits grow with the file, so that a small one cannot ask for much."""
    memory_bytes = limits.SNAPSHOT_MEMORY_BYTES + limits.SNAPSHOT_MEMORY_RATIO * len(content)
    cpu_s = limits.SNAPSHOT_CPU_S + len(content) // limits.SNAPSHOT_BYTES_PER_S
    with contextlib.closing(Child(entries.__name__, memory_bytes, cpu_s)) as child:
        snapshot: Snapshot | str = child.read(content)
    if isinstance(snapshot, str):
        raise Unreadable(snapshot)
    return snapshot


def _line(frames: tuple[str, ...]) -> str | None:
    return next(reversed(user_frames(frames)), None)


def _holder(frames: tuple[str, ...]) -> str:
    """A GPU's backward pass runs on a thread of its own, which has no frames of Python's."""
    functions = list(map(function_of, frames))
    if not frames or any(name == "recompute_fn" for name, _ in functions):
        return "backward"
    name, file = functions[-1]
    if any(part in file for part in _DISTRIBUTED):
        return "distributed"
    if _MODULES in file and name in ("convert", "<lambda>", "__init__"):  # `to`, `cuda` and so on
        return "parameters"
    # An optimizer may call a closure, and that the model.
    line = _line(frames)
    for frame, (name, file) in zip(reversed(frames), reversed(functions), strict=True):
        if name == "_call_impl":
            return "activations"
        if "/torch/optim/" in file and (not line or frames.index(line) < frames.index(frame)):
            return "update"
    return "other"
