"""What folders of converted tables have in common, wherever they are kept."""

import os
from dataclasses import dataclass
from pathlib import Path

MANIFEST = "manifest.json"
DRAFT_PREFIX = ".draft-"


@dataclass(frozen=True)
class TableFile:
    table: str
    path: Path
    superseded: frozenset[int] = frozenset()  # processes that a better conversion has replaced


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ranktape")


def is_intact(file: Path, size: int) -> bool:
    try:
        return file.stat().st_size == size and os.access(file, os.R_OK)
    except OSError:
        return False
