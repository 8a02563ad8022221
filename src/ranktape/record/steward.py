"""What the supervisor needs done in the output while the job runs. It is a child's work, since the
output may stall: hearing other nodes' commands, and keeping dead processes' tapes within the cap.
"""

import contextlib
import os
import signal
import time
from pathlib import Path

from ranktape.record.broadcast import Member
from ranktape.record.control import Control
from ranktape.record.files import is_held
from ranktape.record.part import DROPPED_FILE
from ranktape.record.tape_format import HEADER_BYTES, TAPE_SUFFIX, parse_header

WAKE_SIGNAL = signal.SIGUSR1

_POLL_S = 0.5
_CROWDED_POLL_S = 0.1
_RECOUNT_S = 2
_CROWDED = 29 / 32  # full rings stop at 7/8 of the cap
_NEWCOMER_BYTES = 256 << 10


def serve(member: Member, control: Control, first: tuple[Path, Path | None]) -> None:
    """Until the session's page or its supervisor is gone."""
    supervisor, counted_at = os.getppid(), 0.0
    while control.path.exists() and os.getppid() == supervisor:
        with contextlib.suppress(OSError):
            member.serve()
        page = control.page
        # Far from the cap, the recorders' own count will do.
        filled = page.used_bytes / page.most_bytes if page.most_bytes else 0
        if filled > 0.5 and time.monotonic() > counted_at + _RECOUNT_S * (filled < _CROWDED):
            counted_at = time.monotonic()
            given = [Path(os.fsdecode(it)) if it else None for it in (page.part, page.spool)]
            part, spool = given if page.destination else first
            with contextlib.suppress(OSError):
                if part:
                    _make_room(control, part, spool)
        signal.sigtimedwait({WAKE_SIGNAL}, _CROWDED_POLL_S if filled > _CROWDED else _POLL_S)
    member.leave()


def _born_ns(tape: Path) -> int:
    with tape.open("rb") as file:
        header = parse_header(file.read(HEADER_BYTES))
    return header.opened_wall_ns if header else 0


def _make_room(control: Control, part: Path, spool: Path | None) -> None:
    """A live process writes over its own oldest events. A dead one's go whole, oldest first."""
    most, before = control.page.most_bytes, control.page.used_bytes
    tapes = [
        *(part / "tapes").glob("*" + TAPE_SUFFIX),
        *(spool.glob("*" + TAPE_SUFFIX) if spool else ()),
    ]
    sizes = {tape: tape.stat() for tape in tapes}
    dead = [it for it in tapes if it.parent != spool and not is_held(it)]
    used = sum(status.st_size for status in sizes.values())
    control.page.writers = len(tapes) - len(dead)
    if dead and used > most * _CROWDED:
        born = {tape: _born_ns(tape) for tape in tapes}
        for tape in sorted(dead, key=lambda it: sizes[it].st_mtime):
            # A killed rank's tape is what explains the job, so it never gives way to its peers.
            ended_ns = sizes[tape].st_mtime_ns
            newer = sum(sizes[it].st_size for it in tapes if it != tape and born[it] > ended_ns)
            if used <= most * 0.75 or newer < min(most // 64, _NEWCOMER_BYTES):
                break
            tape.unlink()
            used -= sizes[tape].st_size
            with (part / DROPPED_FILE).open("ab") as count:
                count.write(b".")
    control.count_bytes(used - before)
