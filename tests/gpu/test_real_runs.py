"""Runs that were recorded on an H100, against what their jobs measured or planted."""

import json
import shutil
from statistics import mean

from pytest import approx
from support.commands import ROOT, report
from support.runs import codes, rows, value

H100 = ROOT / "tests" / "fixtures" / "h100"


def report_on(name):
    shutil.copytree(H100 / f"{name}.ranktape", "run.ranktape")
    return report()


def test_a_steps_phases_are_those_of_the_jobs_own_cuda_events():
    found = report_on("train-compiled")
    [rank] = found["ranks"]
    _, *steps = json.loads((H100 / "train-compiled-steps.json").read_text())["rank 0"]

    assert (rank["steps"], rank["timed_on"], found["diagnostics"]) == (20, "gpu", [])
    ours = {"step": rank["step_ms"], **rank["phases_ms"]}
    for part in ("step", "data", "forward", "backward", "optimizer"):
        assert ours[part] == approx(mean(step[f"{part}_ms"] for step in steps), abs=0.4)
    assert "bound by its data loader" in found["verdict"]["summary"]


def test_the_kernels_are_those_that_torch_profiler_saw():
    """In 17 steps of another start of the job it had 1,938 kernels, and 9.64 ms a step."""
    [gpu] = report_on("train-compiled")["gpu_time"]

    assert gpu["step"]["compute_ms"] == approx(9.64, rel=0.01)
    per_step = """select count(*) as n from kernels join steps using (process_id)
                  where kernels.start_ns >= steps.start_ns and kernels.start_ns < steps.end_ns
                  group by step"""
    assert value(f"select median(n) from ({per_step})") == 1938 / 17


def test_a_leak_is_found_with_its_size_and_line():
    found = report_on("memory-leak")

    assert found["verdict"]["state"] == "out_of_memory"
    assert "at take (memory_job.py:17)" in found["verdict"]["summary"]
    assert "grown by 64 MiB a step" in found["verdict"]["summary"]


def test_a_slow_loader_under_nccl_has_its_planted_cost():
    """Rank 1 sleeps 10 ms for each of a batch's four samples."""
    first, *_ = report_on("nccl-slow-loader")["findings"]

    assert (first["kind"], first["ranks"], first["cause"]) == ("straggler", [1], "data")
    assert first["cost_ms_per_step"] == approx(40, rel=0.1)
    assert "at D.__getitem__ (nccl.py:10)" in first["summary"]


def test_a_hang_in_nccl_names_the_rank_that_stayed_away():
    first, *_ = report_on("nccl-hang")["findings"]

    assert (first["kind"], first["ranks"]) == ("hang", [1])
    assert "at <module> (h.py:10). It never entered all_reduce #13" in first["summary"]
    assert rows("select rank from collectives where timing = 'kernel' and end_ns is null") == [(0,)]


def test_a_stuck_kernel_gets_a_start():
    report_on("stuck-kernel-tapes")

    assert rows("select count(*), count(start_ns), count(end_ns) from kernels") == [(51, 51, 50)]
    assert "gpu_work_unfinished" in codes()
    assert "gpu_times_missing" not in codes()


def test_a_kernel_that_outlasts_a_forced_flush_has_its_length():
    report_on("long-kernel-tapes")

    assert value("select max(end_ns - start_ns) from kernels") == approx(2e9, rel=0.01)
    assert codes() == {"gpu_times_estimated"}
