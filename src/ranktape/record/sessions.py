"""The sessions on this node, and how a command reaches one: by a file in a private folder."""

import contextlib
import json
import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ranktape.record.filesystems import can_map_in
from ranktape.runformat.files import hold_as_alive, is_held, write_json
from ranktape.util.errors import RanktapeError

SESSION_VARIABLE = "RANKTAPE_SESSION"
TIMEOUT_S = 15

Message = dict[str, Any]

_FACTS, _LOCK = "session.json", "lock"
_POLL_S = 0.01
_STALE_AFTER_S = 60


@dataclass
class SessionFacts:
    id: int
    name: str
    state: str  # as nsys names them: Launched, DelayedCollection, RangeCollection, Collection
    command: str
    start_ns: int
    terminal_session: int
    output: str | None = None
    has_exports: bool = False
    shared_folder: str | None = None  # the run through which other nodes reach it


def _root() -> Path:
    """The folder of sessions. Not in TMPDIR, which may differ between a job and a shell."""
    chosen = os.environ.get("RANKTAPE_SESSIONS")
    usable = (it for it in ("/tmp", "/dev/shm") if can_map_in(Path(it)) and os.access(it, os.W_OK))
    root = Path(chosen or next(usable, "/tmp"), f"ranktape-sessions-{os.geteuid()}").absolute()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(0, "it is not this user's private folder", str(root))
    return root


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RanktapeError(
            f"cannot keep sessions in {error.filename or 'a temporary folder'}: {error.strerror}. "
            "Set RANKTAPE_SESSIONS to a local folder, for the job and for commands that steer it."
        ) from None


def list_sessions() -> list[SessionFacts]:
    """This user's, oldest first. A supervisor must not call this once it has its own."""
    found = []
    with _explained():
        folders = list(_root().iterdir())
    for folder in folders:
        with contextlib.suppress(OSError, ValueError, TypeError):
            if (folder / _LOCK).exists() and is_held(folder / _LOCK):
                found.append(SessionFacts(**json.loads((folder / _FACTS).read_bytes())))
            elif time.time() - folder.stat().st_mtime > _STALE_AFTER_S:
                shutil.rmtree(folder)
    return sorted(found, key=lambda session_facts: session_facts.start_ns)


def find_session(wanted: str | None) -> SessionFacts:
    """The named session; or else this process's, the only one, or this terminal's only one."""
    sessions = list_sessions()
    if wanted := wanted or os.environ.get(SESSION_VARIABLE):
        matches = [
            session_facts
            for session_facts in sessions
            if wanted in (session_facts.name, str(session_facts.id))
        ]
    else:
        matches = [
            session_facts
            for session_facts in sessions
            if len(sessions) == 1 or session_facts.terminal_session == os.getsid(0)
        ]
    if len(matches) == 1:
        return matches[0]
    if not sessions:
        raise RanktapeError(
            "this user has no session on this node. Begin one with `ranktape launch COMMAND`."
        )
    problem = (
        f"there is no session {wanted}" if wanted and not matches else "there are several sessions"
    )
    names = ", ".join(f"{session_facts.name} ({session_facts.id})" for session_facts in sessions)
    raise RanktapeError(f"{problem}. Give --session one of {names}, or use --all.")


def send(session_id: int, request: Message, timeout_s: float = TIMEOUT_S) -> Message:
    """The answer has a `said`, and `failed` if the session refused or is silent."""
    with _explained():
        folder, token = _root() / str(session_id), f"{time.time_ns()}-{secrets.token_hex(4)}"
    asked, answer = folder / f"request-{token}", folder / f"answer-{token}"
    deadline = time.monotonic() + timeout_s
    try:
        write_json(asked, request)
        while not answer.exists():
            if not is_held(folder / _LOCK) and not answer.exists():
                raise FileNotFoundError
            if time.monotonic() > deadline:
                return {"failed": True, "said": f"session {session_id} did not answer"}
            time.sleep(_POLL_S)
        reply: Message = json.loads(answer.read_bytes())
        return reply
    except FileNotFoundError:
        return {"failed": True, "said": f"session {session_id} has ended"}
    finally:
        asked.unlink(missing_ok=True)
        answer.unlink(missing_ok=True)


class Mailbox:
    """A supervisor's end."""

    def __init__(self, name: str | None, default_prefix: str, command: str) -> None:
        if name in {session_facts.name for session_facts in list_sessions()}:
            raise RanktapeError(f"there is already a session called {name}. Choose another name.")
        with _explained():
            while True:
                number = 10_000 + secrets.randbelow(90_000)
                self.folder = _root() / str(number)
                with contextlib.suppress(FileExistsError):
                    self.folder.mkdir(mode=0o700)
                    break
            name = name or f"{default_prefix}-{number}"
            self.facts = SessionFacts(
                number, name, "Launched", command, time.time_ns(), os.getsid(0)
            )
            self._published: Message = {}
            hold_as_alive(self.folder / _LOCK)

    def publish(self) -> None:
        if (facts := asdict(self.facts)) != self._published:
            with contextlib.suppress(OSError):
                write_json(self.folder / _FACTS, facts)
                self._published = facts

    def hide(self) -> None:
        """Takes it off the list. The job's recorders keep their page."""
        with contextlib.suppress(OSError):
            (self.folder / _FACTS).unlink()
        self._published = asdict(self.facts)

    def take_requests(self) -> Iterator[tuple[str, Message]]:
        with contextlib.suppress(OSError):
            for name in sorted(os.listdir(self.folder)):
                if name.startswith("request-"):
                    request = json.loads((self.folder / name).read_bytes())
                    (self.folder / name).unlink()
                    yield name.removeprefix("request-"), request

    def answer(self, token: str, said: str, failed: bool = False) -> None:
        with contextlib.suppress(OSError):
            write_json(self.folder / f"answer-{token}", {"said": said, "failed": failed})

    def remove(self) -> None:
        """An answer is left a moment for whoever waits for it."""
        deadline = time.monotonic() + 1
        while any(self.folder.glob("answer-*")) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        shutil.rmtree(self.folder, ignore_errors=True)
