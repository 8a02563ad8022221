"""NVTX ranges and marks. They wait on the disk until all domains and their nesting are known."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays import nesting
from ranktape.arrays.grouping import IntArray
from ranktape.importers.nsys import codes
from ranktape.importers.nsys.database import Slice
from ranktape.importers.nsys.export import Export, labelled, thread_ids
from ranktape.store.schema import RANGES
from ranktape.util.times import NEVER

_TABLE = "NVTX_EVENTS"
_NUMBERS = "start end eventType globalTid endGlobalTid textId domainId category color jsonTextId"
_PAYLOADS = (
    *("jsonText", "uint64Value", "int64Value", "doubleValue"),
    *("uint32Value", "int32Value", "floatValue"),
)
_STYLES = list(codes.NVTX_STYLES)
_TYPES = pa.array([number for numbers in codes.NVTX_STYLES.values() for number in numbers])
_TYPES_PER_STYLE = len(_TYPES) // len(_STYLES)
_MIXER = np.int64(0x5851F42D4C957F2D)


def convert_nvtx(export: Export) -> dict[int, str]:
    """Returns the names that were given to threads, by global id."""
    database = export.database
    texts = {
        "text": database.first_of(_TABLE, "text"),
        "payload": database.first_of(_TABLE, *_PAYLOADS),
    }
    waiting = _Waiting(export)
    for events, others in database.read(
        _TABLE, lambda item: _split(export, item), _NUMBERS, texts=texts
    ):
        waiting.add(events)
        waiting.others += others
    waiting.others.sort(key=lambda row: (row["start"], row["name"]))
    for columns in waiting.finished():
        export.sink.write(RANGES, columns)
    named = (row for row in waiting.others if row["eventType"] == codes.NVTX_THREAD)
    return {row["globalTid"]: row["name"] for row in named}


def _split(export: Export, rows: Slice) -> tuple[pa.RecordBatch, list[dict[str, Any]]]:
    """Into ranges and marks, and the few rows that name domains, categories and threads."""
    rows["name"] = rows.pop("text")
    for text, text_id in (("name", "textId"), ("payload", "jsonTextId")):
        if (ids := rows.pop(text_id)).null_count < len(ids):
            rows[text] = pc.coalesce(export.strings(ids).dictionary_decode(), rows[text])
    rows["name"] = rows["name"].fill_null("")
    rows["payload"] = pc.if_else(pc.equal(rows["payload"], ""), None, rows["payload"])
    rows["domainId"], rows["globalTid"] = (
        rows[column].fill_null(0) for column in ("domainId", "globalTid")
    )
    rows["style"] = pc.divide(pc.index_in(rows["eventType"], _TYPES), _TYPES_PER_STYLE)
    rows["end"] = pc.if_else(
        pc.equal(rows["style"], _STYLES.index("mark")), rows["start"], rows["end"]
    )
    batch = pa.record_batch(rows)
    if batch["start"].null_count or batch["eventType"].null_count:
        batch = batch.filter(pc.and_(batch["start"].is_valid(), batch["eventType"].is_valid()))
        export.sink.note("events_unreadable", count=len(rows["start"]) - len(batch))
    if not batch["style"].null_count:
        return batch, []
    is_event = pc.is_valid(batch["style"])
    naming = pa.array(
        [codes.NVTX_CATEGORY, codes.NVTX_THREAD, codes.NVTX_DOMAIN, codes.NVTX_DOMAIN_END]
    )
    others = batch.filter(pc.is_in(batch["eventType"], naming))
    unknown = batch["style"].null_count - len(others)
    export.sink.note("events_unsupported", "NVTX counters and the like", unknown)
    return batch.filter(is_event), others.to_pylist()


class _Waiting:
    def __init__(self, export: Export) -> None:
        self.others: list[dict[str, Any]] = []
        self._export = export
        self._path = export.sink.scratch / "nvtx"
        self._sizes: list[int] = []
        self._numbers: tuple[list[IntArray], ...] = ([], [], [])

    def add(self, events: pa.RecordBatch) -> None:
        if not len(events):
            return
        kept = events.drop_columns("eventType")
        filled = [name for name in kept.column_names if kept[name].null_count < len(kept)]
        with self._path.open("ab") as file:
            before = file.tell()
            with pa.ipc.new_stream(file, kept.select(filled).schema) as stream:
                stream.write(kept.select(filled))
            self._sizes.append(file.tell() - before)
        style = events["style"].to_numpy()
        stacks = _mixed(events["globalTid"].to_numpy(), events["domainId"].to_numpy() * 4 + style)
        ends = events["end"].fill_null(NEVER)
        for pieces, values in zip(self._numbers, (stacks, events["start"], ends), strict=True):
            pieces.append(np.array(values))

    def _nest(self) -> tuple[IntArray, np.ndarray[Any, Any]]:
        """A range's id is its row's place by start, as in an export that nsys has sorted."""

        def joined(pieces: list[IntArray]) -> IntArray:
            whole = np.concatenate(pieces)
            pieces.clear()
            return whole

        stacks, starts, ends = map(joined, self._numbers)
        order = nesting.outer_first(starts, ends, stacks)
        depths = nesting.open_depths(order, stacks, starts, ends)
        del stacks, ends
        ids = nesting.positions(order)
        ids += 1 + np.searchsorted([row["start"] for row in self.others], starts, "right")
        return ids, depths

    def finished(self) -> Iterator[dict[str, Any]]:
        if not self._sizes:
            return
        ids, depths = self._nest()
        domains, categories = {}, {}
        for row in reversed(self.others):
            domain = _domain_keys(np.array([row["globalTid"]]), row["domainId"])
            if row["eventType"] == codes.NVTX_DOMAIN:
                domains[int(domain[0])] = row["name"] or None
            elif row["eventType"] == codes.NVTX_CATEGORY:
                categories[int(_mixed(domain, row["category"] or 0)[0])] = row["name"]
        done = 0
        with self._path.open("rb") as file:
            for size in self._sizes:
                batch = pa.ipc.open_stream(file.read(size)).read_next_batch()
                own = slice(done, done + len(batch))
                done += len(batch)
                yield self._as_ranges(batch, domains, categories, ids[own], depths[own])
        self._path.unlink()

    def _as_ranges(
        self,
        batch: pa.RecordBatch,
        domains: dict[int, str | None],
        categories: dict[int, str | None],
        ids: IntArray,
        depths: np.ndarray[Any, Any],
    ) -> dict[str, Any]:
        rows = dict.fromkeys([*_NUMBERS.split(), "payload"], pa.nulls(len(batch), pa.int64()))
        rows |= {name: batch[name] for name in batch.column_names}
        domain = _domain_keys(rows["globalTid"].to_numpy(), rows["domainId"].to_numpy())
        category = _mixed(domain, rows["category"].fill_null(0).to_numpy())
        self._export.sink.note("ranges_unfinished", count=rows["end"].null_count)
        return {
            **self._export.on_thread(rows),
            "kind": "nvtx",
            "name": rows["name"],
            "style": labelled(rows["style"], _STYLES),
            "end_reason": labelled(pc.if_else(pc.is_null(rows["end"]), 0, None), ["still_open"]),
            "depth": pa.array(depths, mask=rows["style"].to_numpy() != _STYLES.index("pushpop")),
            "range_id": ids,
            "domain": _looked_up(domain, domains),
            "category": rows["category"],
            "category_name": _looked_up(category, categories),
            "color": rows["color"],
            "payload": rows["payload"],
            "end_tid": thread_ids(rows["endGlobalTid"]),
        }


def _mixed(first: IntArray, second: IntArray | int) -> IntArray:
    """One key for a pair of numbers."""
    return first * _MIXER + second


def _domain_keys(global_ids: IntArray, domain_ids: IntArray | int) -> IntArray:
    """As in nsys, a domain belongs to a pid, on whichever host."""
    return _mixed(global_ids >> codes.ID_BITS & codes.ID_MASK, domain_ids)


def _looked_up(keys: IntArray, names: dict[int, str | None]) -> pa.DictionaryArray:
    named = {key: name for key, name in names.items() if name is not None}
    places = pc.index_in(keys, pa.array(list(named), pa.int64()))
    return pa.DictionaryArray.from_arrays(places, pa.array(list(named.values()), pa.string()))
