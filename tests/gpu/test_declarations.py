"""What we take NVIDIA's interfaces to be, against its headers and tools."""

from pathlib import Path

import pytest
from support.commands import ROOT, run
from support.gpu import callback_ids, header_flags, wheel_file
from support.peers import installed

from ranktape.check.jobs.driver_job import SPIN
from ranktape.diagnostics.gpu import cupti_code
from ranktape.importers.nsys.codes import COPY_ABBREVIATIONS, SYNC_KINDS
from ranktape.importers.tape.gpu_work import CUPTI_MEMORY_KINDS, OPERATIONS

CHECK = Path(__file__).with_name("abi_check.cpp")
ERRORS = {
    "NOT_INITIALIZED": "cupti_not_initialized",
    "HARDWARE_BUSY": "gpu_counters_busy",
    "INSUFFICIENT_PRIVILEGES": "gpu_no_permission",
    "VIRTUALIZED_DEVICE_NOT_SUPPORTED": "gpu_virtual",
    "VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES": "gpu_virtual",
    "MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED": "cupti_taken",
    "CONFIDENTIAL_COMPUTING_NOT_SUPPORTED": "gpu_not_profilable",
    "MIG_DEVICE_NOT_SUPPORTED": "gpu_mig",
    "WSL_DEVICE_NOT_SUPPORTED": "gpu_wsl",
}


def compile_check(version, compiler="c++", include=ROOT / "native", status=0):
    numbers = [
        *((f"MEMCPY_KIND_{it}", n) for n, it in enumerate(COPY_ABBREVIATIONS[:11])),
        *(
            (f"MEMORY_KIND_{it.upper().replace(' ', '_')}", n)
            for n, it in enumerate(CUPTI_MEMORY_KINDS)
        ),
        ("MEMORY_OPERATION_TYPE_ALLOCATION", OPERATIONS.index("allocate")),
        ("MEMORY_OPERATION_TYPE_RELEASE", OPERATIONS.index("free")),
        ("SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE", SYNC_KINDS.index("Event sync")),
        ("SYNCHRONIZATION_TYPE_STREAM_WAIT_EVENT", SYNC_KINDS.index("Stream wait sync")),
        ("SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE", SYNC_KINDS.index("Stream sync")),
        ("SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE", SYNC_KINDS.index("Context sync")),
    ]
    lines = [f"SAME(CUPTI_ACTIVITY_{name}, {number});" for name, number in numbers]
    Path("reader_numbers.h").write_text("\n".join(lines))
    flags = ["-std=c++17", "-fsyntax-only", "-I", include, "-I", ".", *header_flags(version)]
    return run(installed(compiler), *flags, CHECK, status=status)


@pytest.mark.parametrize("compiler", ["c++", "aarch64-linux-gnu-g++"])
@pytest.mark.parametrize(
    "version", ["11.0", "11.2", "11.7", "11.8", "12.1", "12.8", "13.1", "13.5"]
)
def test_against_the_headers(version, compiler):
    assert compile_check(version, compiler).stderr == ""


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("unused_112[32]", "unused_112[24]"),
        ("kernel = 10", "kernel = 3"),
        ("uint8_t*, size_t, Activity**", "uint8_t*, uint32_t, Activity**"),
        ("cuptiGetTimestamp, uint64_t*", "cuptiGetTimestamp, uint32_t*"),
    ],
)
def test_a_wrong_declaration_is_caught(right, wrong):
    declarations = (ROOT / "native" / "cuda" / "abi.h").read_text()
    Path("cuda").mkdir()
    Path("cuda/abi.h").write_text(declarations.replace(right, wrong))

    assert "static assertion failed" in compile_check("13.5", include=".", status=1).stderr


def test_errors_mean_what_the_header_says():
    header = wheel_file("cuda-13.5", "cupti_result.h").read_text()
    numbers = {name: header.split(f"  CUPTI_ERROR_{name} ")[1].split(",")[0] for name in ERRORS}

    assert {name: cupti_code(int(it.strip(" ="))) for name, it in numbers.items()} == ERRORS


def test_the_functions_that_are_named_in_the_recorder_exist():
    source = (ROOT / "native" / "cuda" / "functions.h").read_text()
    named = source[source.index("kChatty[]") : source.index("clang-format on")].split('"')[1::2]
    known = {name.partition("_")[0] for name in callback_ids("13.5")}

    assert len(named) > 25
    assert [it for it in named if not {it, f"cu{it}", f"cuda{it}"} & known] == []


@pytest.mark.parametrize("gpu", ["sm_60", "sm_80", "sm_90", "sm_100"])
def test_the_checks_kernel_assembles(gpu):
    Path("spin.ptx").write_bytes(SPIN)
    run(wheel_file("cuda-12.8", "ptxas"), "-arch", gpu, "spin.ptx", "-o", "spin.cubin")

    assert b"spin" in Path("spin.cubin").read_bytes()
