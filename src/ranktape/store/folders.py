"""From what the user names to run folders and their parts, and the removal of replaced parts."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from ranktape.errors import RanktapeError
from ranktape.record.files import write_json
from ranktape.record.naming import RUN_SUFFIX, run_folder
from ranktape.record.part import Part, list_parts

_REPLACES_FILE = "replaces.json"


def find_parts(inputs: Iterable[str | os.PathLike[str]]) -> list[Part]:
    """A part that two inputs hold, as a run and its copy do, is taken from the first."""
    parts: dict[str, Part] = {}
    for given in inputs:
        try:
            for run in _runs_in(os.fspath(given)):
                for part in list_parts(run):
                    parts.setdefault(part.path.name, part)
        except OSError as error:
            raise RanktapeError(
                f"cannot read {error.filename or given}: {error.strerror}. "
                "Check the path and its permissions."
            ) from None
    return list(parts.values())


def _runs_in(given: str) -> list[Path]:
    path = Path(given)
    if not given:
        raise RanktapeError(f"an input is empty. Give a NAME{RUN_SUFFIX} folder.")
    if (path / "parts").is_dir():
        return [path.absolute()]
    # `-o run` and `-o run.nsys-rep` both wrote run.ranktape.
    if not path.is_file() and (run_folder(given) / "parts").is_dir():
        return [run_folder(given).absolute()]
    if not path.exists():
        raise RanktapeError(
            f"{given} does not exist. Give the folder that `ranktape profile` made."
        )
    if not path.is_dir():
        raise RanktapeError(
            f"{given} is a file, and this version reads only its own runs. "
            f"Give a NAME{RUN_SUFFIX} folder."
        )
    runs = sorted(entry for entry in path.absolute().iterdir() if (entry / "parts").is_dir())
    if not runs:
        raise RanktapeError(
            f"{given} is not a run and holds none: a run has a `parts` folder. "
            f"Give the NAME{RUN_SUFFIX} folder that `ranktape profile` made."
        )
    return runs


def replaced_names(parts: list[Part]) -> set[str]:
    names: set[str] = set()
    for part in parts:
        with contextlib.suppress(OSError, ValueError, TypeError):
            names.update(json.loads((part.path / _REPLACES_FILE).read_bytes()))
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
