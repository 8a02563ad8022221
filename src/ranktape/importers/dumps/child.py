"""Has dumps and snapshots unpickled by child processes, within the limits of memory and time."""

import contextlib
import marshal
import queue
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ranktape.importers.capture.files import CutOff, Unreadable, pieces_of
from ranktape.importers.dumps import entries
from ranktape.importers.dumps.entries import LENGTH_BYTES, Dump
from ranktape.util import limits
from ranktape.util.progress import Progress

_TOO_LARGE = "for a flight-recorder dump. Set a smaller TORCH_FR_BUFFER_SIZE"
_RUN_MODULE = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_module(sys.argv.pop(), run_name='__main__')"
)


def read_dumps(paths: Sequence[Path], progress: Progress, at_once: int) -> Iterator[Dump | str]:
    """For each file, its dump or why it cannot be read."""
    children = [
        Child(entries.__name__, limits.DUMP_MEMORY_BYTES, limits.DUMP_CPU_S) for _ in range(at_once)
    ]
    idle: queue.SimpleQueue[Child] = queue.SimpleQueue()
    for child in children:
        idle.put(child)

    def read(path: Path) -> Dump | str:
        child = idle.get()
        try:
            dump: Dump | str = child.read(content_of(path, progress, limits.DUMP_BYTES, _TOO_LARGE))
            return dump
        except Unreadable as error:
            return str(error)
        finally:
            idle.put(child)

    pool = ThreadPoolExecutor(at_once)
    try:
        yield from pool.map(read, paths)
    finally:
        pool.shutdown(cancel_futures=True)
        for child in children:
            child.close()


def content_of(path: Path, progress: Progress, limit_bytes: int, too_large: str) -> bytearray:
    """`too_large` ends the message for a file past the limit."""
    content = bytearray()
    try:
        for piece in pieces_of(path, progress):
            content += piece
            if len(content) > limit_bytes:
                raise Unreadable(f"is {limits.too_large(limit_bytes)} {too_large}")
    except CutOff as error:
        raise Unreadable(f"is cut off or damaged ({error}). Copy it again") from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}. Check its permissions") from None
    if not content:
        raise Unreadable("is empty, as when a rank is killed while it writes its dump")
    return content


class Child:
    """It starts when it is first needed, and again after a file has ended it."""

    def __init__(self, module: str, memory_bytes: int, cpu_s: int) -> None:
        """`module` calls `entries.serve`, and imports nothing that needs to be installed."""
        self._module, self._memory_bytes, self._cpu_s = module, memory_bytes, cpu_s
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, content: bytearray) -> Any:
        """What the module makes of it, or a text that says why it cannot be read."""
        arguments = (self._memory_bytes, self._cpu_s, self._module, Path(__file__).parents[3])
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-ISc", _RUN_MODULE, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert process.stdin
        assert process.stdout
        most_bytes = max(limits.DUMP_BYTES, 2 * len(content))
        with contextlib.suppress(OSError, EOFError):
            process.stdin.writelines((len(content).to_bytes(LENGTH_BYTES), content))
            process.stdin.flush()
            if (length := int.from_bytes(process.stdout.read(LENGTH_BYTES))) <= most_bytes:
                return marshal.loads(process.stdout.read(length))
        self.close()
        return (
            f"could not be read within the limits of {self._cpu_s} s and "
            f"{self._memory_bytes >> 20} MiB, so it is probably damaged. Copy it again"
        )

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with contextlib.suppress(OSError), process:
                process.kill()
