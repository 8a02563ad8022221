"""`ranktape status` and `ranktape gpu-check`."""

import json
import sys
from pathlib import Path

import pytest
from support.commands import ranktape
from support.gpu import UUIDS, machine, require_no_gpu, wheel_file

from ranktape.check.hardware import DRIVER_CHECKS, PYTORCH_CHECKS
from ranktape.check.pytorch_checks import PyTorchChecks


@pytest.fixture
def simulated():
    """The jobs run in a Python without PyTorch, which would take seconds to import each time."""
    Path("python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    Path("python").chmod(0o755)

    def command(*arguments, status=0, **variables):
        return ranktape(
            *arguments, "--python=./python", env=machine().env | variables, status=status
        )

    return command


def by_name(result):
    return {check["name"]: check for check in result["checks"]}


def test_status_of_a_healthy_machine(simulated):
    result = json.loads(simulated("status", "-e", "--format=json", "--require-gpu").stdout)

    assert result["gpu_tracing"]
    assert [gpu["uuid"] for gpu in result["gpus"]] == UUIDS
    assert list(by_name(result)) == [
        *("Recorder", "Driver", "GPUs", "Permissions", "CUPTI", "GPU tracing", "GPU metrics"),
        *("Clock", "Output"),
    ]
    assert "failed" not in {check["status"] for check in result["checks"]}


@pytest.mark.parametrize(
    ("variable", "faults", "code"),
    [
        ("FAKE_CUPTI", "no_work=1", "launches_without_kernels"),
        ("FAKE_CUPTI", "subscribe=39", "cupti_taken"),
        ("FAKE_DRIVER", "init=803", "gpu_driver_too_old"),
        ("CUDA_INJECTION64_PATH", "/other/tool.so", "cuda_taken"),
    ],
)
def test_status_says_why_tracing_would_not_work(variable, faults, code, simulated):
    done = simulated("status", "-f", "json", "--require-gpu", status=1, **{variable: faults})
    check = by_name(json.loads(done.stdout))["GPU tracing"]

    assert (check["status"], check["code"]) == ("failed", code)
    assert check["remedy"]


def test_status_tells_tracing_from_metrics(simulated):
    def statuses(**variables):
        checks = by_name(json.loads(simulated("status", "-f", "json", **variables).stdout))
        return [checks[name]["status"] for name in ("CUPTI", "GPU tracing", "GPU metrics")]

    assert statuses(RANKTAPE_CUPTI="/nowhere") == ["failed", "skipped", "ok"]
    assert statuses(FAKE_NVML="init=18") == ["ok", "ok", "warning"]


def test_status_outlives_a_cupti_that_crashes(simulated):
    # The double aborts when the library that it is to pass calls to does not load.
    done = simulated("status", FAKE_REAL_CUPTI="/nowhere")

    assert "died of signal 6" in " ".join(done.stdout.split())
    assert "Output" in done.stdout


def test_status_without_a_gpu():
    require_no_gpu()
    real = {"RANKTAPE_CUPTI": str(wheel_file("cuda-13.5", "libcupti.so*"))}
    Path("file").touch()
    done = ranktape("status", "-o", "file/run", env=real)

    assert "No NVIDIA driver is loaded" in done.stdout
    assert "a file is in the way" in " ".join(done.stdout.split())
    assert "would not work" in ranktape("status", "--require-gpu", status=1).stderr


def test_gpu_check_without_a_gpu():
    require_no_gpu()

    assert "no usable GPU" in ranktape("gpu-check", status=1).stderr
    assert not Path("gpu-check.json").exists()


def test_gpu_check_on_the_doubles(simulated):
    simulated("gpu-check", "--quick", status=1)
    written = Path("gpu-check.json").read_text()
    checks = by_name(json.loads(written))

    assert {name for name in DRIVER_CHECKS if checks[name]["status"] != "ok"} <= {
        "mig",
        "unprivileged",
        "long-run",
    }
    assert [name for name, check in checks.items() if check["status"] == "failed"] == ["pytorch"]
    assert UUIDS[0] not in written
    assert str(machine().folder) not in written


@pytest.mark.parametrize(
    ("names", "faults"),
    [
        ("injection,graphs,toggling,exit,long-run", "drop_each=25"),
        ("clock", "behind_ns=1000000"),
        ("hang", "zero_each=40"),
    ],
)
def test_gpu_check_fails_on_a_faulty_gpu(names, faults, simulated):
    done = simulated("gpu-check", "--quick", "--only", names, FAKE_CUPTI=faults, status=1)

    assert f"failed: {names.replace(',', ', ')}." in done.stderr


@pytest.mark.parametrize("name", sorted(PYTORCH_CHECKS.keys() - {"cuda-overhead"}))
def test_the_pytorch_checks_run_and_fail_where_there_are_no_kernels(name):
    outcome = PYTORCH_CHECKS[name](PyTorchChecks(sys.executable, gpus=2, quick=True, device="cpu"))

    assert outcome.passed is False
