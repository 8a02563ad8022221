import gzip
import os
import sqlite3
from pathlib import Path

import pytest
from support.captures import (
    EPOCH_NS,
    KERNEL,
    call,
    kernel,
    nvtx,
    on_gpu,
    process,
    small_export,
    thread,
    write_export,
)
from support.commands import printed
from support.runs import codes, column, rows, value

import ranktape

pytestmark = pytest.mark.quick


FILE = "job.sqlite"


def test_events_and_their_clock():
    small_export()

    assert rows(
        f"select rank, pid, name, short_name, start_ns - {EPOCH_NS} from kernels order by all", FILE
    ) == [
        (0, 100, KERNEL, "fill", 2500),
        (0, 100, KERNEL, "fill", 8000),
    ]
    assert rows("select name, depth from ranges where kind = 'nvtx' order by start_ns", FILE) == [
        ("step", 0),
        ("step", 0),
        ("inner", 1),
    ]
    assert rows("select name, source_memory, target_memory from memops", FILE) == [
        ("[CUDA memcpy Host-to-Device]", "Pageable", "Device")
    ]
    assert codes(FILE) == set()


def test_nvtx_of_every_kind():
    events = [
        nvtx("in a domain", 10, 20, domainId=1, category=5, color=255, doubleValue=0.5),
        nvtx(None, 30, 40, eventType=60, textId="registered", endGlobalTid=thread(100, 101)),
        nvtx("mark", 50, None, eventType=34, int64Value=-7),
        nvtx("open", 60, None),
        nvtx("another process's", 70, 80, pid=200, domainId=1),
        nvtx("NCCL", 90, None, eventType=75, domainId=1),
        nvtx("five", 91, None, eventType=33, domainId=1, category=5),
        nvtx("trainer", 92, None, eventType=39),
    ]
    write_export(FILE, NVTX_EVENTS=events)

    assert rows(
        "select name, style, domain, category_name, payload, end_ns, end_tid "
        "from ranges order by start_ns",
        FILE,
    ) == [
        ("in a domain", "pushpop", "NCCL", "five", "0.5", 20, None),
        ("registered", "startend", None, None, None, 40, 101),
        ("mark", "mark", None, None, "-7", 50, None),
        ("open", "pushpop", None, None, None, None, None),
        ("another process's", "pushpop", None, None, None, 80, None),
    ]
    assert column("select name from threads", FILE) == ["trainer"]


def test_library_calls_graphs_and_samples():
    write_export(
        FILE,
        CUBLAS_EVENTS=[call("cublasSgemm_v2", 1, 2, 0)],
        CUDNN_EVENTS=[call("cudnnConvolutionForward", 3, 4, 0)],
        graph_trace=[on_gpu(5, 6, 1, graphId=3)],
        synchronization=[on_gpu(7, 8, 2, syncType=3, eventId=0xFFFFFFFF)],
        COMPOSITE_EVENTS=[
            {"id": n, "start": n, "globalTid": thread(100), "cpuCycles": n - 1} for n in (1, 2, 3)
        ],
        SAMPLING_CALLCHAINS=[
            {"id": 2, "symbol": it, "stackDepth": n} for n, it in enumerate(["leaf", "main"])
        ],
    )

    assert rows("select kind, name from ranges order by 1", FILE) == [
        ("cublas", "cublasSgemm_v2"),
        ("cudnn", "cudnnConvolutionForward"),
    ]
    assert rows("select kind, name, event_id from gpu_ranges order by 1", FILE) == [
        ("graph", "Graph 3", None),
        ("sync", "Stream sync", None),
    ]
    assert rows("select name, stack from samples order by start_ns", FILE) == [
        ("leaf", ["main", "leaf"]),
        (None, []),
    ]


@pytest.mark.parametrize(
    "tables",
    [
        {
            "GPU_METRICS": [{"timestamp": 5, "typeId": 1 << 48 | 3, "metricId": 9, "value": 40}],
            "TARGET_INFO_GPU_METRICS": [
                {"typeId": 1 << 48 | 3, "metricId": 9, "metricName": "SM Active [%]"}
            ],
        },
        {
            "GENERIC_EVENTS": [
                {"timestamp": 5, "typeId": 1 << 48 | 3, "data": '{"SM Active [%]": "40"}'}
            ]
        },
    ],
)
def test_a_device_number_means_the_gpu_that_its_process_saw(tables):
    small_export(
        TARGET_INFO_GPU=[
            {"id": n, "name": "H100", "uuid": f"uuid-{n}", "cuDevice": n} for n in range(4)
        ],
        TARGET_INFO_CUDA_DEVICE=[{"gpuId": 3, "cudaId": 0, "pid": 100}],
        **tables,
    )

    assert rows("select device, uuid from devices", FILE) == [(0, "uuid-3")]
    assert rows("select rank, device, name, unit, value from metrics", FILE) == [
        (0, 0, "SM Active", "%", 40)
    ]


@pytest.mark.parametrize(
    ("label", "name", "unit"),
    [
        ("SM Issue", "SM Issue", "%"),
        ("NVLink RX Requests User Data", "NVLink RX Requests User Data", "%"),
        ("PCIe Read Requests to BAR1", "PCIe Read Requests to BAR1", None),
        ("GR Active [Workloads]", "GR Active", "Workloads"),
        ("GPC Clock Frequency [MHz]", "GPC Clock Frequency", "Hz"),  # as nsys stores it
    ],
)
def test_a_gpu_metric_has_its_unit(label, name, unit):
    small_export(
        GPU_METRICS=[{"timestamp": 5, "typeId": 1 << 48, "metricId": 9, "value": 40}],
        TARGET_INFO_GPU_METRICS=[{"typeId": 1 << 48, "metricId": 9, "metricName": label}],
    )

    assert rows("select name, unit from metrics", FILE) == [(name, unit)]


def test_gpus_in_the_schema_of_2020():
    small_export(
        TARGET_INFO_GPU=[{"deviceId": 0, "name": "V100"}],
        TARGET_INFO_CUDA_GPU=[{"deviceId": 0, "uuid": "abc", "computeMajor": 7, "computeMinor": 0}],
    )

    assert rows("select name, uuid, compute_capability from devices", FILE) == [
        ("V100", "abc", "7.0")
    ]


def test_what_nsys_warned_of():
    said = [(1, "Profiling has started."), (2, "Not all CUDA events."), (3, "No counters.")]
    small_export(
        DIAGNOSTIC_EVENT=[{"severity": n, "text": it, "globalPid": process(100)} for n, it in said]
    )

    assert rows("select rank, severity, message from diagnostics order by 2", FILE) == [
        (0, "error", "nsys reported an error: No counters"),
        (0, "warning", "nsys warned: Not all CUDA events"),
    ]


def test_odd_times_and_launches_are_kept_and_counted():
    kernels = [
        kernel(900, 800, 2),
        kernel(0, 10, 3),
        kernel(20, 30, 99),
        kernel(None, 5, 2),
        kernel("x", 5, 2),
    ]
    small_export(kernel=kernels)

    assert rows(
        f"select start_ns - {EPOCH_NS}, end_ns - start_ns from kernels order by 1", FILE
    ) == [(0, 10), (20, 10), (900, 0)]
    assert dict(rows("select code, count from diagnostics", FILE)) == {
        "end_before_start": 1,
        "time_doubtful": 1,
        "launch_missing": 1,
        "kernel_before_launch": 2,
        "events_unreadable": 2,
    }


def test_raw_bytes_in_names():
    small_export(
        NVTX_EVENTS=[nvtx(b"a\xff\x01\0'\"b", 1, 2)], kernel=[kernel(1, 2, 2, name=b"k\xfe")]
    )

    assert value("select name from ranges where kind = 'nvtx'", FILE) == "a\\xff\x01\0'\"b"
    assert value("select name from kernels", FILE) == "k\\xfe"
    assert "name_not_utf8" in codes(FILE)


def test_missing_columns():
    with sqlite3.connect(small_export()) as database:
        database.execute("alter table CUPTI_ACTIVITY_KIND_KERNEL drop column end")
        database.execute("alter table NVTX_EVENTS drop column eventType")

    assert dict(rows("select code, count from diagnostics", FILE)) == {
        "end_missing": 2,
        "events_unreadable": 3,
    }


def test_missing_strings():
    with sqlite3.connect(small_export()) as database:
        database.execute("drop table StringIds")

    assert column("select name from kernels", FILE) == ["string 2"] * 2
    assert "names_missing" in codes(FILE)


@pytest.mark.parametrize("damage", ["cut", "cut gzip", "hole"])
def test_a_damaged_export_keeps_the_rest(damage):
    count = 20_000
    content = small_export(NVTX_EVENTS=[nvtx("r", n, n + 1) for n in range(count)]).read_bytes()
    middle = len(content) // 2 // 4096 * 4096
    if damage == "hole":
        content = content[:middle] + bytes(4096) + content[middle + 4096 :]
    else:
        content = gzip.compress(content) if damage == "cut gzip" else content
        content = content[: len(content) // 2]
    Path(FILE).write_bytes(content)

    kept = value("select count(distinct start_ns) from ranges where kind = 'nvtx'", FILE)
    assert count * (0.98 if damage == "hole" else 0.4) < kept < count
    assert "capture_cut" in codes(FILE)


def test_rows_that_are_still_in_the_write_ahead_log():
    database = sqlite3.connect(small_export(), isolation_level=None)
    database.executescript("pragma journal_mode = wal; delete from NVTX_EVENTS where text = 'step'")

    assert column("select name from ranges where kind = 'nvtx'", FILE) == ["inner"]


def test_the_environment_gives_the_rank_and_is_kept_nowhere():
    settings = ['RANK="5"', 'WORLD_SIZE="6"', 'HF_TOKEN="hunter2"', 'NCCL_KEY="hunter2"']
    small_export(
        META_DATA_CAPTURE=[
            {"name": "PROCESS_0:ENVIRONMENT_VARIABLE", "value": it} for it in settings
        ],
        TARGET_INFO_SYSTEM_ENV=[{"name": "DeviceEnvironment", "value": "A=hunter2;B=1"}],
        ProcessStreams=[{"textId": "hunter2 was printed"}],
    )

    assert rows("select rank, world_size, environment from processes", FILE) == [(5, 6, "{}")]
    for type_ in ("sqlite", "perfetto"):
        printed("export", "-t", type_, "-o", f"out/{type_}", FILE)
    written = [it for folder in ("out", "cache") for it in Path(folder).rglob("*") if it.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in written)


@pytest.mark.parametrize(
    "name", ["a b#?%41.sqlite", "r[1]*.db", os.fsdecode(b"\xff.sqlite"), "no suffix"]
)
def test_odd_file_names(name):
    small_export().rename(name)

    assert value("select count(*) from kernels", name) == 2
    assert sorted(os.listdir()) == sorted([name, "cache"])


def test_another_programs_database_is_refused():
    sqlite3.connect(FILE).execute("create table notes (text)")

    with pytest.raises(ranktape.RanktapeError, match=r"job\.sqlite is an SQLite file with none"):
        ranktape.open(FILE)
