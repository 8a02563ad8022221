"""Carries a command to every node's sessions, as numbered files in the run that they share."""

import contextlib
import json
import os
import socket
import time
from pathlib import Path

from ranktape.record import sessions
from ranktape.record.sessions import Message
from ranktape.runformat.files import write_json
from ranktape.util.errors import RanktapeError

_FOLDER = "sessions"
_POLL_S = 0.05
_HEARTBEAT_S = 60
_FORGOTTEN_AFTER_S = 3600


def _read_own(path: Path) -> Message | None:
    """Others may be able to write to a shared folder, and must not steer this user's job."""
    with (
        contextlib.suppress(OSError, ValueError, RecursionError),
        open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
    ):
        status = os.fstat(file.fileno())
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022 and status.st_nlink == 1:
            content = json.loads(file.read(1 << 24))
            return content if isinstance(content, dict) else None
    return None


class Member:
    """A session's end of a broadcast. Any call may block, so the supervisor makes none."""

    def __init__(self, run: Path, session_id: int, rank: int | None) -> None:
        self._folder = run / _FOLDER
        self._session_id = session_id
        self._name = f"{socket.gethostname().replace('/', '_')}-{session_id}"
        self._who = socket.gethostname() + (
            f" (rank {rank})" if rank is not None else f" (session {session_id})"
        )
        self._file = self._folder / f"member-{self._name}"
        self._announced = -_HEARTBEAT_S - 1.0
        self._is_missing = False
        self._obeyed: set[str] = set()

    def serve(self) -> None:
        # Not at the first miss: a new file would fail a job that is removing the run's folder.
        was_missing, self._is_missing = self._is_missing, not self._file.exists()
        if (was_missing and self._is_missing) or time.monotonic() - self._announced > _HEARTBEAT_S:
            self._folder.mkdir(exist_ok=True)
            write_json(self._file, {"who": self._who}, mode=0o644)
            self._announced = time.monotonic()
        for path in sorted(self._folder.glob("request-*")):
            if path.name in self._obeyed or not (order := _read_own(path)):
                continue
            self._obeyed.add(path.name)
            if self._name in order.get("to", ()):
                answer = sessions.send(self._session_id, order["request"], order["timeout_s"])
                number = path.name.removeprefix("request-")
                write_json(self._folder / f"answer-{number}-{self._name}", answer, mode=0o644)

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()
            self._folder.rmdir()


def members_of(run: Path) -> dict[str, str]:
    """Each session's name in the folder, and its name in messages."""
    found = {}
    for path in (run / _FOLDER).glob("member-*"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime < _FORGOTTEN_AFTER_S and (
                facts := _read_own(path)
            ):
                found[path.name.removeprefix("member-")] = str(facts.get("who"))
    return found


def send_to_all(run: Path, request: Message, timeout_s: float) -> list[tuple[str, Message | None]]:
    """Each session's answer, or None. The request is then withdrawn, so none acts on it late."""
    folder, members, number = run / _FOLDER, members_of(run), time.time_ns()
    order = {"to": list(members), "request": request, "timeout_s": timeout_s}
    answers: dict[str, Message] = {}
    deadline = time.monotonic() + timeout_s
    try:
        write_json(folder / f"request-{number}", order, mode=0o644)
        while len(answers) < len(members) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            for path in folder.glob(f"answer-{number}-*"):
                if answer := _read_own(path):
                    answers[path.name.removeprefix(f"answer-{number}-")] = answer
    except OSError as error:
        raise RanktapeError(
            f"cannot write {folder}: {error.strerror}. Check its permissions."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            for path in (folder / f"request-{number}", *folder.glob(f"answer-{number}-*")):
                path.unlink(missing_ok=True)
            folder.rmdir()
    return [(who, answers.get(name)) for name, who in sorted(members.items(), key=lambda it: it[1])]
