"""Writes a trace's events on the host as ranges, with their nesting."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays import nesting
from ranktape.arrays.columns import for_each_distinct, spread
from ranktape.arrays.grouping import BoolArray
from ranktape.arrays.keys import key_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.capture.spool import Spool
from ranktape.importers.kineto import names
from ranktape.importers.kineto.kinds import NESTED, EventKind, is_among, kind_names
from ranktape.importers.kineto.placement import Placement
from ranktape.importers.nsys.codes import API_VERSION
from ranktape.store import schema
from ranktape.util.times import NEVER

_AUTOGRAD_NODE = "autograd::engine::evaluate_function:"


def write_ranges(spool: Spool, placement: Placement, sink: Sink) -> None:
    depths, range_ids = _nest(spool, placement)
    done = 0
    for events in spool:
        sink.progress.advance(0)
        columns = placement.on_host(events)
        columns |= _described(events, columns["end_ns"].is_null().to_numpy(False))
        nested = np.flatnonzero(is_among(events["kind"].to_numpy(), NESTED))
        columns["depth"] = spread(depths.slice(done, len(nested)), nested, len(events))
        columns["range_id"] = spread(range_ids.slice(done, len(nested)), nested, len(events))
        done += len(nested)
        sink.note("ranges_unfinished", count=columns["end_ns"].null_count)
        sink.write(schema.RANGES, columns)


def _nest(spool: Spool, placement: Placement) -> tuple[pa.Array, pa.Array]:
    """The depth and the id of each range of a kind that nests, in the spool's order."""
    found: list[list[Any]] = [[np.empty(0, np.int64)] for _ in range(4)]
    for events in spool:
        placed, event_kinds = placement.on_host(events), events["kind"].to_numpy()
        encoded = events["name"].dictionary_encode()
        is_annotation = (event_kinds == EventKind.OP) & _operator_details(encoded)[1]
        stacks = key_of(placed["process_id"], placed["tid"], 2 * event_kinds + is_annotation)
        # Times in whole microseconds often tie, and these ids count up as ranges begin.
        tie_breakers = pc.coalesce(events["External id"], events["Python id"], _hashes(encoded))
        ends, is_nested = placed["end_ns"].fill_null(NEVER), is_among(event_kinds, NESTED)
        for pieces, values in zip(
            found, (stacks, placed["start_ns"], ends, tie_breakers), strict=True
        ):
            pieces.append(np.asarray(values)[is_nested])
    stacks, starts, ends, tie_breakers = (np.concatenate(found.pop(0)) for _ in range(4))
    order = nesting.outer_first(starts, ends, tie_breakers)
    del tie_breakers
    depths = nesting.open_depths(order, stacks, starts, ends)
    return pa.array(depths), pa.array(nesting.positions(order) + 1)


def _hashes(encoded: pa.DictionaryArray) -> pa.Array:
    """The names' hashes, which break ties so that the order of a trace's events never does."""
    texts = encoded.dictionary.cast(pa.binary()).to_pylist()
    return pa.array([zlib.crc32(text) << 31 for text in texts], pa.int64()).take(encoded.indices)


def _operator_details(encoded: pa.DictionaryArray) -> tuple[BoolArray, BoolArray]:
    """Which names are those of autograd's nodes, and which those of annotations.

    Until 2022, annotations such as ProfilerStep#3 were filed as operators.
    """
    is_backward = pc.starts_with(encoded.dictionary, _AUTOGRAD_NODE).to_numpy(False)
    is_annotation = pc.match_substring(encoded.dictionary, "#").to_numpy(False) & ~is_backward
    return is_backward[encoded.indices.to_numpy()], is_annotation[encoded.indices.to_numpy()]


def _described(events: pa.RecordBatch, is_unfinished: BoolArray) -> dict[str, Any]:
    event_kinds = events["kind"].to_numpy()
    is_operator, is_call = event_kinds == EventKind.OP, event_kinds == EventKind.CUDA_API
    is_mark = event_kinds == EventKind.MARK
    is_other = is_mark | (event_kinds == EventKind.OTHER)
    is_driver = pc.equal(events["cat"], "cuda_driver").fill_null(False).to_numpy(False)
    name = events["name"].dictionary_encode()
    is_backward, is_annotation = _operator_details(name)
    unversioned = pc.replace_substring_regex(name.dictionary, API_VERSION, "").take(name.indices)
    detail = _labels(backward=is_operator & is_backward, annotation=is_operator & is_annotation)
    detail = pc.if_else(is_other, events["cat"], detail.cast(pa.string()))
    return {
        "kind": kind_names(np.where(is_mark, np.int8(EventKind.OTHER), event_kinds)),
        "name": pc.if_else(is_call, unversioned, events["name"]),
        "end_reason": _labels(still_open=is_unfinished),
        "style": _labels(mark=is_mark, pushpop=~is_mark),
        "domain": _labels(driver=is_call & is_driver, runtime=is_call & ~is_driver),
        "detail": pc.if_else(is_call, events["name"], detail),
        "shapes": events["Input Dims"],
        "dtypes": for_each_distinct(events["Input type"], names.dtypes),
        "arguments": for_each_distinct(events["arguments"], names.arguments),
        "sequence_nr": events["Sequence number"],
        "autograd_thread": without_zeros(events["Fwd thread id"]),
        "payload": events["payload"],
        "correlation_id": pc.if_else(is_call, events["correlation"], None),
    }


def _labels(**conditions: BoolArray) -> pa.DictionaryArray:
    """For each row the name of the condition that it meets, or null."""
    indices = np.select(list(conditions.values()), list(range(len(conditions))), -1).astype(
        np.int32
    )
    return pa.DictionaryArray.from_arrays(pa.array(indices, mask=indices < 0), list(conditions))


def without_zeros(numbers: pa.Array) -> pa.Array:
    """Kineto writes 0 for an id that it does not have."""
    return pc.if_else(pc.equal(numbers, 0), None, numbers)
