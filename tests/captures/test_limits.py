"""Past each limit of docs/support.md, and just within it."""

import gzip
import json
from pathlib import Path

import pytest
from support.captures import event, kernel, nvtx, small_export, trace_text, write_trace
from support.runs import codes, column, rows, value

from ranktape import RanktapeError
from ranktape.importers.kineto import stream
from ranktape.util import limits

FILE = "trace.json"
NAMES = "select name from ranges order by start_ns"


def between_two(arguments):
    events = [event("cpu_op", name, ts, 1) for ts, name in enumerate("abc")]
    events[1] |= {"ph": "i", "args": "ARGUMENTS"}
    Path(FILE).write_text(trace_text(events).replace('"ARGUMENTS"', arguments))
    return FILE


def test_long_names_in_a_trace_are_cut():
    longest, brackets = "é" * (limits.NAME_BYTES // 2), "<" * 500_000 + ">" * 500_000
    ranges = [event("cpu_op", it, ts, 1) for ts, it in enumerate((longest, "x" + longest))]
    write_trace(FILE, [*ranges, event("kernel", brackets, 5, 1)])

    assert column(NAMES, FILE) == [longest, "x" + longest[:-1] + "…"]
    assert value("select name from kernels", FILE) == "<" * limits.NAME_BYTES + "…"
    assert value("select count from diagnostics where code = 'name_cut'", FILE) == 2


def test_long_names_in_an_export_are_cut():
    name = "x" * 100_000
    path = small_export(NVTX_EVENTS=[nvtx(name, 1, 2)], kernel=[kernel(2500, 3500, 2, name)])

    assert rows(
        "select ranges.name, kernels.name from ranges, kernels where kind = 'nvtx'", path
    ) == [(name[: limits.NAME_BYTES] + "…",) * 2]
    assert codes(path) == {"name_cut"}


@pytest.mark.slow_except("101")
@pytest.mark.parametrize("depth", [limits.NESTING, limits.NESTING + 1, 500_000])
def test_an_event_that_is_nested_too_deeply_is_dropped(depth):
    between_two('{"a":' * (depth - 1) + json.dumps("[{" * 200) + "}" * (depth - 1))
    is_within = depth <= limits.NESTING

    assert column(NAMES, FILE) == list("abc" if is_within else "ac")
    said = column("select message from diagnostics", FILE)
    assert [it.partition(": ")[2] for it in said] == [
        "in trace.json, each nested deeper than the limit of 100 levels"
    ] * (not is_within)


@pytest.fixture
def small_records(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 2 << 20)
    monkeypatch.setattr(stream, "BLOCK_BYTES", 1 << 20)


@pytest.mark.slow
def test_an_event_that_is_too_large_is_dropped(small_records):
    between_two(json.dumps({"values": [[1]] * 1_000_000}))

    assert column(NAMES, FILE) == ["a", "c"]
    assert value("select message from diagnostics", FILE).endswith(
        "in trace.json, each larger than the limit of 2 MiB"
    )


def test_a_header_that_is_too_large_is_refused(small_records):
    Path(FILE).write_text(json.dumps({"deviceProperties": "x" * (4 << 20), "traceEvents": []}))

    with pytest.raises(RanktapeError, match=r"trace\.json has .* limit of 2 MiB\. Give"):
        codes(FILE)


@pytest.mark.slow_except("small_export")
@pytest.mark.parametrize("make", [write_trace, small_export])
def test_a_file_that_unpacks_too_far_is_refused_before_it_is_unpacked(make):
    sixteen_gigabytes = gzip.compress(b" " * (16 << 20)) * 1000
    Path("bomb.gz").write_bytes(gzip.compress(make().read_bytes()) + sixteen_gigabytes)

    with pytest.raises(RanktapeError, match=r"bomb\.gz .* limit of 250 times its size.*gunzip"):
        codes("bomb.gz")


def test_a_small_file_may_unpack_to_any_multiple():
    Path("small.gz").write_bytes(gzip.compress(trace_text().encode() + b" " * (4 << 20)))

    assert (value("select count(*) from kernels", "small.gz"), codes("small.gz")) == (2, set())
