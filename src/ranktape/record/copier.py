"""Copies a spool's tapes to the output, so that no thread of the job ever waits for a server.

One copier serves a spool. It outlives the job and the supervisor if it must, and ends when the
spool is empty.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
import zlib
from pathlib import Path

from ranktape.record.files import is_held
from ranktape.record.part import END_FILE, FACTS_FILE, LOCK_FILE, Part
from ranktape.record.tape_format import (
    COPY_SUFFIX,
    FAILED_SUFFIX,
    HEADER_BYTES,
    TAPE_SUFFIX,
    parse_header,
)

SCRIPT = Path(__file__).with_name("run_copier.py")
INTERVAL_S = 2.0

_FLUSH_FILE = "flush"
_POLL_S = 0.05
_GIVE_UP_AFTER_S = 3600


def start_copier(spool: Path, part: Path) -> None:
    """A second copier for one spool ends at once."""
    command = [sys.executable, "-I", str(SCRIPT), str(spool), str(part)]
    null = subprocess.DEVNULL
    subprocess.run(
        command, stdin=null, stdout=null, stderr=null, start_new_session=True, check=False
    )


def flush(spool: Path, part: Path) -> None:
    """Returns once all that the spool holds now has been copied, however long that takes."""
    request = spool / _FLUSH_FILE
    request.touch()
    start_copier(spool, part)
    while request.exists():
        time.sleep(_POLL_S)


class _TapeCopy:
    def __init__(self, source: Path, folder: Path) -> None:
        self._source = source
        self._target = folder / (source.stem + COPY_SUFFIX)
        self._scanned = 0
        self._open_chunks: dict[int, int | None] = {}  # offset: checksum as last copied
        self._sealed_headers: dict[int, bytes] = {}  # a bounded tape writes over its old chunks

    def update(self) -> None:
        """Copies new chunks, and open ones that changed."""
        with contextlib.ExitStack() as stack:
            source = stack.enter_context(self._source.open("rb", buffering=0)).fileno()
            target = os.open(self._target, os.O_WRONLY | os.O_CREAT, 0o666)
            stack.callback(os.close, target)
            if os.fstat(target).st_size < self._scanned:  # removed or cut meanwhile
                self._scanned = 0
            first_header = os.pread(source, HEADER_BYTES, 0)
            while header := parse_header(os.pread(source, HEADER_BYTES, self._scanned)):
                self._open_chunks[self._scanned] = None
                self._scanned += header.size
            for offset, copied in list(self._sealed_headers.items()):
                if os.pread(source, HEADER_BYTES, offset) != copied:
                    self._open_chunks[offset] = None
                    del self._sealed_headers[offset]
            for offset in list(self._open_chunks):
                self._copy_chunk(source, target, offset, first_header)
            # This header gives the tape's length, so it must not run ahead of the chunks.
            _write_all(target, first_header, 0)
            os.fsync(target)

    def _copy_chunk(self, source: int, target: int, offset: int, first_header: bytes) -> None:
        # The header is read first and written last, so it never promises what is not there.
        raw_header = os.pread(source, HEADER_BYTES, offset) if offset else first_header
        header = parse_header(raw_header)
        if header is None:
            return
        body = os.pread(source, header.size - HEADER_BYTES, offset + HEADER_BYTES)
        checksum = zlib.crc32(body, zlib.crc32(raw_header))
        if checksum != self._open_chunks[offset]:
            _write_all(target, body, offset + HEADER_BYTES)
            if offset:
                _write_all(target, raw_header, offset)
            self._open_chunks[offset] = checksum
        if header.sealed:
            del self._open_chunks[offset]
            if offset:
                self._sealed_headers[offset] = raw_header

    def finish(self) -> None:
        self._target.rename(self._target.with_suffix(TAPE_SUFFIX))
        self._source.unlink()


def _write_all(fd: int, data: bytes, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


class _Copier:
    def __init__(self, spool: Path, part: Part) -> None:
        self._spool = spool
        self._part = part
        self._tapes = part.path / "tapes"
        self._copies: dict[Path, _TapeCopy] = {}
        self._last_progress = time.monotonic()

    def run(self) -> None:
        request = self._spool / _FLUSH_FILE
        while time.monotonic() - self._last_progress < _GIVE_UP_AFTER_S:
            asked = request.exists()
            try:
                self._copy_all()
                self._last_progress = time.monotonic()
            except OSError:
                self._copies.clear()  # what a failed write left behind is unknown
            if asked:
                request.unlink(missing_ok=True)
            deadline = time.monotonic() + INTERVAL_S
            while time.monotonic() < deadline and not request.exists():
                time.sleep(_POLL_S)
            # This fails if a recorder has just added a tape, so none is ever left behind.
            with contextlib.suppress(OSError):
                self._spool.rmdir()
            if not self._spool.exists():
                return

    def _copy_all(self) -> None:
        entries = sorted(self._spool.iterdir())
        if not entries:
            return
        if any(entry.suffix in (TAPE_SUFFIX, FAILED_SUFFIX, ".json") for entry in entries):
            self._tapes.mkdir(parents=True, exist_ok=True)
        if self._part.path.exists():
            self._part.point_to_spool(self._spool)
        for entry in entries:
            if entry.suffix == TAPE_SUFFIX:
                self._copy_tape(entry)
            elif entry.suffix == FAILED_SUFFIX:
                self._move(entry, self._tapes)
            elif entry.name in (FACTS_FILE, END_FILE):
                self._move(entry, self._part.path)
            elif entry.name != _FLUSH_FILE:
                self._remove_if_abandoned(entry)

    def _copy_tape(self, tape: Path) -> None:
        writer_is_dead = not is_held(tape)
        copy = self._copies.setdefault(tape, _TapeCopy(tape, self._tapes))
        copy.update()
        if writer_is_dead:
            self._copies.pop(tape).finish()

    @staticmethod
    def _move(source: Path, folder: Path) -> None:
        draft = folder / f".{source.name}.copy"
        shutil.copyfile(source, draft)
        draft.replace(folder / source.name)
        source.unlink()

    @staticmethod
    def _remove_if_abandoned(entry: Path) -> None:
        """The supervisor's lock, or a file whose maker was killed before it could name it."""
        with contextlib.suppress(FileNotFoundError):
            is_old = entry.name == LOCK_FILE or time.time() - entry.stat().st_mtime > 60
            if is_old and not is_held(entry):
                entry.unlink()


def main(spool: str, part: str) -> None:
    """Lets go of the caller's files, so as not to hold up whoever reads them to their end."""
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    os.chdir("/")
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    try:
        fcntl.flock(os.open(spool, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return
    # A scheduler ends a job with SIGTERM to every process. That is when copying matters most.
    signal.signal(signal.SIGTERM, lambda *_: Path(spool, _FLUSH_FILE).touch())
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if os.fork() == 0:
        _Copier(Path(spool), Part(Path(part))).run()
