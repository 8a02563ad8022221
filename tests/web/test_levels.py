"""At every level of detail the timeline holds each event once, and hides none behind another."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from support.captures import event, kernel, nvtx, trace_text, write_export
from support.verdicts import simulated

import ranktape
from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.timeline import index, joining
from ranktape.analysis.timeline import timeline as timelines
from ranktape.analysis.timeline.catalog import TrackGroup
from ranktape.analysis.timeline.rows import by_subtrack
from ranktape.analysis.timeline.windows import find_windows

pytestmark = pytest.mark.quick


def nested(chance, start, end, depth=0):
    while depth < 4 and (length := int((end - start) * chance.random() ** 3 / 2)) > 50:
        yield nvtx(f"range {depth}", start, start + length)
        yield from nested(chance, start, start + length, depth + 1)
        start += length + chance.randrange(3)


@pytest.mark.parametrize("seed", range(2))
def test_any_window_has_what_the_tables_have(seed, monkeypatch):
    monkeypatch.setattr(timelines, "LOAD_PER_BATCH", 700)
    monkeypatch.setattr(index, "_CHUNK_ROWS", 300)
    chance, length = random.Random(seed), 2 * 10**9
    ranges = [nvtx("all", 0, length)]
    for start in range(0, length, length // 10):
        ranges += list(nested(chance, start, start + length // 10))[:300]
    kernels = [kernel(at, at + 10**6 + 900, at) for at in range(10**6, length, 10**6)]
    with ranktape.open(write_export("job.sqlite", NVTX_EVENTS=ranges, kernel=kernels)) as run:
        timeline = timelines.Timeline(run)
        [owner] = timeline.sizes
        timeline.index([owner])
        tracks = [
            it
            for it in timeline.tracks(owner)
            if it.key.group in (TrackGroup.THREAD, TrackGroup.STREAM)
        ]

        def drawn(*window):
            rows = timeline.rows({owner: None}, *window)
            return rows[np.isin(rows["subtrack"] >> 8, [it.number for it in tracks])]

        events = ranges + kernels
        for pixels in (1, 30, 1000):
            rows = drawn(0, 2 * length, pixels)
            assert rows["count"].sum() == len(events)
            assert rows["total"].sum() == pytest.approx(
                sum(it["end"] - it["start"] for it in events)
            )
            assert len(rows) <= 2 * (pixels + 1) * sum(it.depths for it in tracks)
        for start in (chance.randrange(length) for _ in range(20)):
            end = start + chance.randrange(10**7)
            rows = drawn(start, end, 10**9)
            touching = [it for it in events if it["start"] <= end and it["end"] >= start]
            assert sorted(rows["end"] - timeline.origin_ns) == sorted(it["end"] for it in touching)
            follows = rows["subtrack"][1:] == rows["subtrack"][:-1]
            assert (rows["start"][1:] >= rows["end"][:-1])[follows].all()
        assert [it.depths for it in tracks] == [5, 2]


def test_an_overview_counts_each_event_once_while_slices_replace_it_in_any_order(monkeypatch):
    monkeypatch.setattr(timelines, "LOAD_PER_BATCH", 700)
    monkeypatch.setattr(timelines, "_MOST_BINS", 64)
    chance, length = random.Random(0), 2 * 10**9
    ranges = [nvtx("all", 0, length)]
    for start in range(0, length, length // 10):
        ranges += list(nested(chance, start, start + length // 10))[:300]
    kernels = [kernel(at, at + 900, at) for at in range(10**6, length, 10**6)]
    with ranktape.open(write_export("job.sqlite", NVTX_EVENTS=ranges, kernel=kernels)) as run:
        timeline, in_order = timelines.Timeline(run), timelines.Timeline(run)
        owners = list(timeline.sizes)

        def drawn(source, start=0, end=length):
            """For each track of events, its rows."""
            rows = source.rows(dict.fromkeys(owners), start, end, 1 << 40)
            return [
                by_subtrack(rows[rows["subtrack"] >> 8 == track.number])
                for track in source.tracks(*owners)
                if track.key.group in (TrackGroup.THREAD, TrackGroup.STREAM)
            ]

        def described(source, *window):
            return [
                [*zip(rows["subtrack"] & 255, rows["start"], rows["end"], strict=True)]
                for rows in drawn(source, *window)
            ]

        in_order.index(owners)
        timeline.take_overviews(owners)
        for rows, events in zip(drawn(timeline), (ranges, kernels), strict=True):
            assert rows["count"].sum() == len(events) > 3 * len(rows)
            total_ns = sum(it["end"] - it["start"] for it in events)
            assert rows["total"].sum() == pytest.approx(total_ns)

        window = 1_500_000_000, 1_520_000_000
        focus = timeline.focus(*window)
        pauses = timeline.indexing(owners, focus)
        list(itertools.takewhile(lambda _: timeline.backlog.share_read(owners, focus) < 1, pauses))
        pauses.close()
        assert timeline.backlog.share_read(owners, timeline.focus(0, length)) < 0.5
        assert described(timeline, *window) == described(in_order, *window)

        timeline.index(owners)
        assert described(timeline) == described(in_order)
        assert not timeline.backlog.overviews


def test_a_frame_goes_on_only_while_its_callers_do():
    stacks = ["ab", "ab", "cb", "c", "cb"]
    depths = np.array([depth for stack in stacks for depth in range(len(stack))])
    names = np.array([ord(frame) for stack in stacks for frame in stack])
    starts = np.repeat(np.arange(5), [len(it) for it in stacks])

    is_first, ends = joining.flames(np.zeros_like(names), depths, names, starts, starts + 1)

    runs = zip(map(chr, names[is_first]), starts[is_first], ends, strict=True)
    assert list(runs) == [("a", 0, 2), ("b", 0, 2), ("c", 2, 5), ("b", 2, 3), ("b", 4, 5)]


def test_a_call_that_a_rank_never_entered_is_a_wait_and_one_alone_is_not_split():
    def categories(*ranks):
        """Ranks 0 and 1 make one more call, which fails after 8 s."""
        traces = []
        for rank in ranks:
            calls = [(1e4 * turn**2 + 100 * rank, 900 - 100 * rank) for turn in range(1, 13)]
            calls += [(2e6, 8e6)] * (rank < 2)
            events = [event("user_annotation", "gloo:all_reduce", *it) for it in calls]
            text = trace_text(events, rank).replace('"world_size": 2', '"world_size": 3')
            traces.append(Path(f"rank{rank}.json"))
            traces[-1].write_text(text)
        with ranktape.open(*traces) as run:
            timeline = timelines.Timeline(run)
            first = timeline.processes[0]["process_id"]
            drawn = timeline.fetcher.collectives([first], 0, 2**62, is_first=True)
            return drawn.sort_by("start_ns")["category"].to_pylist()

    assert categories(0, 1, 2) == ["wait", "transfer"] * 12 + ["wait"]
    assert categories(0) == ["communication"] * 13


def test_each_straggler_links_to_a_step_in_which_it_is_slow():
    with ranktape.open(simulated()[1]) as run:
        matrix = Analysis(run).matrix
        findings = [
            Finding("straggler", [rank], "", details={"steps": [int(matrix.numbers[place])]})
            for rank, place in ((2, 1), (3, 4))
        ]
        places, links = find_windows(Analysis(run), findings)

    linked = [next(it for it in places if it.id == link) for link in links["findings"]]
    assert [it.ranks for it in linked] == [[2], [3]]
    for place, step in zip(linked, matrix.numbers[[1, 4]], strict=True):
        assert f"(no. {step}," in place.title


def test_two_findings_of_one_rank_and_step_share_a_link():
    with ranktape.open(simulated()[1]) as run:
        places, links = find_windows(Analysis(run), [Finding("straggler", [2], "")] * 2)

    assert links["findings"] == ["typical"] * 2
    assert {it.id for it in places} <= {"typical", "worst"}
