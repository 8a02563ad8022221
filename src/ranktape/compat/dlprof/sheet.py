"""What a report is made of."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa


@dataclass(frozen=True)
class Sheet:
    title: str
    columns: list[str]
    batches: Iterable[pa.RecordBatch]  # read once


@dataclass(frozen=True)
class Block:
    """A part of the summary. Without `columns`, each row is a name and its value."""

    title: str
    rows: dict[str, Any]
    columns: tuple[str, ...] = ()


def sheet_of(title: str, rows: pa.Table) -> Sheet:
    return Sheet(title, rows.column_names, rows.to_batches(50_000))
