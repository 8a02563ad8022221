"""Answers `ranktape kube` over the stdin and stdout of one `kubectl exec`, so no port is opened."""

import contextlib
import os
import sys
import time
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ranktape.kube import layout
from ranktape.kube.framing import read_frame, write_frame
from ranktape.kube.pod.disk_quota import size_of
from ranktape.kube.pod.session import SESSION_NAME, refusals
from ranktape.kube.pod.state import (
    COLLECTED,
    FAILURE,
    OVER,
    VISITORS,
    is_all_written,
    last_delivery,
)
from ranktape.kube.pod.uploader import mark_delivered
from ranktape.record import sessions
from ranktape.record.sessions import Message
from ranktape.runformat.files import hold_as_alive
from ranktape.transfer.folder_source import FolderSource
from ranktape.util.errors import RanktapeError

_STARTING_S = 10


class _Server:
    def __init__(self) -> None:
        self._source = FolderSource(list)
        self._sought: tuple[str, str] | None = None
        self.lock: Path | None = None

    def answer(self, request: Message) -> tuple[Message, bytes]:
        verb = request["verb"]
        if verb == "read":
            span = self._source.read_span(request["name"], request["offset"], request["size"])
            return {}, zlib.compress(span, 1)
        if verb == "items":
            is_over = is_all_written()
            items = self._items(request.get("folder") or str(layout.RUN), request.get("glob", ""))
            kept = [(str(path), tag) for path, tag in self._source.kept_folders().items()]
            return {"items": items, "kept": kept, "is_over": is_over}, b""
        if verb == "received":
            mark_delivered(request["parts"])
            if request["is_over"]:
                COLLECTED.touch()
            return {}, b""
        if verb == "status":
            return _status(), b""
        return _steer(request), b""

    def _items(self, folder: str, glob: str) -> list[dict[str, Any]]:
        if not self.lock and layout.OWN.exists():  # the sidecar waits for this before it ends
            VISITORS.mkdir(exist_ok=True)
            self.lock = VISITORS / str(os.getpid())
            hold_as_alive(self.lock)
        if self._sought != (folder, glob):
            self._sought = folder, glob
            self._source = FolderSource(lambda: Path(folder).glob(glob) if glob else [Path(folder)])
        return [asdict(item) for item in self._source.items()]


def _session() -> sessions.SessionFacts | None:
    """The sidecar's session. Waits for one that is only just starting."""
    deadline = time.monotonic() + _STARTING_S
    while not (
        found := [
            session_facts
            for session_facts in sessions.list_sessions()
            if session_facts.name == SESSION_NAME
        ]
    ):
        if FAILURE.exists() or OVER.exists() or time.monotonic() > deadline:
            return None
        time.sleep(0.05)
    return found[0]


def _status() -> Message:
    session, delivery = _session(), last_delivery()
    delivered_ns = delivery.get("delivered_ns")
    problem = FAILURE.read_text() if FAILURE.exists() else refusals()
    return {
        "state": session and session.state,
        "is_over": OVER.exists(),
        "has_process": layout.SEEN.exists(),
        "bytes": size_of(layout.RUN),
        "delivered_s_ago": delivered_ns and (time.time_ns() - delivered_ns) / 1e9,
        "problem": problem or delivery.get("error", ""),
    }


def _steer(request: Message) -> Message:
    if not (session := _session()):
        raise RanktapeError("its sidecar is not recording. See `ranktape kube status`")
    return sessions.send(session.id, request)


def serve() -> None:
    server = _Server()
    while frame := read_frame(sys.stdin.buffer):
        try:
            answer, data = server.answer(frame[0])
        except FileNotFoundError as error:
            answer, data = {"failed": True, "said": str(error), "is_gone": True}, b""
        except (OSError, RanktapeError) as error:
            answer, data = {"failed": True, "said": str(error)}, b""
        write_frame(sys.stdout.buffer, answer, data)
    if server.lock:
        with contextlib.suppress(OSError):
            server.lock.unlink()
