"""The parts of run folders, and the removal of replaced ones."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from ranktape.runformat.files import write_json
from ranktape.runformat.part import Part, list_parts
from ranktape.util.errors import RanktapeError
from ranktape.util.limits import read_json

_REPLACES_FILE = "replaces.json"


@contextlib.contextmanager
def reading(given: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RanktapeError(
            f"cannot read {error.filename or given}: {error.strerror}. "
            "Check the path and its permissions."
        ) from None


def find_parts(runs: Iterable[Path]) -> list[Part]:
    """A part that two runs hold, as a run and its copy do, is taken from the first."""
    parts: dict[str, Part] = {}
    for run in runs:
        with reading(run):
            for part in list_parts(run):
                parts.setdefault(part.path.name, part)
    return list(parts.values())


def replaced_names(parts: list[Part]) -> set[str]:
    names: set[str] = set()
    for part in parts:
        with contextlib.suppress(OSError, ValueError, TypeError):
            names.update(read_json(part.path / _REPLACES_FILE))
    return names


def remove_parts(replaced: list[Part], by: Part) -> None:
    """They are listed first, so that no reader takes half of an old job for part of a new one."""
    if not replaced:
        return
    leftovers = {name for name in replaced_names(replaced) if (by.path.parent / name).exists()}
    names = sorted(leftovers | {part.path.name for part in replaced})
    write_json(by.path / _REPLACES_FILE, names)
    for path in by.path.parent.iterdir():
        if path.name in names and path != by.path:
            shutil.rmtree(path, ignore_errors=True)
