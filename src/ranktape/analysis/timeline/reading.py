"""Turns what was fetched into rows, each in its subtrack."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.analysis.timeline import joining
from ranktape.analysis.timeline.catalog import Catalog, TrackGroup, TrackKey
from ranktape.analysis.timeline.fetching import FetchedSlice
from ranktape.analysis.timeline.overview import Overview
from ranktape.analysis.timeline.rows import DEPTH_BITS, MAX_DEPTHS, ROW, Rows, concatenated
from ranktape.arrays.grouping import IntArray, groups_of, largest_by, runs_of
from ranktape.arrays.keys import at, distinct, find, key_of
from ranktape.arrays.nesting import drawn_depths
from ranktape.util.times import NEVER

_UNDRAWN_GAP_NS = 150_000  # between two operators of one phase, which is then drawn as one bar
_OTHER = pa.scalar("other")
_NONE_OPEN = np.empty((3, 0), np.int64)


class RowBuilder:
    def __init__(self, catalog: Catalog, last_ns: dict[int, int]) -> None:
        """`last_ns` says for each process how long what never ended is drawn."""
        self._catalog = catalog
        self._processes = np.array(list(last_ns), np.int64)
        self._last_ns = np.array(list(last_ns.values()), np.int64)

    def read(self, stretches: Iterable[FetchedSlice]) -> Iterator[dict[int, Rows]]:
        """For each stretch, each process's rows."""
        still_open = _NONE_OPEN
        for fetched in stretches:
            owners, rows = _together(map(self._as_rows, fetched.stacked))
            still_open = _stack(rows, still_open, fetched.own.end_ns)
            if not (is_own := rows["start"] >= fetched.own.start_ns).all():
                owners, rows = owners[is_own], rows.compress(is_own)
            others = (
                self._phases(fetched.phases),
                self._samples(fetched.samples),
                self._metrics(fetched.metrics),
            )
            yield self._by_process([(owners, rows), *others], is_overview=False)

    def read_overview(self, overview: Overview) -> dict[int, Rows]:
        owners, long = _together(map(self._as_rows, overview.stacked))
        _stack(long, _NONE_OPEN, NEVER)
        short = self._as_rows(overview.short)
        is_nested = np.isin(overview.short["track"], (TrackGroup.THREAD, TrackGroup.PYTHON))
        depths = _depths_by_time(short[1], long, overview.bits) * is_nested
        short[1]["subtrack"] |= depths.clip(max=MAX_DEPTHS - 1).astype(np.uint32)
        others = (
            self._as_rows(overview.phases),
            self._samples(overview.samples),
            self._metrics(overview.metrics),
        )
        return self._by_process([(owners, long), short, *others], is_overview=True)

    def _by_process(
        self, pieces: list[tuple[IntArray, Rows]], is_overview: bool
    ) -> dict[int, Rows]:
        owners, rows = _together(pieces)
        self._measure(rows, is_overview)
        return {int(owners[own[0]]): rows.take(own) for own in groups_of(owners)}

    def _phases(self, table: pa.Table) -> tuple[IntArray, Rows]:
        owners, rows = self._as_rows(table)
        order = np.lexsort((rows["start"], rows["subtrack"]))
        firsts, rows = joining.joined(rows.take(order), _UNDRAWN_GAP_NS)
        return owners[order[firsts]], rows

    def _samples(self, table: pa.Table) -> tuple[IntArray, Rows]:
        owners, rows = self._as_rows(table)
        tracks, depths = np.divmod(rows["subtrack"].astype(np.int64), 1 << DEPTH_BITS)
        is_first, ends = joining.flames(tracks, depths, rows["name"], rows["start"], rows["end"])
        rows = rows[is_first]
        rows["end"] = ends
        rows["total"] = rows["peak"] = ends - rows["start"]
        return owners[is_first], rows

    def _metrics(self, table: pa.Table) -> tuple[IntArray, Rows]:
        """A value holds until the next."""
        owners, rows = self._as_rows(table)
        rows["total"] = rows["peak"] = table["value"].to_numpy().clip(-1e30, 1e30)
        order = np.lexsort((rows["start"], rows["subtrack"]))
        has_next = rows["subtrack"][order[1:]] == rows["subtrack"][order[:-1]]
        rows["end"][order[:-1][has_next]] = rows["start"][order[1:][has_next]]
        for row in distinct(rows["subtrack"])[0]:
            track = self._catalog.tracks[rows["subtrack"][row] >> DEPTH_BITS]
            track.label, track.unit = (
                table[column][row].as_py() or "" for column in ("name", "unit")
            )
        for number in np.unique(rows["subtrack"][rows["peak"] != 0] >> DEPTH_BITS).tolist():
            self._catalog.tracks[number].is_zero = False
        return owners, rows

    def _as_rows(self, table: pa.Table) -> tuple[IntArray, Rows]:
        def numbers(column: str) -> Any:
            if column not in table.column_names:
                return np.zeros(len(table), np.int64)
            return table[column].fill_null(0).to_numpy().astype(np.int64, copy=False)

        owners, *keys = map(numbers, ("process_id", "track", "a", "b"))
        firsts, groups = distinct(key_of(owners, *keys))
        found = zip(*(values[firsts].tolist() for values in (owners, *keys)), strict=True)
        tracks = [self._catalog.track(owner, TrackKey(*key)).number for owner, *key in found]
        is_telling = pc.not_equal(table["category"], _OTHER).to_numpy(False)
        for group in np.flatnonzero(np.bincount(groups[is_telling])).tolist():
            self._catalog.tracks[tracks[group]].is_minor = False
        rows = np.empty(len(table), ROW)
        rows["subtrack"] = np.array(tracks, np.int64)[groups] << DEPTH_BITS | numbers("depth")
        rows["name"] = self._name_numbers(table)
        rows["link"], rows["start"], rows["end"] = map(
            numbers, ("correlation_id", "start_ns", "end_ns")
        )
        rows["count"] = has_ended = table["end_ns"].is_valid().to_numpy(False)
        unended = np.flatnonzero(~has_ended)
        rows["end"][unended] = at(self._last_ns, find(self._processes, owners[unended]), 0)
        rows["end"] = np.maximum(rows["end"], rows["start"])
        rows["total"] = rows["peak"] = rows["end"] - rows["start"]
        if "count" in table.column_names:
            several = np.flatnonzero(numbers("count") > 1)
            for field in ("count", "total", "peak"):
                rows[field][several] = numbers(field)[several]
        return owners, rows

    def _name_numbers(self, table: pa.Table) -> IntArray:
        names, categories = (
            table[column].combine_chunks().fill_null("").dictionary_encode()
            for column in ("name", "category")
        )
        kinds, texts = categories.dictionary.to_pylist(), names.dictionary.to_pylist()
        pairs = (
            names.indices.to_numpy().astype(np.int64) * len(kinds) + categories.indices.to_numpy()
        )
        numbers = np.zeros(len(texts) * len(kinds), np.int64)
        for pair in np.flatnonzero(np.bincount(pairs)).tolist():
            numbers[pair] = self._catalog.name_number(
                texts[pair // len(kinds)], kinds[pair % len(kinds)]
            )
        found: IntArray = numbers[pairs]
        return found

    def _measure(self, rows: Rows, is_overview: bool) -> None:
        tracks, depths = np.divmod(rows["subtrack"].astype(np.int64), 1 << DEPTH_BITS)
        counts = np.bincount(tracks)
        deepest, peaks = largest_by(tracks, depths), largest_by(tracks, rows["peak"].copy())
        for number in np.flatnonzero(counts).tolist():
            track = self._catalog.tracks[number]
            track.events += int(counts[number])
            if is_overview:
                track.overview_depths = int(deepest[number]) + 1
            else:
                track.depths = max(track.depths, int(deepest[number]) + 1)
            track.peak = max(track.peak, float(peaks[number]))


def _together(pieces: Iterable[tuple[IntArray, Rows]]) -> tuple[IntArray, Rows]:
    owners, rows = zip(*pieces, strict=True)
    return np.concatenate(owners), concatenated(rows)


def _depths_by_time(short: Rows, long: Rows, bits: int) -> IntArray:
    """A bin's rows lie below the long events around them, the one with the most time first."""
    tracks, bins = short["subtrack"] >> DEPTH_BITS, short["start"] >> bits
    order = np.lexsort((-short["total"], bins, tracks))
    depths = np.empty(len(short), np.int64)
    for own in (order[run] for run in runs_of(tracks[order])):
        around = long[long["subtrack"] >> DEPTH_BITS == tracks[own[0]]]
        begun, ended = (
            np.sort(around[edge]).searchsorted(short["start"][own], "right")
            for edge in ("start", "end")
        )
        depths[own] = begun - ended + np.arange(len(own)) - bins[own].searchsorted(bins[own])
    return depths


def _stack(rows: Rows, still_open: IntArray, cut_ns: int) -> IntArray:
    """Sets the rows' depths. Gives the track, start and end of what is open at the cut."""
    every = np.hstack(
        (still_open, [rows[field].astype(np.int64) for field in ("subtrack", "start", "end")])
    )
    depths = drawn_depths(*every)[still_open.shape[1] :]
    rows["subtrack"] |= depths.clip(max=MAX_DEPTHS - 1).astype(np.uint32)
    kept: IntArray = every[:, every[2] > cut_ns]
    return kept
