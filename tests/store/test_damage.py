"""A tape that is cut or overwritten anywhere loses only the chunk that was hit, and says so."""

import io
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import profile, run
from support.commands import ranktape as command
from support.native import program
from support.runs import codes, column, recording, rows, tapes, value

import ranktape
from ranktape.importers.tape.facts import read_facts
from ranktape.importers.tape.files import TapeFile
from ranktape.runformat import tape_format as tf

RANGES = 400


class Chunk(NamedTuple):
    start: int
    end: int
    numbers: set[int]  # of the ranges that began in it
    header: tf.ChunkHeader

    def uses(self, start, end):
        """Whether any of these bytes holds something. Only the first chunk has an extent."""
        records_end = self.start + self.header.slots * tf.SLOT_BYTES
        header_end = self.start + tf.HEADER_BYTES - (8 if self.start else 0)
        used = [(self.start, header_end), (self.start + tf.HEADER_BYTES, records_end)]
        used.append((self.end - self.header.heap_bytes, self.end))
        return any(max(start, low) < min(end, high) for low, high in used)


class Sample(NamedTuple):
    name: str
    data: bytes
    chunks: list[Chunk]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample") / "run"
    variables = recording(folder) | {"RANK": "0"}
    run(program("emit"), "push", "outer", "numbered", RANGES, "pop", env=variables)
    [tape] = tapes(folder)
    data = tape.read_bytes()
    began = rows(f"select range_id >> {tf.SLOT_BITS}, name::int from ranges where depth", folder)
    chunks, start = [], 0
    while start < len(data):
        header = tf.parse_header(data[start:])
        numbers = {number for sequence, number in began if sequence == header.sequence}
        chunks.append(Chunk(start, start + header.size, numbers, header))
        start += header.size
    assert sum(bool(chunk.numbers) for chunk in chunks) >= 3
    return Sample(tape.name, data, chunks)


def place(sample, data):
    shutil.rmtree("run.ranktape", ignore_errors=True)
    tape = Path("run.ranktape/parts/host-1/tapes", sample.name)
    tape.parent.mkdir(parents=True)
    tape.write_bytes(data)
    return tape


def read(sample, data):
    place(sample, data)
    with ranktape.open("run") as opened:
        numbers = [n for (n,) in opened.sql("select name::int from ranges where depth")]
        said = {code for (code,) in opened.sql("select code from diagnostics")}
        assert len(numbers) == len(set(numbers))
        return set(numbers), said, opened.sql("select rank from processes").fetchall()


def chunks_read(data):
    """The sequence numbers of the chunks that pass, and whether damage was noted."""
    file = io.BytesIO(data)
    tape = read_facts(TapeFile(Path("1-1.tape"), len(data), 0, False), file)
    events = {chunk.header.sequence for chunk in tape.read(file, tf.Role.EVENTS)}
    return events, bool(tape.damaged_spans)


def event_chunks(sample, keep):
    return {c.header.sequence for c in sample.chunks if c.header.role == tf.Role.EVENTS and keep(c)}


@pytest.mark.slow
def test_a_flip_at_every_byte_is_caught_in_its_own_chunk(sample):
    for at in range(sample.chunks[-2].end):
        data = bytearray(sample.data)
        data[at] ^= 1 << at % 8
        hit = [chunk for chunk in sample.chunks if chunk.uses(at, at + 1)]

        expected = event_chunks(sample, lambda chunk: chunk not in hit)  # noqa: B023
        assert chunks_read(data) == (expected, bool(hit)), at


@pytest.mark.slow
def test_a_cut_at_every_byte_is_caught(sample):
    for size in range(sample.chunks[-2].end + tf.HEADER_BYTES):
        expected = event_chunks(sample, lambda chunk: chunk.end <= size)  # noqa: B023
        assert chunks_read(sample.data[:size]) == (expected, True), size


@pytest.mark.slow
@settings(max_examples=15)
@given(st.data())
def test_overwritten_tapes_open(sample, data):
    check_overwritten_tape(sample, data)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.data())
def test_many_overwritten_tapes_open(sample, data):
    check_overwritten_tape(sample, data)


def check_overwritten_tape(sample, data):
    chunk = data.draw(st.sampled_from(sample.chunks))
    start = data.draw(st.integers(chunk.start, chunk.end - 1))
    size = min(data.draw(st.sampled_from([1, 8, 200])), chunk.end - start)
    damaged = bytearray(sample.data)
    damaged[start : start + size] = data.draw(st.binary(min_size=size, max_size=size))
    changed = [at for at in range(start, start + size) if damaged[at] != sample.data[at]]
    is_hit = any(chunk.uses(at, at + 1) for at in changed)

    numbers, said, ranks = read(sample, damaged)

    assert set(range(RANGES)) - numbers <= (chunk.numbers if is_hit else set())
    assert ("tape_damaged" in said) == is_hit
    assert ranks == [(0,)]


@pytest.mark.slow
@settings(max_examples=15)
@given(st.data())
def test_cut_tapes_open(sample, data):
    chunk = data.draw(st.sampled_from(sample.chunks))
    size = data.draw(st.integers(chunk.start, chunk.end - 1))

    numbers, said, _ = read(sample, sample.data[:size])

    assert numbers == {n for chunk in sample.chunks if chunk.end <= size for n in chunk.numbers}
    assert "tape_damaged" in said


def test_damage_shows_in_coverage_and_the_tape_is_kept_until_it_is_mended(sample):
    hit = [chunk for chunk in sample.chunks if chunk.numbers][1]
    tape = place(sample, sample.data[: hit.start] + b"x" + sample.data[hit.start + 1 :])

    assert value("select count(*) from coverage") == 2
    assert "damaged" in command("sql", "select 1", "run").stderr
    tape.write_bytes(sample.data)
    assert (value("select count(*) from ranges"), codes()) == (RANGES + 1, set())


def with_checksums(chunk):
    """As docs/development/tape-format.md says to work them out."""
    struct.pack_into("<Q", chunk, 72, tf.header_sum(chunk))
    header = tf.parse_header(bytes(chunk))
    words = np.frombuffer(chunk, "<u8").tolist()
    indexes = [
        *range(12, 2 * header.slots),
        *range(len(words) - header.heap_bytes // 8, len(words)),
    ]
    durations = {i + 1 for i in range(12, 2 * header.slots, 2) if words[i] & 63 == tf.Kind.RANGE}
    total = header.header_sum + sum(words[i] * (2 * i + 1) for i in indexes if i not in durations)
    struct.pack_into("<Q", chunk, 80, tf.commit_word(header.commit & 0xFFFFFFFF, total))
    return chunk


def edited(sample, index, edit):
    chunk = [chunk for chunk in sample.chunks if chunk.numbers][index]
    data = bytearray(sample.data[chunk.start : chunk.end])
    edit(data, chunk.header)
    return sample.data[: chunk.start] + with_checksums(data) + sample.data[chunk.end :]


def test_a_record_of_an_unknown_kind_is_skipped(sample):
    def make_last_unknown(data, header):
        data[(header.slots - 1) * tf.SLOT_BYTES] |= 63

    numbers, said, _ = read(sample, edited(sample, -1, make_last_unknown))

    assert (numbers, said) == (set(range(RANGES - 1)), {"tape_from_newer_version"})
    assert len(tapes()) == 1


def test_a_chunk_of_a_later_version_is_skipped(sample):
    numbers, said, _ = read(sample, edited(sample, 1, lambda data, _: data.__setitem__(8, 2)))

    assert 0 < len(numbers) < RANGES
    assert said == {"tape_from_newer_version"}


@pytest.mark.slow_except(
    "^part.json-$", "^end.json-{}", "^manifest.json-.1", "^ranges.parquet-$", "^recorded.*x00"
)
@pytest.mark.parametrize("content", [b"", b"\0" * 100, b"{}", b"[1]"])
@pytest.mark.parametrize(
    "name",
    ["part.json", "end.json", "manifest.json", "ranges.parquet", "recorded_processes.parquet"],
)
def test_any_other_damaged_file_costs_only_its_own_rank(two_ranks, name, content):
    shutil.copytree(two_ranks, "run.ranktape")
    part = value("select part from processes where rank = 1")
    next(Path("run.ranktape/parts", part).rglob(name)).write_bytes(content)

    assert "part_damaged" in codes()
    assert 0 in column("select rank from ranges")


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    for rank in "01":
        profile(program("emit"), "mark", "m", env={"RANK": rank, "WORLD_SIZE": "2"}, cwd=folder)
    return folder / "run.ranktape"
