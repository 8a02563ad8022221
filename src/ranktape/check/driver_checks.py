"""What only a real GPU can show of the recorder, by jobs that need nothing but its driver."""

import os

from ranktape.check.measures import LAUNCHES, TIMED, clock_errors_ns, kernels_in
from ranktape.check.result import Outcome, is_near, judged
from ranktape.check.runner import Runner

_CLOCK_ERROR_US = 100


def injection(runner: Runner) -> Outcome:
    count, ns = 100, 500_000
    trial = runner.driver("injection", "basics", count, ns, flags=["--cuda-memory-usage=true"])
    kernels = kernels_in(trial)
    median_ns = trial.value("select median(end_ns - start_ns) from kernels")
    memops, allocations = (
        trial.value(f"select count(*) from {table} where bytes = ?", trial.answer["bytes"])
        for table in ("memops", "allocations")
    )
    conditions = {
        "launches": trial.value(LAUNCHES) == count,
        "kernels": kernels.timed == count,
        "kernel times": is_near(median_ns, ns, 0.05 * ns),
        "links to launches": kernels.joined == count,
        "a copy and a memset": memops == 2,
        "an allocation and a free": allocations == 2,
        "synchronisation": trial.value("select count(*) from gpu_ranges where kind = 'sync'"),
        "the GPU's UUID": trial.value("select list(uuid) from devices") == [trial.answer["uuid"]],
    }
    summary = (
        f"{kernels.timed} of {count} kernels, timed at {(median_ns or 0) / 1e3:.1f} µs for a true "
        f"{ns / 1e3:.0f}"
    )
    return judged(summary, conditions, kernels=kernels.timed, median_ns=median_ns)


def graphs(runner: Runner) -> Outcome:
    nodes, replays = 20, 10
    by_node = runner.driver(
        "graphs", "graphs", nodes, replays, 0.5, flags=["--cuda-flush-interval=5"]
    )
    whole = runner.driver(
        "graphs-whole", "graphs", nodes, replays, 0, flags=["--cuda-graph-trace=graph"]
    )
    kernels = by_node.value(f"{TIMED} where graph_node_id is not null")
    graphs = whole.value("select count(end_ns) from gpu_ranges where kind = 'graph'")
    summary = (
        f"The capture held; {kernels} of {nodes * replays} nodes, and {graphs} of {replays} "
        "whole graphs"
    )
    return Outcome((kernels, graphs) == (nodes * replays, replays), summary)


def windows(runner: Runner) -> Outcome:
    count, nodes, replays = 2, 10, 5
    flags = ["--capture-range=cudaProfilerApi", "--capture-range-end=repeat"]
    trial = runner.driver("windows", "windows", count, nodes, replays, flags=flags)
    each = nodes + nodes * replays
    intervals = trial.run.sql(
        """select coverage.start_ns, coverage.end_ns from coverage
           semi join kernels using (process_id) order by 1"""
    ).fetchall()
    found = [kernels_in(trial, *interval) for interval in intervals]
    conditions = {
        "the windows' kernels": [kernels.timed for kernels in found] == [each] * count,
        "links to launches": all(kernels.joined == kernels.count for kernels in found),
        "kernels outside the windows": kernels_in(trial).count
        == sum(kernels.count for kernels in found),
    }
    told = " and ".join(str(kernels.timed) for kernels in found) or "none"
    summary = f"Of the {each} kernels of each of {count} windows, most from an older graph: {told}"
    return judged(summary, conditions, joined=[kernels.joined for kernels in found])


def flush_races(runner: Runner) -> Outcome:
    captures, nodes, forks = (200, 3, 20) if runner.quick else (2000, 3, 500)
    trial = runner.driver(
        "flush-races", "races", captures, nodes, forks, flags=["--cuda-flush-interval=1"]
    )
    timed, status = trial.value(TIMED), trial.answer["child_status"]
    conditions = {
        "a forked child, which hung or crashed": status == 0,
        "kernels": timed == captures * nodes + forks,
    }
    summary = (
        f"{captures:,} captures and {forks} forks beside a flush each millisecond; {timed:,} of "
        f"{captures * nodes + forks:,} kernels"
    )
    return judged(summary, conditions, child_status=status)


def toggling(runner: Runner) -> Outcome:
    rounds, each = 5, 20
    trial = runner.driver("toggling", "toggling", rounds, each)
    launches, timed = trial.value(LAUNCHES), trial.value(TIMED)
    summary = f"{launches} launches and {timed} kernels, of {rounds * each} made while it was on"
    return Outcome(launches == timed == rounds * each, summary)


def clock(runner: Runner) -> Outcome:
    seconds = 1 if runner.quick else 30
    trial = runner.driver("clock", "paced", seconds)
    if not trial.value(TIMED):
        return Outcome(False, "No kernel was timed")
    errors_ns = clock_errors_ns(trial)
    early_us, late_us = errors_ns["behind"] / 1e3, errors_ns["ahead"] / 1e3
    conditions = {
        "the GPU's clock is behind": early_us <= _CLOCK_ERROR_US,
        "the GPU's clock is ahead": late_us <= _CLOCK_ERROR_US,
    }
    summary = (
        f"In {seconds} s, kernels began at most {early_us:.1f} µs before their launch, and ended "
        f"at most {late_us:.1f} µs after the wait for them"
    )
    return judged(
        summary, conditions, error_us=max(early_us, late_us), behind_us=early_us, ahead_us=late_us
    )


def _metrics(runner: Runner) -> tuple[dict[str, float], str, str]:
    """The peak of each metric on the job's GPU; what went wrong; and the GPU's UUID."""
    trial = runner.driver("metrics", "paced", 2, flags=["--gpu-metrics-devices=all"])
    peaks = trial.run.sql(
        """select name, max(value) from metrics join processes using (process_id)
           where role = 'main' and device is not null group by name"""
    ).fetchall()
    problem = trial.problem()
    return dict(peaks), problem.message if problem else "", trial.answer["uuid"]


def _is_split(runner: Runner) -> bool:
    return any(gpu["is_split"] for gpu in runner.environment.gpus)


def metrics(runner: Runner) -> Outcome:
    peaks, problem, _ = _metrics(runner)
    passed = peaks.get("Memory Used", 0) > 0 and (peaks.get("GPU Busy", 0) > 0 or _is_split(runner))
    summary = f"{len(peaks)} metrics were filed under the job's GPU"
    return Outcome(passed, f"{summary}. {problem}" if problem else summary, dict(peaks))


def unprivileged_activity(runner: Runner) -> Outcome:
    if os.geteuid() == 0:
        return Outcome(None, "Run as a user other than root, beside DCGM if the site has it")
    peaks, problem, _ = _metrics(runner)
    if "SMs Active" in peaks:
        return Outcome(peaks["SMs Active"] > 0, f"SMs Active reached {peaks['SMs Active']:.1f}%")
    return Outcome(False, problem) if problem else Outcome(None, "It needs GPM or DCGM")


def mig(runner: Runner) -> Outcome:
    if not _is_split(runner):
        return Outcome(None, "No GPU here is split by MIG")
    peaks, _, uuid = _metrics(runner)
    is_listed = any(gpu["uuid"] == uuid for gpu in runner.environment.gpus)
    return Outcome(is_listed and bool(peaks), f"The job's instance has {len(peaks)} metrics")
