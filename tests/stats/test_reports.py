"""Reports and rules on captures that are small enough to check by hand."""

import pytest
from support.captures import EPOCH_NS, KERNEL, call, kernel, nvtx, on_gpu, small_export, write_trace
from support.commands import unreported
from support.tables import our_table

FILE = "job.sqlite"


def cells(name, *headings, of=FILE, options=(), command="stats"):
    header, *rows = our_table(name, of, *options, command=command) or [headings]
    return [tuple(row[header.index(it)] for it in headings) for row in rows]


def test_a_summary():
    assert our_table("gpukernsum", small_export()) == [
        [
            "Time (%)",
            "Total Time (ns)",
            "Instances",
            "Avg (ns)",
            "Med (ns)",
            "Min (ns)",
            "Max (ns)",
            "StdDev (ns)",
            "Name",
        ],
        ["100.0", "4000", "2", "2000.0", "2000.0", "1000", "3000", "1414.2", KERNEL],
    ]


def test_kernels_under_ranges():
    small_export()

    assert cells(
        "nvtx_kern_sum:base", "NVTX Range", "NVTX Inst", "Total Time (ns)", "Kernel Name"
    ) == [
        (":inner", "1", "3000", "fill"),
        (":step", "2", "4000", "fill"),
    ]
    assert cells(
        "nvtx_gpu_proj_trace",
        "Name",
        "Projected Start (ns)",
        "Projected Duration (ns)",
        "NumGPUOps",
        "RangeStack",
    ) == [
        (":step", "1500", "2000", "2", ":1"),
        (":step", "8000", "3000", "1", ":2"),
        (":inner", "8000", "3000", "1", ":2:3"),
    ]
    assert cells("cuda_gpu_kern_sum:nvtx-name:base", "Name") == [("inner/fill",), ("step/fill",)]


def test_ranges_with_the_same_times_nest():
    small_export(
        NVTX_EVENTS=[nvtx("a", 1, 9), nvtx("b", 1, 9), nvtx("c", 9, 9), nvtx("d", 2, 3, tid=5)]
    )

    assert sorted(cells("nvtx_pushpop_trace", "Name", "NameTree", "DurChild (ns)")) == [
        (":a", ":a", "8"),
        (":b", "--:b", "0"),
        (":c", "----:c", "0"),
        (":d", ":d", "0"),
    ]


def test_an_open_range_lasts_until_the_last_event():
    small_export(NVTX_EVENTS=[nvtx("open", 10, None), nvtx("mark", 70, None, eventType=34)])

    assert cells("nvtx_sum", "Range", "Total Time (ns)") == [(":open", "60")]


@pytest.mark.parametrize(
    ("options", "total"),
    [
        (("--filter-time", "3us500ns/8us"), "1000"),
        (("--filter-time", "3501/"), "3000"),
        (("--filter-nvtx", "step/1"), "3000"),
        (("--filter-nvtx", ":step"), "1000"),
    ],
)
def test_filters(options, total):
    small_export()

    assert cells("cuda_gpu_kern_sum", "Total Time (ns)", options=options) == [(total,)]


def test_ranks_with_the_same_pid_and_correlation_ids_stay_apart(tmp_path):
    for rank in range(2):
        small_export(f"rank{rank}.sqlite")

    assert cells("cuda_gpu_kern_sum", "Instances", of=tmp_path) == [("4",)]
    assert cells("cuda_kern_exec_sum", "Count", "QAvg (ns)", of=tmp_path) == [("4", "550.0")]
    assert cells(
        "cuda_api_sum", "Rank", "Time (%)", "Name", of=tmp_path, options=["--per-rank"]
    ) == [
        (rank, *row)
        for rank in "01"
        for row in (("57.1", "cudaLaunchKernel"), ("42.9", "cudaMemcpyAsync"))
    ]


def test_each_rank_has_its_own_window(tmp_path):
    for rank in range(2):
        small_export(f"rank{rank}.sqlite", epoch_ns=EPOCH_NS + 10**6 * rank)
    options = ["--per-rank", "--filter-nvtx", "step/1"]

    assert cells("cuda_gpu_kern_sum", "Rank", "Total Time (ns)", of=tmp_path, options=options) == [
        ("0", "3000"),
        ("1", "3000"),
    ]


def test_own_runs_and_pytorch_traces(emit):
    unreported(emit, "ranges", 7, "start", "open")

    assert cells("nvtx_sum", "Range", "Style", "Instances", of="run") == [
        (":range", "PushPop", "7")
    ]
    assert ("PyTorch:aten::fill_", "24690") in cells(
        "nvtx_kern_sum", "NVTX Range", "Total Time (ns)", of=write_trace()
    )


def test_rules_on_copies_and_memsets():
    names = ["cudaMemcpy_v3020"] * 3 + ["cudaMemset_v3020"] * 2 + ["cudaDeviceSynchronize_v3020"]
    copy = {"srcKind": 1, "dstKind": 2, "copyKind": 1}
    small_export(
        runtime=[call(name, n, n + 1, n) for n, name in enumerate(names, 1)],
        memcpy=[
            on_gpu(10, 20, 1, bytes=64_000, **copy),
            on_gpu(30, 40, 2, bytes=64_001, **copy),
            on_gpu(50, 60, 3, bytes=9, copyKind=8, srcDeviceId=0, dstDeviceId=0),
        ],
        memset=[on_gpu(70, 80, 4, bytes=9, memKind=1), on_gpu(90, 99, 5, bytes=9, memKind=2)],
    )
    rules = ("cuda_memcpy_sync", "cuda_memset_sync", "cuda_api_sync", "cuda_memcpy_async")

    assert [cells(it, "Start (ns)", command="analyze") for it in rules] == [
        [("30",)],
        [("70",)],
        [("6",)],
        [],
    ]


def test_rules_on_idle_time():
    ms = 10**6
    small_export(
        memcpy=[], kernel=[kernel(a * ms, b * ms, 2) for a, b in ((1, 11), (2, 3), (31, 41))]
    )

    assert cells("gpu_gaps:gap=19", "Start (ns)", "Duration (ns)", command="analyze") == [
        ("11000000", "20000000")
    ]
    assert cells("gpu_gaps:gap=20", "Row#", command="analyze") == []
    assert cells(
        "gpu_time_util:chunks=2:threshold=60", "In-Use (%)", "Duration (ns)", command="analyze"
    ) == [("52.5", "40000000")]
