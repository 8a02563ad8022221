"""Writes DLProf's reports as CSV or JSON, a column at a time."""

import json
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.compat.dlprof.reports import Content
from ranktape.compat.dlprof.sheet import Block, Sheet
from ranktape.render.perfetto.wire import content_of
from ranktape.render.plain import for_spreadsheet

_MAX_BYTES_PER_BATCH = 32 << 20
_ROWS_TO_TRY = 1000
_ROW = ",\n{"  # the first row goes without its comma


def _csv_cell(value: Any) -> str:
    if isinstance(value, str):
        return '"' + for_spreadsheet(value).replace('"', '""') + '"'
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{value:.1f}" if isinstance(value, float) else str(value)


def _json_cell(value: Any) -> str:
    return json.dumps(round(value, 3) if isinstance(value, float) else value, ensure_ascii=False)


def _cells(column: pa.Array, cell: Callable[[Any], str], unknown: str) -> pa.Array:
    """`unknown` is for a yes-or-no that is neither."""
    if pa.types.is_integer(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string()).fill_null(cell(None))
    empty = unknown if pa.types.is_boolean(column.type) else cell(None)
    encoded = column.dictionary_encode()
    distinct = pa.array(map(cell, encoded.dictionary.to_pylist()), pa.string())
    return distinct.take(encoded.indices).fill_null(empty)


def _lines(sheet: Sheet, lines_of: Callable[[pa.RecordBatch], pa.Array]) -> Iterator[pa.Buffer]:
    """Kernels' names may be kilobytes long, so the rows are taken by their size."""
    for batch in sheet.batches:
        done, count = 0, _ROWS_TO_TRY
        while done < len(batch):
            content = content_of(lines_of(batch.slice(done, count)))
            done, count = done + count, max(_MAX_BYTES_PER_BATCH * count // max(len(content), 1), 1)
            yield content


def write_csv(content: Content, out: BinaryIO) -> None:
    if not isinstance(content, Sheet):
        out.write("\n".join(map(_csv_block, content)).encode())
        return

    def lines_of(batch: pa.RecordBatch) -> pa.Array:
        cells = [_cells(column, _csv_cell, "unknown") for column in batch.columns]
        return pc.binary_join_element_wise(
            *cells[:-1], pc.binary_join_element_wise(cells[-1], "\n", ""), ","
        )

    out.write(f"{content.title}\n{','.join(content.columns)}\n".encode())
    out.writelines(_lines(content, lines_of))


def _csv_block(block: Block) -> str:
    lines = [block.title, *([",".join(("", *block.columns))] if block.columns else [])]
    for name, values in block.rows.items():
        lines.append(",".join((name, *map(_csv_cell, values if block.columns else [values]))))
    return "".join(line + "\n" for line in lines)


def write_json(content: Content, out: BinaryIO) -> None:
    if not isinstance(content, Sheet):
        blocks = {block.title: _json_block(block) for block in content}
        out.write(json.dumps(blocks, indent=2, ensure_ascii=False).encode() + b"\n")
        return

    def lines_of(batch: pa.RecordBatch) -> pa.Array:
        pieces: list[Any] = []
        for name, column in zip(content.columns, batch.columns, strict=True):
            pieces += [f"{', ' if pieces else _ROW}{json.dumps(name)}: "]
            pieces += [_cells(column, _json_cell, "null")]
        return pc.binary_join_element_wise(*pieces, "}", "")

    out.write(f"{{{json.dumps(content.title)}: [".encode())
    for index, lines in enumerate(_lines(content, lines_of)):
        out.write(lines if index else lines[1:])
    out.write(b"\n]}\n")


def _json_block(block: Block) -> dict[str, Any]:
    if not block.columns:
        return block.rows
    return {name: dict(zip(block.columns, row, strict=True)) for name, row in block.rows.items()}


WRITERS = {"csv": write_csv, "json": write_json}
