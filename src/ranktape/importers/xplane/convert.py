"""Converts a file's planes in turn, the GPUs' first, since their kernels name XLA's operators."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ranktape.importers.capture.facts import whole_number
from ranktape.importers.capture.files import CutOff, Unreadable, is_compressed, pieces_of
from ranktape.importers.capture.sink import SINCE_1970_NS, Sink
from ranktape.importers.capture.spool import ROWS_PER_BATCH
from ranktape.importers.xplane import wire
from ranktape.importers.xplane.gpu import GpuWriter
from ranktape.importers.xplane.host import HostWriter
from ranktape.importers.xplane.operators import LaunchedOperators
from ranktape.importers.xplane.planes import (
    Events,
    Line,
    Names,
    Plane,
    Space,
    outline,
    runs_of_events,
)
from ranktape.util import limits
from ranktape.util.wording import listed

_GPU = re.compile(r"/device:GPU:(\d{1,6})(?!\d)")
_HOST = re.compile(r"/host:(CPU|CUPTI|NVTX-CUPTI|ROCTRACER|python-tracer|TPU-runtime)\b")
_TPU = re.compile(r"/device:TPU:|#Chip")
_ENVIRONMENT = "Task Environment"
# These hold programs and the nesting of annotations, and nothing that took time.
_UNTIMED = ("/host:metadata", "/host:__ScopeRangeCallStack__", _ENVIRONMENT)
_PORT = re.compile(r":\d+$")
_SAVED_AS_TEXT = "\n\N{REPLACEMENT CHARACTER}".encode()
_LONGEST_TEXT, _MAX_NAMED = 300, 3
_MAX_MALFORMED = 100_000  # of more, and more than are sound, the rest is not worth reading


def convert_space(path: Path, sink: Sink) -> None:
    with _opened(path, sink) as (content, counts_progress):
        file = wire.MessageFile(content)
        if _SAVED_AS_TEXT in file.read(wire.Span(0, 4)):
            raise Unreadable("was saved as text, which changed its bytes. Copy it again as binary")
        _Conversion(file, outline(file), sink, counts_progress).run()


@contextlib.contextmanager
def _opened(path: Path, sink: Sink) -> Iterator[tuple[BinaryIO, bool]]:
    """The unpacked file, since names follow their events; and whether its progress is to count."""
    if not is_compressed(path):
        with path.open("rb") as file:
            yield file, True
        return
    with (sink.scratch / "unpacked").open("w+b") as copy:
        try:
            copy.writelines(pieces_of(path, sink.progress))
        except CutOff:
            sink.note_cut()
        yield copy, False


class _Conversion:
    def __init__(self, file: wire.MessageFile, space: Space, sink: Sink, counts: bool) -> None:
        self._file, self._space, self._sink, self._counts = file, space, sink, counts
        self._origin_ns = self._sound = self._malformed = 0

    def run(self) -> None:
        sink, planes = self._sink, self._space.planes
        self._describe_session()
        operators = LaunchedOperators()
        gpus = GpuWriter(sink, operators)
        for plane in planes:
            if plane.lines and (found := _GPU.match(plane.name)):
                names = Names(self._file, plane)
                gpus.write_plane(int(found[1]), names, self._events(plane, names))
        host = HostWriter(sink, operators, has_kernels=gpus.has_kernels)
        for plane in planes:
            if plane.lines and _HOST.match(plane.name):
                for events in self._events(plane, Names(self._file, plane)):
                    host.write(events)
        host.name_threads()
        skipped = self._note_skipped()
        if self._file.is_damaged:
            sink.note_cut()
        if self._sound:
            return
        if skipped:
            raise Unreadable(
                f"has only events of {skipped}, which ranktape does not read. Open it in XProf"
            )
        if self._file.is_damaged or self._malformed:
            raise Unreadable(
                "is an XPlane profile that is cut off or damaged before its first event. "
                "If it is a copy, copy it again"
            )

    def _describe_session(self) -> None:
        sink, pid = self._sink, None
        for plane in self._space.planes:
            if plane.name == _ENVIRONMENT:
                stated = Names(self._file, plane).own.integers("profile_start_time")[0].as_py()
                self._origin_ns = whole_number(stated, 1 << 62) or 0
            elif pid is None and plane.name in ("/host:metadata", "/host:CPU"):
                pid = Names(self._file, plane).own.integers("process_id")[0].as_py()
        sink.process(pid=whole_number(pid, 1 << 32) or 0)
        if self._space.hosts:
            sink.facts.host = _PORT.sub("", self._space.hosts[0])[:_LONGEST_TEXT] or None
        for error in self._space.errors:
            sink.note("profiler_error", error[:_LONGEST_TEXT])
        for warning in self._space.warnings:
            sink.note("profiler_warning", warning[:_LONGEST_TEXT])

    def _runs(self, plane: Plane) -> Iterator[tuple[Line, wire.Messages]]:
        for line, run in runs_of_events(self._file, plane):
            if run is None:
                self._sink.note("events_over_limit", limits.too_large(limits.XPLANE_EVENT_BYTES))
            else:
                self._sink.progress.advance(int(run.ends[-1]) if self._counts else 0)
                yield line, run

    def _events(self, plane: Plane, names: Names) -> Iterator[Events]:
        """Short lines share a batch."""
        held: list[tuple[Line, wire.Messages]] = []
        size = count = 0
        for line, run in self._runs(plane):
            held.append((line, run))
            size, count = size + len(run.content), count + len(run)
            if size >= wire.WINDOW_BYTES or count >= ROWS_PER_BATCH:
                yield from self._decoded(held, names)
                held, size, count = [], 0, 0
        if held:
            yield from self._decoded(held, names)

    def _decoded(self, runs: list[tuple[Line, wire.Messages]], names: Names) -> Iterator[Events]:
        events, sink = Events(runs, names), self._sink
        self._sound, self._malformed = self._sound + len(events), self._malformed + events.malformed
        if self._malformed > max(_MAX_MALFORMED, self._sound):
            raise Unreadable("has mostly malformed events. If it is a copy, copy it again")
        # A line's time counts from the session's start, or in some writers' files from 1970.
        origins = [self._origin_ns * (line.start_ns < SINCE_1970_NS) for line in events.lines]
        events.starts += events.by_line(origins)
        events.ends += events.by_line(origins)
        sink.note("events_unreadable", count=events.malformed)
        sink.note("events_unsupported", "sums that have no start", events.sums)
        sink.note("events_unnamed", count=int(events.is_unnamed.sum()))
        sink.note("name_not_utf8", count=events.repaired_names)
        if len(events):
            yield events

    def _note_skipped(self) -> str:
        """Counts the events of the planes that are not read. Gives what they are of."""
        counts = {"tpu_not_read": 0, "events_unplaced": 0}
        unknown = []
        for plane in self._space.planes:
            if _GPU.match(plane.name) or _HOST.match(plane.name) or plane.name in _UNTIMED:
                continue
            count = sum(len(run) for _, run in self._runs(plane))
            if _TPU.match(plane.name):
                counts["tpu_not_read"] += count
            elif count:
                counts["events_unplaced"] += count
                unknown.append(f"`{plane.name[:_LONGEST_TEXT]}`")
        named = listed(unknown[:_MAX_NAMED]) if unknown else ""
        self._sink.note("tpu_not_read", count=counts["tpu_not_read"])
        self._sink.note("events_unplaced", named, counts["events_unplaced"])
        return "TPUs" if counts["tpu_not_read"] else named
