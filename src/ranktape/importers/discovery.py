"""From what the user names to the runs and the captures that are meant."""

import contextlib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ranktape.importers.capture.formats import Format, Unreadable, identify_format, is_own_export
from ranktape.importers.capture.ranks import natural_order
from ranktape.runformat.naming import RUN_SUFFIX, is_url, run_folder
from ranktape.store.folders import reading
from ranktape.util.errors import RanktapeError

_DEEPEST_FOLDER = 3
# In a folder, a file with the first kind of name is surely meant, and one with the second may be.
_SURELY_CAPTURE = re.compile(r"\.(nsys-rep|qdrep|qdstrm|sqlite|trace\.json)(\.gz|\.zstd?)?$", re.I)
_MAYBE_CAPTURE = re.compile(r"\.(json|sqlite3|gz|zstd?)$", re.I)
_SUFFIXES = re.compile(r"(\.(nsys-rep|qdrep|qdstrm|sqlite3?|json|ranktape))?(\.gz|\.zstd?)?$", re.I)


@dataclass
class Found:
    runs: list[Path] = field(default_factory=list)
    captures: list[list[Path]] = field(default_factory=list)  # each with its other forms


def stem_of(path: Path) -> Path:
    """`a/r.sqlite.gz`, `a/r.nsys-rep` and `a/r.ranktape` all give `a/r`."""
    return path.parent / (_SUFFIXES.sub("", path.name, count=1) or path.name)


def output_stem(given: str) -> Path:
    """What outputs are named after by default: the input less its suffixes, beside it."""
    path = Path(given.rstrip("/").rpartition("/")[2] if is_url(given) else given)
    return stem_of(path if path.name not in ("", "..") else path.resolve() / path.resolve().name)


def find_inputs(inputs: Iterable[str | os.PathLike[str]]) -> Found:
    paths: dict[Path, Path] = {}
    for given in (os.fspath(it) for it in inputs):
        with reading(given):
            for path in _meant_by(given):
                paths.setdefault(path.resolve(), path)
    runs = [path.absolute() for path in paths.values() if _is_run(path)]
    run_stems = set(map(stem_of, runs))
    forms: dict[tuple[Path, bool], list[Path]] = {}
    for path in sorted((path for path in paths.values() if not _is_run(path)), key=natural_order):
        stem = stem_of(path.absolute())
        if stem not in run_stems or not is_own_export(path):
            forms.setdefault((stem, ".json" in path.suffixes[-2:]), []).append(path)
    return Found(runs, [_best_first(alike) for alike in forms.values()])


def _is_run(path: Path) -> bool:
    return os.path.isdir(path / "parts")


def _meant_by(given: str) -> list[Path]:
    path = Path(given)
    if not given:
        raise RanktapeError(f"an input is empty. Give a NAME{RUN_SUFFIX} folder or a trace.")
    if _is_run(path) or path.is_file():
        return [path]
    # `-o run` and `-o run.nsys-rep` both wrote run.ranktape.
    if _is_run(run_folder(given)):
        return [run_folder(given)]
    if not path.exists():
        raise RanktapeError(
            f"{given} does not exist. Give the folder that `ranktape profile` made, or a trace."
        )
    if not path.is_dir():
        return [path]
    level = sorted(path.iterdir())
    for _ in range(_DEEPEST_FOLDER):
        level = [entry for entry in level if not entry.name.startswith(".")]
        if found := [entry for entry in level if _is_run(entry) or _is_capture(entry)]:
            return found
        level = [entry for folder in level for entry in _entries(folder)]
    raise RanktapeError(
        f"{given} is not a run and holds none, nor any nsys report, SQLite export or PyTorch "
        f"trace. Give the NAME{RUN_SUFFIX} folder that `ranktape profile` made, or a trace."
    )


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _format_of(path: Path) -> Format | None:
    with contextlib.suppress(OSError, Unreadable):
        return identify_format(path)
    return None


def _is_capture(path: Path) -> bool:
    if os.path.isdir(path):
        return False
    if _SURELY_CAPTURE.search(path.name):
        return True
    if not _MAYBE_CAPTURE.search(path.name):
        return False
    # An empty file is what a rank leaves when it is killed as it begins to write.
    is_empty = os.path.isfile(path) and path.stat().st_size == 0
    return _format_of(path) is not None or (is_empty and bool(re.search("rank|trace", path.name)))


def _fresh_export_of(path: Path) -> list[Path]:
    export = Path(f"{stem_of(path)}.sqlite")
    with contextlib.suppress(OSError):
        is_fresh = export.stat().st_mtime >= path.stat().st_mtime
        if is_fresh and _format_of(path) is Format.REPORT and not is_own_export(export):
            return [export]
    return []


def _best_first(alike: list[Path]) -> list[Path]:
    """An export needs no nsys, but one that is older than its report is of an earlier run."""
    if len(alike) == 1:
        return [*_fresh_export_of(alike[0]), *alike]
    formats = {path: _format_of(path) for path in alike}
    recorded = [path.stat().st_mtime for path in alike if formats[path] is Format.REPORT]

    def drawback(path: Path) -> tuple[bool, int]:
        format_ = formats[path]
        is_stale = format_ is Format.SQLITE and path.stat().st_mtime < max(recorded, default=0)
        return is_stale or format_ is None, list(Format).index(format_) if format_ else 0

    return sorted(alike, key=drawback)
