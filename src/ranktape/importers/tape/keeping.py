"""Applies --keep as a tape is read, since its recorder drops only whole chunks."""

import io

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.tape.chunks import read_chunk
from ranktape.importers.tape.events import Batch
from ranktape.importers.tape.facts import Tape
from ranktape.importers.tape.slots import Slots
from ranktape.runformat.tape_format import Role

_NEWEST_CHUNKS = 16
_NOT_WORK = pa.array(["osrt", "gc"])  # these go on in a process that hangs or shuts down


def _last_work_ns(tape: Tape, file: io.FileIO) -> int:
    """So that a long hang or a slow exit does not push out the steps that led to it."""
    placed = [chunk for chunk in tape.index.chunks if chunk.header.role == Role.EVENTS]
    newest = sorted(placed, key=lambda chunk: chunk.header.sequence)[-_NEWEST_CHUNKS:]
    chunks = [
        (tape, chunk) for each in newest if (chunk := read_chunk(file, each, tape.file.alive))
    ]
    if chunks:
        rows = Batch(Slots(chunks)).rows()[0]
        work = rows.filter(pc.invert(pc.is_in(rows["kind"].cast(pa.string()), _NOT_WORK)))
        if last_ns := pc.max(work["start_ns"]).as_py():
            return int(last_ns)
    ends = [stretch.end_ns for stretch in tape.windows.stretches()]
    return min(tape.process.last_seen_ns, max(ends, default=0))


def keep_newest(tape: Tape, file: io.FileIO) -> None:
    windows, keep_ns = tape.windows, tape.keep_ns
    wanted_ns = max(tape.file.wanted_from_ns, keep_ns and _last_work_ns(tape, file) - keep_ns)
    if wanted_ns > max(windows.horizon_ns, tape.process.start_ns + tape.process.attach_delay_ns):
        windows.horizon_ns, windows.was_full = wanted_ns, False
    # With --keep, old chunks are reused long before the cap is reached.
    if keep_ns and windows.horizon_ns < tape.process.last_seen_ns - keep_ns * 9 // 10:
        windows.was_full = False
