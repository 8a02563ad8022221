"""From what the user names to the runs and the captures that are meant."""

import contextlib
import functools
import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ranktape.importers.capture.files import Unreadable
from ranktape.importers.capture.format import Format
from ranktape.importers.capture.ranks import natural_order
from ranktape.importers.capture.registry import (
    COMPRESSED_SUFFIX,
    FORMATS,
    ForeignFormat,
    has_suffix,
    identify_format,
    known_formats,
)
from ranktape.importers.nsys.formats import is_own_export
from ranktape.importers.xplane.format import without_derived_traces
from ranktape.runformat.naming import RUN_SUFFIX, is_url, run_folder
from ranktape.store.folders import reading
from ranktape.util.errors import RanktapeError

_DEEPEST_FOLDER = 3
_MAX_EXAMINED = 200  # files that are opened only to say what a folder holds instead


@dataclass
class FoundInputs:
    runs: list[Path] = field(default_factory=list)
    captures: list[list[Path]] = field(default_factory=list)  # each with its other forms
    sets: list[tuple[Format, list[Path]]] = field(default_factory=list)  # each is read together


def stem_of(path: Path) -> Path:
    """`a/r.sqlite.gz`, `a/r.nsys-rep` and `a/r.ranktape` all give `a/r`."""
    stem, dot, suffix = (name := COMPRESSED_SUFFIX.sub("", path.name)).rpartition(".")
    known = [RUN_SUFFIX, *(suffix for format_ in FORMATS for suffix in _suffixes_of(format_))]
    is_known = dot and any(other.lower().endswith(dot + suffix.lower()) for other in known)
    return path.parent / ((stem if is_known else name) or path.name)


def _suffixes_of(format_: Format) -> tuple[str, ...]:
    return format_.suffixes + format_.shared_suffixes


def output_stem(given: str) -> Path:
    """What outputs are named after by default: the input less its suffixes, beside it."""
    path = Path(given.rstrip("/").rpartition("/")[2] if is_url(given) else given)
    return stem_of(path if path.name not in ("", "..") else path.resolve() / path.resolve().name)


def find_inputs(inputs: Iterable[str | os.PathLike[str]]) -> FoundInputs:
    _format_of.cache_clear()
    paths: dict[Path, Path] = {}
    for given in (os.fspath(named) for named in inputs):
        with reading(given):
            for path in _meant_by(given):
                paths.setdefault(path.resolve(), path)
    runs = [path.absolute() for path in paths.values() if _is_run(path)]
    run_stems = set(map(stem_of, runs))
    forms: dict[tuple[Path, str | None], list[Path]] = {}
    files = sorted((path for path in paths.values() if not _is_run(path)), key=natural_order)
    files = without_derived_traces(files)
    sets = _sets_among(files)
    in_sets = {path for _, members in sets for path in members}
    for path in (path for path in files if path not in in_sets):
        stem = stem_of(path.absolute())
        if stem not in run_stems or not is_own_export(path):
            forms.setdefault((stem, _format_name_of(path)), []).append(path)
    return FoundInputs(runs, [_best_first(alike) for alike in forms.values()], sets)


def _sets_among(files: list[Path]) -> list[tuple[Format, list[Path]]]:
    """A file that is empty or damaged from its start is known by a name like the others'."""
    formats = {path: _format_of(path) for path in files}
    sets = []
    for format_ in (format_ for format_ in FORMATS if format_.read_together):
        if patterns := {_name_pattern(path) for path in files if formats[path] is format_}:
            alike = (path for path in files if os.path.isfile(path) and not formats[path])
            damaged = {path for path in alike if _name_pattern(path) in patterns}
            sets.append((format_, [p for p in files if formats[p] is format_ or p in damaged]))
    return sets


def _name_pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name)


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
    level, passed_over = sorted(path.iterdir()), []
    for _ in range(_DEEPEST_FOLDER):
        level = [entry for entry in _with_sessions(level) if not entry.name.startswith(".")]
        found = [entry for entry in level if _is_run(entry) or _is_capture(entry)]
        if found := found + _in_sets(level):
            return found
        passed_over += level
        level = [entry for folder in level for entry in _entries(folder)]
    if refusal := _first_foreign(passed_over):
        raise RanktapeError(f"{given} holds no run and no trace that can be read. {refusal}.")
    raise RanktapeError(
        f"{given} is not a run and holds none, nor any {known_formats()}. "
        f"Give the NAME{RUN_SUFFIX} folder that `ranktape profile` made, or a trace."
    )


def _with_sessions(entries: list[Path]) -> list[Path]:
    """The files in a log folder's `plugins/profile/TIME/` count as the folder's own."""
    profiles = [entry / "profile" for entry in entries if entry.name == "plugins"]
    sessions = [session for folder in profiles for session in _entries(folder)]
    return entries + [file for session in sessions for file in _entries(session)]


def _in_sets(entries: list[Path]) -> list[Path]:
    patterns = [format_.names for format_ in FORMATS if format_.names]
    named = [
        entry
        for entry in entries
        if any(pattern.search(entry.name) for pattern in patterns) and not os.path.isdir(entry)
    ]
    return [path for _, members in _sets_among(named) for path in members]


def _first_foreign(entries: list[Path]) -> str | None:
    """The refusal of a profile among them. Logs of metrics lie beside most, so they come last."""
    files = filter(os.path.isfile, sorted(entries, key=lambda entry: "tfevents" in entry.name))
    for path in itertools.islice(files, _MAX_EXAMINED):
        with contextlib.suppress(OSError, Unreadable):
            try:
                identify_format(path)
            except ForeignFormat as error:
                return f"{path} {error}"
    return None


def _entries(folder: Path) -> list[Path]:
    with contextlib.suppress(OSError):
        return sorted(folder.iterdir())
    return []


@functools.cache
def _format_of(path: Path) -> Format | None:
    """One search asks about a file several times, and there may be thousands."""
    with contextlib.suppress(OSError, Unreadable):
        return identify_format(path)
    return None


def _format_name_of(path: Path) -> str | None:
    """The suffix decides if it can, so that a damaged export still stands with its report."""
    named = (format_ for format_ in FORMATS if has_suffix(path, format_.suffixes))
    shared = (format_ for format_ in FORMATS if has_suffix(path, format_.shared_suffixes))
    format_ = next(named, None) or _format_of(path) or next(shared, None)
    return format_.name if format_ else None


def _is_capture(path: Path) -> bool:
    if os.path.isdir(path):
        return False
    if any(has_suffix(path, format_.suffixes) for format_ in FORMATS):
        return True
    may_be = any(has_suffix(path, format_.shared_suffixes) for format_ in FORMATS)
    if not may_be and not COMPRESSED_SUFFIX.search(path.name):
        return False
    # An empty file is what a rank leaves when it is killed as it begins to write.
    is_empty = os.path.isfile(path) and path.stat().st_size == 0
    return _format_of(path) is not None or (is_empty and bool(re.search("rank|trace", path.name)))


def _fresh_export_of(path: Path) -> list[Path]:
    format_ = _format_of(path)
    if format_ and format_.export_suffix:
        export = Path(f"{stem_of(path)}{format_.export_suffix}")
        with contextlib.suppress(OSError):
            if export.stat().st_mtime >= path.stat().st_mtime and not is_own_export(export):
                return [export]
    return []


def _best_first(alike: list[Path]) -> list[Path]:
    """An export needs no other tool, but one that is older than its source is of an earlier run."""
    if len(alike) == 1:
        return [*_fresh_export_of(alike[0]), *alike]
    formats = {path: _format_of(path) for path in alike}
    sources = [path for path, format_ in formats.items() if format_ and format_.export_suffix]
    recorded_s = max((source.stat().st_mtime for source in sources), default=0)

    def drawback(path: Path) -> tuple[bool, int]:
        if (format_ := formats[path]) is None:
            return True, 0
        is_stale = path not in sources and path.stat().st_mtime < recorded_s
        return is_stale, FORMATS.index(format_)

    return sorted(alike, key=drawback)
