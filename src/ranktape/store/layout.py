"""What folders of converted tables have in common, wherever they are kept."""

import os
from dataclasses import dataclass, field
from pathlib import Path

MANIFEST = "manifest.json"
DRAFT_PREFIX = ".draft-"


@dataclass(frozen=True)
class TableFile:
    table: str
    path: Path
    superseded: frozenset[int] = frozenset()  # processes that a better conversion has replaced
    owners: frozenset[int] | None = None  # those that may have rows in it, where that is known
    home: Path | None = None  # the part or the cache entry, which also keeps its summaries


@dataclass(frozen=True)
class Origin:
    """Where an opened run's tables are."""

    files: list[TableFile] = field(default_factory=list)
    mirrors: dict[Path, str] = field(default_factory=dict)  # fetched segments, and their URLs

    def url_of(self, table: Path) -> str | None:
        url = self.mirrors and self.mirrors.get(table.parent.resolve())
        return f"{url}/{table.name}" if url else None


def is_intact(file: Path, size: int) -> bool:
    try:
        return file.stat().st_size == size and os.access(file, os.R_OK)
    except OSError:
        return False
