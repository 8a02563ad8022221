"""Finding, naming and reading flight-recorder dumps, and the formats that are refused by name."""

import contextlib
import gzip
import json
import os
import pickle
import sqlite3
from pathlib import Path

import pytest
from simulated_dumps import START_NS, Recorder, as_json, write_dumps
from support.captures import write_trace
from support.commands import printed
from support.verdicts import report_on

import ranktape
from ranktape.analysis.timeline.search import search
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.util import limits
from ranktape.util.errors import RanktapeError


def hung(world=3, culprit=1, start_ns=START_NS):
    ranks = [Recorder(rank, {"0": list(range(world))}, start_ns) for rank in range(world)]
    for rank in ranks:
        rank.call()
        if rank.rank != culprit:
            rank.call(state="scheduled")
    return [(rank.rank, rank.dump()) for rank in ranks]


def culprits(report):
    return [finding["ranks"] for finding in report["findings"]]


def messages(report):
    return {note["code"]: note["message"] for note in report["diagnostics"]}


@pytest.mark.slow_except("pid4711")
@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("_dump_{}", pickle.dumps),
        ("host{0}/comm_lib_trace_rank_{0}", pickle.dumps),
        ("job771{}", pickle.dumps),
        ("rank{}_pid4711.json", as_json),
        ("rank_{}/dump.pkl.gz", lambda dump: gzip.compress(pickle.dumps(pickle.dumps(dump)))),
        ("fr-{}.json", lambda dump: as_json(dump).decode().encode("utf-16")),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_the_rank_is_found_in_the_names_that_people_give(name, encode):
    for rank, dump in hung(world=12, culprit=10):
        path = Path("dumps", name.format(rank))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(dump))

    report = report_on("dumps")

    assert (culprits(report), report["diagnostics"]) == ([[10]], [])


def test_a_dump_with_no_rank_in_its_name_is_refused():
    Path("dump.pkl").write_bytes(pickle.dumps(hung()[0][1]))

    with pytest.raises(RanktapeError, match=r"^dump.pkl is a flight.*End the name with the rank"):
        report_on("dump.pkl")


def test_the_dump_that_an_earlier_job_left_is_not_the_culprits_own():
    write_dumps(Path("dumps"), hung(culprit=0, start_ns=START_NS - 3600 * 10**9))
    write_dumps(Path("dumps"), hung()[::2])

    report = report_on("dumps")

    assert culprits(report) == [[1]]
    assert messages(report)["dumps_of_earlier_job"].endswith("nccl_trace_rank_1")


@pytest.mark.slow
def test_an_earlier_jobs_folder_is_left_out_with_its_empty_dumps():
    earlier = hung(world=4, start_ns=START_NS - 3600 * 10**9)
    earlier[3][1]["entries"] = []

    report = report_on(write_dumps(Path("old"), earlier), write_dumps(Path("new"), hung()))

    assert (culprits(report), len(report["ranks"])) == ([[1]], 3)


@pytest.mark.slow
def test_a_changed_dump_is_read_again():
    assert culprits(report_on(write_dumps(Path("dumps"), hung()))) == [[1]]
    assert culprits(report_on(write_dumps(Path("dumps"), hung(culprit=2)[1:]))) == [[2]]


@pytest.mark.slow
def test_dumps_beside_traces_are_a_job_of_their_own():
    write_dumps(Path("out"), hung())
    write_trace("out/trace.json")

    assert report_on("out")["job"]["formats"] == ["pytorch"]
    assert culprits(report_on("out", job=1)) == [[1]]


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


LOOKS_LIKE_A_DUMP = pickle.dumps(["pg_config", "version"], 2)[:-1]


@pytest.mark.slow_except("Nothing was run", "1024 MiB")
@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda dump: b"", "is empty"),
        (lambda dump: pickle.dumps(dump)[:900], "cut off or damaged"),
        (lambda dump: as_json(dump)[:300], "cut off or damaged"),
        (lambda dump: pickle.dumps(dump | {"entries": [{}]}), "it lacks"),
        (lambda dump: pickle.dumps(dump | {"entries": MakesAFolder()}), "Nothing was run"),
        # Five bytes make the unpickler grow its table of objects to 4 GiB.
        (lambda dump: LOOKS_LIKE_A_DUMP + b"r\0\0\0\x10.", "limit of 1024 MiB"),
        # A key of tuples within tuples, which takes 2**64 steps to hash.
        (lambda dump: LOOKS_LIKE_A_DUMP + b"})" + b"2\x86" * 64 + b"Ns.", "limits of 1 s"),
        (lambda dump: pickle.dumps(dump) + bytes(1 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_bad_dump_costs_only_itself(damage, words, monkeypatch):
    monkeypatch.setattr(limits, "DUMP_CPU_S", 1)
    monkeypatch.setattr(limits, "DUMP_BYTES", 1 << 20)
    dumps = hung(world=4)
    folder = write_dumps(Path("dumps"), dumps)
    (folder / "nccl_trace_rank_0").write_bytes(damage(dumps[0][1]))

    report = report_on(folder)

    assert culprits(report) == [[1]]
    assert "nccl_trace_rank_0 " in messages(report)["capture_unreadable"]
    assert words in messages(report)["capture_unreadable"]
    assert not Path("made").exists()


def test_the_tables_have_a_row_for_each_call_and_invent_no_times():
    rank = Recorder(6, {"0": list(range(8)), "5": [2, 6]})
    rank.call(name="_reduce_scatter_base")
    rank.pairs("5", [("send", 2), ("recv", 2)], "scheduled", is_batch=True)
    folder = write_dumps(Path("dumps"), [(6, rank.dump())])

    with ranktape.open(folder) as run:
        calls = run.sql(
            """select rank, name, group_name, seq, peer, bytes, dtype, state, end_ns - start_ns
               from collectives order by start_ns, name"""
        ).fetchall()

    assert calls == [
        (6, "reduce_scatter", "0", 1, None, 2048, "bfloat16", "completed", 0),
        (6, "recv", "5", 1, 2, 20 << 20, "bfloat16", "scheduled", None),
        (6, "send", "5", 1, 2, 20 << 20, "bfloat16", "scheduled", None),
    ]


@pytest.mark.slow
def test_the_page_has_the_verdict():
    printed("report", write_dumps(Path("dumps"), hung()), "-o", "page.html")

    assert "Rank 1 stopped outside any collective" in Path("page.html").read_text()


def test_the_timeline_and_the_export_have_the_calls():
    folder = write_dumps(Path("dumps"), [(rank, json.loads(as_json(it))) for rank, it in hung()])
    printed("export", folder, "-t", "perfetto", "-o", "out.pftrace")

    with ranktape.open(folder) as run, contextlib.closing(Timeline(run)) as timeline:
        assert not timeline.outline()["isEmpty"]
        assert search(timeline, "all_reduce (waiting)")["count"] == 2
    assert b"all_reduce #2 (scheduled)" in Path("out.pftrace").read_bytes()


def sqlite_with(statement):
    database = sqlite3.connect(":memory:")
    database.execute(statement)
    return database.serialize()


HOROVOD = [
    {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": "HorovodAllreduce_fc1"}},
    {"ph": "B", "name": "NEGOTIATE_ALLREDUCE", "ts": 10, "pid": 1},
    {"ph": "E", "ts": 90, "pid": 1},
]
FOREIGN = {
    "Horovod": ("timeline.json", json.dumps(HOROVOD).encode()),
    "Perfetto": ("run.pftrace", b"\n\x02\x08\x01"),
    "Nsight Compute": ("kernels", b"NVR\0\x02\0\0\0"),
    "nvprof": ("a.sqlite", sqlite_with("CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL(_id_ INTEGER)")),
    "rocprof": ("1_results.db", sqlite_with("CREATE TABLE IF NOT EXISTS `rocpd_string_1` (id)")),
    "execution trace": ("et.json", b'{"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": []}'),
    "TensorBoard": ("events.out.tfevents.1700000000.host.1.0", b"\x18\0\0\0\0\0\0\0"),
    "py-spy": ("p.json", b'{"$schema":"https://www.speedscope.app/file-format-schema.json"}'),
    "Proton": ("proton.hatchet", b'[{"children": [], "frame": {"name": "ROOT"}}]'),
    "log of NCCL": ("nccl.log", b"n1:41:41 [0] NCCL INFO Bootstrap : Using eth0\n"),
}


@pytest.mark.parametrize("what", FOREIGN)
def test_a_format_that_is_known_and_not_read_is_named_alone_and_in_a_folder(what):
    name, content = FOREIGN[what]
    Path("out/host").mkdir(parents=True)
    Path("out/host", name).write_bytes(content)

    for given in (f"out/host/{name}", "out"):
        with pytest.raises(RanktapeError, match=f"{name} is [^.]*{what}.* does not read. [A-Z]"):
            report_on(given)
