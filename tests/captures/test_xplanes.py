"""XPlane files of our own making."""

import gzip
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from fuzz.trials import change_bytes, empty_folder, fuzz, read_somehow
from simulated_xplanes import EPOCH_NS, Plane, field, gpu_job, header, varint, write_xplane
from support.commands import printed
from support.runs import codes, column, rows, value
from support.verdicts import report_on

from ranktape import RanktapeError
from ranktape.importers.xplane import convert, wire
from ranktape.util import limits

pytestmark = pytest.mark.quick

SESSION = "logs/train/plugins/profile/2027_01_15_08_00_{:02}"
SECOND_NS = 10**9


def host_with(*events):
    """Each event is a name, a start and a length in µs, and perhaps its stats."""
    host = Plane("/host:CPU")
    made = [host.event(*event[:3], **dict(*event[3:])) for event in events]
    return host.line(1, "python", *made)


def test_gpu_work_has_its_details_its_launch_and_its_operator():
    path = write_xplane(".", gpu_job(steps=1))

    assert rows(
        "select start_ns, end_ns, stream, context, registers, static_shared_bytes, "
        "dynamic_shared_bytes, grid_x, grid_y, block_x from kernels order by start_ns limit 1",
        path,
    ) == [(EPOCH_NS + 300_000, EPOCH_NS + 2_300_000, 13, 1, 32, 16, 8, 4, 2, 128)]
    assert rows(
        "select name, bytes, source_memory, target_memory from memops order by start_ns", path
    ) == [
        ("[CUDA memcpy Host-to-Device]", 4096, "Pinned", "Device"),
        ("[CUDA memset]", 64, None, "Device"),
    ]
    assert rows(
        "select path, type, direction, launch_start_ns from op_kernels join op_nodes "
        "using (node_id) where kind = 'kernel' order by start_ns",
        path,
    ) == [
        ("/jit(train_step)/dense/", "dot_general", "forward", EPOCH_NS + 40_000),
        ("/jit(train_step)/dense/", "dot_general", "backward", EPOCH_NS + 50_000),
        ("/jit_train_step/", "all-reduce-start", "forward", EPOCH_NS + 60_000),
    ]
    assert rows("select name, sm_count from devices", path) == [("NVIDIA H100", 132)]
    assert rows("select host, pid from processes", path) == [("node", 77)]


def test_a_graphs_launch_is_of_no_single_operator():
    gpu, link = Plane("/device:GPU:0"), {"correlation_id": 1}
    kernels = [
        gpu.event(name, 10 * n, 5, kernel_details="regs:8", hlo_op=name, **link)
        for n, name in enumerate(("fusion.1", "fusion.2"), 1)
    ]
    gpu.line(7, "Stream #7(Compute)", *kernels)
    path = write_xplane(".", [gpu, host_with(("cuGraphLaunch (CudaGraph:3)", 0, 5, link))])

    assert rows("select kind, name from ranges", path) == [("cuda_api", "cuGraphLaunch")]


def test_counters_memory_and_derived_lines_are_no_work():
    gpu = Plane("/device:GPU:2")
    gpu.line(-5, "XLA Ops", gpu.event("fusion", 1, 5))
    gpu.line(-9, "_counters_", gpu.event("power_mw", 2, 0, power_mw=250.5))
    used = {"allocator_name": "GPU_2_bfc", "bytes_allocated": 4096}
    path = write_xplane(".", [gpu, host_with(("MemoryAllocation", 3, 0, used))])

    assert rows("select name, value, device from metrics order by start_ns", path) == [
        ("power_mw", 250.5, 2),
        ("Total Allocated", 4096, 2),
    ]
    assert rows("select kind, name from gpu_ranges", path) == [("annotation", "fusion")]
    assert value("select count(*) from kernels", path) == 0


def test_the_users_ranges_are_told_from_the_frameworks():
    host = host_with(
        ("augment", 0, 10, {"size": 3, "rate": 0.5, "note": 'a "b"', "_p": 1}),
        ("$train.py:7 loop", 1, 5),
        ("PjitFunction(f)", 20, 10),
        ("Resolve constants", 21, 2),
        ("dense/MatMul:MatMul", 40, 5, {"shape": "(half[4,8];float[])"}),
        ("IteratorGetNextOp::DoCompute", 50, 5),
        ("psum.3", 60, 5, {"hlo_op": "psum.3"}),
        ("end: psum.3", 66, 1, {"_src": "thunk_executor.cc"}),
    )
    path = write_xplane(".", [host])

    assert column("select kind from ranges order by start_ns", path) == [
        *("annotation", "python", "annotation", "other", "op", "data", "backend", "other"),
    ]
    payload = value("select payload from ranges where name = 'augment'", path)
    assert json.loads(payload) == {"size": 3, "rate": 0.5, "note": 'a "b"'}
    assert rows("select shapes, dtypes from op_calls", path) == [
        ("[[4,8],[]]", '["float16","float32"]')
    ]
    assert rows("select name, end_ns - start_ns from collectives", path) == [("all_reduce", 5000)]


def test_depths_and_kinds_hold_across_batches(monkeypatch):
    monkeypatch.setattr(wire, "WINDOW_BYTES", 4096)
    inner = [(f"part{n % 3}", 1 + n, 0.5) for n in range(1000)]
    later = [(name, start + 2000, length) for name, start, length in inner]
    path = write_xplane(".", [host_with(("all", 0, 1500), *inner, ("A::b", 2000, 1500), *later)])

    assert rows("select kind, depth, count(*) from ranges group by all order by all", path) == [
        ("annotation", 0, 1),
        ("annotation", 1, 1000),
        ("other", 0, 1),
        ("other", 1, 1000),
    ]
    assert value("select count(distinct range_id) from ranges", path) == 2002


def test_hosts_are_ranks_on_one_clock_and_the_slow_one_is_named():
    for number, (late_us, error_ns) in enumerate([(0, 0), (0, 3 * SECOND_NS), (15_000, 0)]):
        job = gpu_job(late_us=late_us)
        write_xplane(SESSION.format(4 + number), job, f"gpu{17 + number}", EPOCH_NS + error_ns)

    [finding] = report_on("logs")["findings"]

    assert (finding["kind"], finding["ranks"]) == ("straggler", [2])
    assert finding["cost_ms_per_step"] == pytest.approx(15, abs=0.5)
    assert column("select distinct step from steps order by step", "logs") == [*range(100, 112)]
    ends = column("select max(end_ns) from kernels group by rank", "logs")
    assert max(ends) - min(ends) < 1000


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("is_dated", [True, False])
def test_each_session_is_a_job_and_the_newest_is_read(is_dated):
    for second, steps in ((10, 2), (40, 3)):
        for rank in (0, 1):
            start_ns = EPOCH_NS + second * SECOND_NS if is_dated else None
            path = write_xplane(
                SESSION.format(second + rank), gpu_job(steps), f"w-{rank}", start_ns
            )
            for copy in (f"w-{rank}.trace.json.gz", "perfetto_trace.json.gz"):
                path.with_name(copy).write_bytes(gzip.compress(b'{"traceEvents": []}'))
    counts = "select rank, attempt, count(*) from kernels group by all order by all"

    assert rows(counts, "logs") == [(0, 0, 9), (1, 0, 9)]
    assert rows(counts, "logs", job=1) == [(0, 0, 6), (1, 0, 6)]
    assert column("select distinct format from processes", "logs") == ["xplane"]
    assert "2027_01_15_08_00_10" in value("select command from jobs where job = 1", "logs")


def test_tpus_are_skipped_with_a_warning_and_alone_are_refused():
    tpu, other = Plane("/device:TPU:0"), Plane("/device:CUSTOM:Megascale")
    tpu.line(1, "XLA Ops", tpu.event("fusion", 0, 5), tpu.event("fusion", 5, 5))
    other.line(1, "link", other.event("send", 0, 5))
    path = write_xplane(".", [tpu, other, host_with(("load", 0, 1))])
    path.write_bytes(path.read_bytes() + field(3, "7 events were dropped"))

    assert dict(rows("select code, count from diagnostics", path)) == {
        "tpu_not_read": 2,
        "events_unplaced": 1,
        "profiler_warning": 1,
    }
    with pytest.raises(RanktapeError, match=r"only events of TPUs.*XProf"):
        report_on(write_xplane("alone", [tpu]))


def test_a_file_is_known_by_its_content_also_when_compressed():
    Path("profile").write_bytes(gzip.compress(write_xplane(".", gpu_job(2)).read_bytes()))

    assert value("select count(*) from kernels", "profile") == 6


def test_a_cut_keeps_the_planes_before_it_and_the_times_of_its_own():
    gpu, host = gpu_job(steps=2)
    whole, names = bytes(gpu) + bytes(host), len(host.tables())
    Path("late.xplane.pb").write_bytes(whole[: -names - 3])
    Path("early.xplane.pb").write_bytes(bytes(gpu)[: -len(gpu.tables()) - 3])

    assert value("select count(*) from kernels where name like 'nccl%'", "late.xplane.pb") == 2
    assert value("select count(*) from ranges", "late.xplane.pb") == 13
    noted = dict(rows("select code, count from diagnostics", "late.xplane.pb"))
    assert (noted["capture_cut"], noted["events_unnamed"]) == (1, 13)
    assert value("select max(end_ns) - min(start_ns) from kernels", "early.xplane.pb") == 36_300_000


def test_damage_costs_the_rest_of_its_line_or_only_its_event():
    host = Plane("/host:CPU")
    sound = [host.event("load\udcff", start, 1) for start in range(3)]
    host.line(1, "a", sound[0], bytes(20), sound[1])
    host.line(2, "b", field(4, b"\x10\x01\x22\x7f"), field(4, field(1, 1) + field(5, 9)), sound[2])
    host.line(3, "c", host.event("huge", 0, 1, text="x" * limits.XPLANE_EVENT_BYTES))
    path = write_xplane(".", [host])

    assert rows("select tid, name from ranges order by 1", path) == [
        (1, "load\\xff"),
        (2, "load\\xff"),
    ]
    assert set(codes(path)) == {
        *("capture_cut", "events_unreadable", "events_unsupported"),
        *("events_over_limit", "name_not_utf8"),
    }


def plane_with(content):
    return field(1, field(2, "/host:CPU") + content)


REFUSED = {
    "before its first event": header(1, 1 << 60) + field(2, "/host:CPU"),
    "saved as text": bytes(gpu_job(1)[0]).decode(errors="replace").encode(),
    "mostly malformed": plane_with(field(3, field(4, b"") * 300)),
    "more planes than": plane_with(b"") * 3000,
    "other parts than the limit": plane_with(field(1, 1) * 20_000),
    "more names in a plane": plane_with(field(3, b"") + field(4, b"") * 2000),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_file_that_gives_nothing_or_passes_a_limit_is_refused(cause, monkeypatch):
    monkeypatch.setattr(limits, "XPLANE_FIELDS", 10_000)
    monkeypatch.setattr(limits, "XPLANE_NAMES", 1000)
    monkeypatch.setattr(convert, "_MAX_MALFORMED", 100)
    Path("bad.xplane.pb").write_bytes(REFUSED[cause])

    with pytest.raises(RanktapeError, match=rf"bad\.xplane\.pb .*{cause}.*\. [A-Z]"):
        report_on("bad.xplane.pb")


def test_runs_are_split_rightly_whatever_their_messages_hold():
    chance = random.Random(0)
    for _ in range(30):
        sizes = [chance.choice((0, 1, 2, 34, 200)) for _ in range(chance.randrange(1, 80))]
        messages = [bytes(chance.choices(b"\x22\x22\0\1\2\x80", k=size)) for size in sizes]
        content = b"".join(field(4, it) for it in messages) + field(9, 1) + field(4, b"later")
        Path("run").write_bytes(content)
        with Path("run").open("rb") as file:
            parts = list(wire.MessageFile(file).walk(wire.Span(0, len(content)), [wire.tag(4)]))

        runs = [part.messages.as_binary() for part in parts if isinstance(part, wire.Run)]
        assert [it for run in runs for it in run.to_pylist()] == [*messages, b"later"]


def test_varints_of_every_length():
    numbers = [0, 127, 128, 300, 2**35, 2**63 - 1, -1, -(2**63)]
    encoded = list(map(varint, numbers))
    ends = np.cumsum(list(map(len, encoded)))

    found = wire.varints(np.frombuffer(b"".join(encoded), np.uint8), np.append(0, ends[:-1]))

    assert [it.tolist() for it in found] == [numbers, ends.tolist()]


@pytest.mark.slow
def test_the_other_commands_read_it():
    before, after = (write_xplane(it, gpu_job(late_us=us)) for it, us in (("a", 0), ("b", 9000)))

    assert "sm90_xmma_gemm" in printed("stats", "-r", "cuda_gpu_kern_sum", before)
    assert re.search(r"all_reduce +22.5 +13.5", printed("diff", before, after))
    printed("export", "-t", "sqlite", "-o", "out.sqlite", before)
    assert value("select count(*) from kernels", "out.sqlite") == 36


@pytest.mark.slow
def test_any_bytes_give_an_answer_or_a_refusal(capfd):
    whole = write_xplane(".", gpu_job(steps=5)).read_bytes()

    def trial(chance):
        content = bytearray(whole)
        for _ in range(chance.choice((1, 5, 40))):
            content[chance.randrange(30, len(content))] = chance.randrange(256)
        if chance.random() < 0.3:
            content = change_bytes(chance, content, (b"\xff" * 11, bytes(9)))[0]
        with empty_folder():
            Path("a.xplane.pb").write_bytes(content[: chance.choice((None, None, -300, 2500))])
            try:
                codes("a.xplane.pb")
            except RanktapeError as error:
                assert "does not allow" not in str(error)
            else:
                read_somehow(chance, "a.xplane.pb", capfd)

    fuzz(trial, 8)
