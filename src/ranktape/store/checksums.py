"""A manifest has a checksum of each file beside it, and of itself.

DuckDB ignores the checksums of Parquet's pages, and none of those covers a footer.
"""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import google_crc32c

from ranktape.runformat.files import write_json
from ranktape.store.cache import cache_folder, make_private_folder
from ranktape.store.layout import MANIFEST
from ranktape.util.limits import read_json

CHECK_LIFETIME_S = 86_400  # a disk that decays changes none of a file's times

_ALWAYS_READ_BYTES = 1 << 20
_BLOCK_BYTES = 1 << 18


def checksum_of(file: Path) -> int:
    checksum = 0
    with file.open("rb", buffering=0) as content:
        while block := content.read(_BLOCK_BYTES):
            checksum = google_crc32c.extend(checksum, block)
    return checksum


def _manifest_checksum(manifest: dict[str, Any]) -> int:
    return int(google_crc32c.value(json.dumps(manifest, sort_keys=True).encode()))


def write_manifest(folder: Path, facts: dict[str, Any]) -> None:
    checksums = {file.name: checksum_of(file) for file in folder.iterdir() if file.is_file()}
    manifest = json.loads(json.dumps({**facts, "checksums": checksums}))  # as it will be read
    manifest["checksum"] = _manifest_checksum(manifest)
    (folder / MANIFEST).write_text(json.dumps(manifest))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Raises OSError or ValueError. Those of release 0.1 have no checksums."""
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict):
        raise ValueError("it is no JSON object")
    is_sealed = "checksum" in manifest or "checksums" in manifest
    if is_sealed and manifest.pop("checksum", None) != _manifest_checksum(manifest):
        raise ValueError("its checksum does not match")
    return manifest


def has_checksum(file: Path, checksum: int) -> bool:
    try:
        if file.stat().st_size < _ALWAYS_READ_BYTES:
            return checksum_of(file) == checksum
        return passes(file, lambda found: found == checksum)
    except OSError:
        return False


def are_all_sound(folder: Path, manifest: dict[str, Any]) -> bool:
    return all(has_checksum(folder / name, it) for name, it in manifest["checksums"].items())


def checks_folder() -> Path:
    return cache_folder() / "checked"


def passes(file: Path, first_check: Callable[[int], bool]) -> bool:
    """`first_check` is given the file's checksum, by which it is checked from then on.

    A pass is remembered until the file changes, as a query may need little of a large one.
    """
    state = file.stat()
    stamp = (file.absolute(), state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns)
    note = checks_folder() / hashlib.sha256(ascii(stamp).encode()).hexdigest()[:24]
    known = None
    with contextlib.suppress(OSError, ValueError):
        known = int(note.read_bytes())
        if time.time() - note.stat().st_mtime < CHECK_LIFETIME_S:
            return True
    checksum = checksum_of(file)
    if checksum != known and not first_check(checksum):
        return False
    with contextlib.suppress(OSError):
        make_private_folder(note.parent)
        write_json(note, checksum, 0o600)
    return True
