"""What ranktape says on stderr, beside a command's answer."""

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.render.plain import for_terminal

if TYPE_CHECKING:
    from ranktape.store.run import Run


def say(message: str) -> None:
    """To stderr, since stdout is the job's. A closed stderr must not change the exit status."""
    lines = "\n".join(map(for_terminal, message.split("\n")))
    with contextlib.suppress(OSError):
        os.write(2, f"ranktape: {lines}\n".encode(errors="backslashreplace"))


def say_caveats(run: "Run", prefix: str = "") -> None:
    from ranktape.store.caveats import caveats_of

    for caveat in caveats_of(run):
        say(prefix + caveat)


def as_typed(path: Path) -> str:
    try:
        return str(path.relative_to(os.getcwd()))
    except (ValueError, OSError):
        return str(path)
