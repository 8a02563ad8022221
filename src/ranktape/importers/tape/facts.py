"""Reads what a tape says about its process, which must be known before its events."""

import hashlib
import io
import os
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from ranktape.diagnostics.gpu import cupti_code, without
from ranktape.importers.tape.chunks import (
    KIND_MASK,
    Chunk,
    ChunkIndex,
    Placed,
    index_chunks,
    read_chunk,
    was_written_over,
)
from ranktape.importers.tape.clock import Reading, TapeClock
from ranktape.importers.tape.files import TapeFile, stop_diagnostic
from ranktape.importers.tape.windows import Windows, sealed_last_of_the_lost
from ranktape.runformat import tape_format as tf
from ranktape.runformat.identity import LARGEST_WORLD, without_private_settings
from ranktape.runformat.tape_format import Kind
from ranktape.store.process import ChildEnd, Recorded


@dataclass
class Group:
    name: str
    size: int | None
    ranks: list[int] | None
    own_rank: int | None = None
    description: str | None = None


@dataclass
class Tape:
    file: TapeFile
    index: ChunkIndex
    process: Recorded
    clock: TapeClock
    windows: Windows
    communicators: list[str] = field(default_factory=list)  # NCCL's payloads
    groups: list[Group] = field(default_factory=list)
    devices: dict[int, dict[str, str | int | None]] = field(default_factory=dict)
    cupti_failed: bool = False
    driver_major: int | None = None  # the newest release of CUDA that the driver serves
    gpu_stalls_ns: list[int] = field(default_factory=list)  # when a flush was forced
    stopped_ns: int | None = None
    keep_ns: int = 0
    skipped_records: int = 0
    problems: Counter[str] = field(default_factory=Counter)
    lost_chunks: list[Placed] = field(default_factory=list)

    def read(self, file: io.FileIO, role: tf.Role, done: Container[int] = ()) -> Iterator[Chunk]:
        """Oldest first, which in a bounded tape is not the order of the file."""
        for placed in sorted(self.index.chunks, key=lambda chunk: chunk.header.sequence):
            if placed.header.role != role or placed.header.sequence in done:
                continue
            if chunk := read_chunk(file, placed, self.file.alive):
                yield chunk
            elif self.file.alive and was_written_over(file, placed):
                self.drop_before(
                    [chunk.header for chunk in self.index.chunks], placed.header.sequence
                )
            else:
                self.lost_chunks.append(placed)

    def drop_before(self, headers: list[tf.ChunkHeader], *also_replaced: int) -> None:
        if (ticks := sealed_last_of_the_lost(headers, *also_replaced)) is not None:
            self.windows.horizon_ns = max(self.windows.horizon_ns, self.clock.time_of(ticks))
            self.windows.was_full = True

    @property
    def lost_gpu_work(self) -> bool:
        """Whether a diagnostic already says why some launches have no kernel."""
        counted = self.problems["gpu_records_dropped"] or self.problems["gpu_buffer_cut"]
        is_stuck = any(note.code == "cupti_flush_stuck" for note in self.process.diagnostics)
        is_cut = self.damaged_spans or self.stopped_ns is not None
        return bool(self.cupti_failed or counted or is_stuck or is_cut)

    @property
    def damaged_spans(self) -> list[tuple[int, int]]:
        lost = [(chunk.offset, chunk.offset + chunk.header.size) for chunk in self.lost_chunks]
        return sorted(self.index.damaged + lost)


def read_facts(source: TapeFile, file: io.FileIO) -> Tape:
    index = index_chunks(file, still_written=source.alive or source.partial_copy)
    headers = [placed.header for placed in index.chunks]
    readings = [Reading(h.opened_ticks, h.opened_monotonic_ns, h.opened_wall_ns) for h in headers]
    if headers:
        first, process_id, pid = readings[0], headers[0].tape_id & (1 << 63) - 1, headers[0].pid
    else:
        first, (process_id, pid) = Reading(0, 0, source.mtime_ns), _identify_by_name(source.name)
    rate = headers[-1].ns_per_tick if headers else 1.0
    process = Recorded(process_id, pid, first.wall_ns, first.wall_ns, alive=source.alive)
    tape = Tape(source, index, process, TapeClock(first, rate, []), Windows(first.wall_ns))

    facts = [
        fact
        for chunk in tape.read(file, tf.Role.FACTS)
        for fact in _facts_in(chunk, readings, tape)
    ]
    tape.clock = TapeClock(first, rate, readings)
    process.last_seen_ns = tape.clock.time_of(max(readings, default=first).ticks)
    tape.windows.born_ns = tape.clock.time_of(min(readings, default=first).ticks)
    tape.drop_before(headers)
    for ticks, subject, values in facts:
        _apply(tape, ticks, subject, values)
    _read_work(headers, process)
    if process.has_only_stacks:
        process.attach_delay_ns = 0
    if step_ns := tape.clock.wall_step_ns:
        process.note("wall_clock_stepped", f"by {step_ns / 1e9:+.1f} s")
    return tape


def _read_work(headers: list[tf.ChunkHeader], process: Recorded) -> None:
    """The newest chunk of facts has it where the first has the tape's length."""
    of_facts = [header for header in headers if header.role == tf.Role.FACTS]
    newest = max(of_facts, key=lambda header: header.sequence, default=None)
    if newest and newest is not headers[0] and (word := newest.extent):
        process.work_ms, process.work = divmod(word, 1 << tf.WORK_BITS)


def _identify_by_name(name: str) -> tuple[int, int]:
    """For a tape with no chunk left. Its name is PID-ID, unless it was renamed."""
    pid, _, tape_id = name.partition("-")
    try:
        return int(tape_id, 16) & (1 << 63) - 1, int(pid) & 0xFFFFFFFF
    except ValueError:
        return int(hashlib.sha256(os.fsencode(name)).hexdigest()[:13], 16), 0


def _facts_in(
    chunk: Chunk, readings: list[Reading], tape: Tape
) -> Iterator[tuple[int, str, dict[str, str]]]:
    """Yields facts, and adds clock readings to `readings`."""
    heap_start = chunk.header.size - len(chunk.heap)
    base, labels = chunk.header.opened_ticks, {}
    clock: tuple[int, int] | None = None
    for slot, (head, word) in enumerate(chunk.slots[tf.HEADER_SLOTS :].tolist(), tf.HEADER_SLOTS):
        kind, upper = head & KIND_MASK, head >> 32
        if kind == Kind.LABEL:
            labels[slot] = chunk.heap[upper - heap_start :][:word]
        elif kind == Kind.TIME:
            base = word
        elif kind == Kind.FACT:
            text = labels.get(head >> 6 & 0x3FFF, b"").decode(errors="backslashreplace")
            subject, *fields = text.split("\0")
            yield (
                (base + upper) & tf.WORD_MASK,
                subject,
                dict(f.partition("=")[::2] for f in fields),
            )
        elif kind == Kind.CLOCK:
            clock = (base + upper) & tf.WORD_MASK, word
        elif kind == Kind.VALUE and clock and head >> 20 & 0xFFF == tf.ValueType.WALL_NS:
            readings.append(Reading(*clock, word))
            clock = None
        else:
            tape.skipped_records += 1


def _integer(values: dict[str, str], key: str, largest: int = (1 << 63) - 1) -> int | None:
    text = values.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 20 and int(text) <= largest else None


def _apply(tape: Tape, ticks: int, subject: str, values: dict[str, str]) -> None:
    process = tape.process
    if subject == "process":
        process.host, process.command = values.get("host"), values.get("command")
        process.clock = values.get("clock")
        process.ppid, process.forked_from = (
            _integer(values, "ppid"),
            _integer(values, "forked_from"),
        )
        process.lineage = values.get("lineage", "").split()
        environ = {key[4:]: value for key, value in values.items() if key.startswith("env.")}
        process.environment = without_private_settings(environ)
        _apply_start(tape, ticks, values)
    elif subject == "pytorch":
        process.pytorch_version, process.python_version = (
            values.get("version"),
            values.get("python"),
        )
    elif subject == "framework":
        process.frameworks = sorted({*process.frameworks, values.get("name", "")})
    elif subject == "rank":
        world_size = _integer(values, "world_size", LARGEST_WORLD) or 0
        if world_size > (process.joined_world_size or 0):
            process.joined_rank = _integer(values, "rank", world_size - 1)
            process.joined_world_size, process.joined_source = world_size, values.get("source")
    elif subject == "worker":
        process.worker_name, process.worker_group = values.get("name"), values.get("group")
    elif subject == "group":
        size = _integer(values, "size", LARGEST_WORLD)
        ranks, description = _expand(values.get("ranks", "")), values.get("description") or None
        tape.groups.append(Group(values.get("name", ""), size, ranks, description=description))
    elif subject == "cuda":
        process.cupti_version = _integer(values, "version") or 0
        tape.driver_major = _integer(values, "driver_major")
    elif subject == "gpu_stall":
        tape.gpu_stalls_ns.append(tape.clock.time_of(ticks))
    elif subject == "cupti_error":
        result = _integer(values, "result") or 0
        cause = f"{values.get('call')}: CUPTI error {result}"
        code = cupti_code(result, process.cupti_version, tape.driver_major)
        process.note(code, without(values.get("lost", ""), cause))
        tape.cupti_failed = True
    elif subject == "device":
        tape.devices[_integer(values, "device") or 0] = {
            **{key: values.get(key) for key in ("uuid", "name", "compute_capability", "bus")},
            "memory_bytes": _integer(values, "memory_bytes"),
            "sm_count": _integer(values, "sm_count", 1 << 30),
        }
    elif subject == "window":
        tape.windows.edges += [(edge, _integer(values, edge) or 0) for edge in values]
    elif subject == "seen":
        process.names_seen.append(values.get("name", ""))
    elif subject == "communicator":
        tape.communicators.append(values.get("payload", ""))
    elif subject == "keep":
        tape.keep_ns = _integer(values, "ns") or 0
    elif subject == "left":
        pass  # the part tells of it
    elif subject == "sampler":
        process.samples = values.get("of", "")
    elif subject == "diagnostic":
        process.note(values.get("code", ""), values.get("detail", ""))
    elif subject == "stopped":
        tape.stopped_ns = tape.clock.time_of(ticks)
        process.note(*stop_diagnostic(_integer(values, "errno") or 0))
    elif subject == "child":
        status = _integer(values, "status", 255) or -(_integer(values, "signal", 255) or 0)
        pid = _integer(values, "pid") or 0
        process.child_ends.append(ChildEnd(pid, status, tape.clock.time_of(ticks)))
    elif subject == "exit":
        process.exit_code = _integer(values, "status", 255)
        process.last_seen_ns = max(process.last_seen_ns, tape.clock.time_of(ticks))
    else:
        tape.skipped_records += 1


def _apply_start(tape: Tape, ticks: int, values: dict[str, str]) -> None:
    """A Python's tape opens after its start, and says so again if it was opened for stacks."""
    process, only_stacks = tape.process, "only_stacks" in values
    attached_ns = process.start_ns + process.attach_delay_ns
    if process.has_only_stacks and not only_stacks:
        attached_ns = tape.windows.born_ns = tape.clock.time_of(ticks)
    process.has_only_stacks = only_stacks
    if started_ns := _integer(values, "started"):
        process.start_ns = min(tape.clock.from_monotonic(started_ns), attached_ns)
        tape.windows.started_ns = process.start_ns
    process.attach_delay_ns = attached_ns - process.start_ns


def _expand(runs: str) -> list[int]:
    """ "0-2,5" as [0, 1, 2, 5]."""
    ranks: list[int] = []
    for run in runs.split(","):
        ends = [_integer({"": end}, "", LARGEST_WORLD) for end in run.split("-")]
        if ends[0] is not None and ends[-1] is not None and len(ranks) < LARGEST_WORLD:
            ranks += range(ends[0], ends[-1] + 1)
    return ranks
