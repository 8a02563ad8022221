"""Detects a parameter server that sets the pace, and a coordinator's slow worker."""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind
from ranktape.analysis.stored import stored_rows
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.util.queries import Row, load_query
from ranktape.util.wording import capitalised, duration, named_places, named_ranks

KINDS: tuple[FindingKind, ...] = ()  # these are stragglers too

_MIN_ASLEEP = 0.4  # of a step, on the worker that sleeps least
# A server must be on a core for most of that sleep, and use far more than any worker. One that
# lacks a whole core must use far more than all together, which moving the weights would not take.
_MIN_BUSY, _MIN_BUSY_IF_ALONE, _OVER_WORKERS = 0.6, 0.2, 2
_MIN_CALLS = 5
_SLOWER, _MIN_SLOWER_NS = 1.3, 10e6  # a worker's median call against its peers'


def find(analysis: Analysis) -> Iterator[Finding]:
    matrix = analysis.matrix
    if matrix is None or matrix.tracks[0].marked.source != "tensorflow":
        return
    steps = matrix.tracks[0].steps[matrix.places[0]]
    query = load_query(
        "analysis",
        "tasks",
        attempt=analysis.breakdown.attempt,
        start_ns=int(steps.starts[0]),
        end_ns=int(steps.ends[-1]),
    )
    tasks = analysis.run.stored_sql(query)
    slow = list(_slow_workers(analysis, matrix, tasks))
    # A worker that sleeps may be waiting for its GPU.
    if not slow and not stored_rows(analysis.run, "select 1 from devices limit 1"):
        yield from _busy_server(analysis, matrix, tasks)
    yield from slow


def _who(task: Row) -> str:
    places = named_places([task["node"]], [task["pod"]])
    known = ", ".join(filter(None, (task["task"], places)))
    return f"{capitalised(named_ranks([task['rank']]))} ({known})"


def _slow_workers(analysis: Analysis, matrix: StepMatrix, tasks: list[Row]) -> Iterator[Finding]:
    """The coordinator gives a slow worker fewer steps, so only that worker's share is lost."""
    workers = [task for task in tasks if task["calls"] >= _MIN_CALLS]
    rate = sum(1 / task["call_ns"] for task in workers)
    for task in workers if len(workers) > 1 else ():
        usual_ns = float(np.median([peer["call_ns"] for peer in workers if peer is not task]))
        own_ns, step_ns = task["call_ns"], float(matrix.step_ns.mean())
        if task["rank"] is None or own_ns < max(_SLOWER * usual_ns, usual_ns + _MIN_SLOWER_NS):
            continue
        share = 1 - rate / (rate + 1 / usual_ns - 1 / own_ns)
        summary = (
            f"{_who(task)} takes {duration(own_ns)} for a step, against its peers' "
            f"{duration(usual_ns)}. The coordinator gives it fewer, and the job makes "
            f"{share:.0%} fewer steps in a second than it could."
        )
        advice = "Check that worker's input pipeline, its cores and its link to the servers."
        yield _finding(analysis, task, summary, advice, share * step_ns, [])


def _busy_server(analysis: Analysis, matrix: StepMatrix, tasks: list[Row]) -> Iterator[Finding]:
    measured = [task for task in tasks if task["cpu"] is not None and task["rank"] is not None]
    servers = [task for task in measured if task["task"].startswith("ps ")]
    workers = [task for task in measured if task["task"].startswith("worker ")]
    if not servers or not workers:
        return
    server, step_ns = max(servers, key=lambda task: task["cpu"]), float(matrix.step_ns.mean())
    workers_cpu = max(task["cpu"] for task in workers)
    asleep = float((matrix.asleep_ns.sum(axis=1) / matrix.step_ns.sum()).min())
    if any(task["calls"] for task in workers):  # a coordinator's workers run no Python
        asleep = 1 - workers_cpu
    least = min(
        max(_MIN_BUSY * asleep, _OVER_WORKERS * workers_cpu),
        max(_MIN_BUSY_IF_ALONE, _OVER_WORKERS * sum(task["cpu"] for task in workers)),
    )
    if asleep < _MIN_ASLEEP or server["cpu"] < least:
        return
    cost_ns = min(asleep, server["cpu"]) * step_ns
    summary = (
        f"{_who(server)}, a parameter server, is the bottleneck. The workers sleep for "
        f"{asleep:.0%} of each step of {duration(step_ns)}, while it keeps {server['cpu']:.1f} "
        "cores busy."
    )
    advice = "Give it more cores, or add servers and partition the large variables between them."
    evidence = [f"The busiest worker uses {workers_cpu:.1f} cores."]
    if others := [task["cpu"] for task in servers if task is not server]:
        evidence.append(f"The next busiest server uses {max(others):.1f}.")
    yield _finding(analysis, server, summary, advice, cost_ns, evidence)


def _finding(
    analysis: Analysis, task: Row, summary: str, advice: str, cost_ns: float, evidence: list[str]
) -> Finding:
    assert analysis.matrix
    total_ns = cost_ns * len(analysis.matrix.numbers)
    details = {
        "pattern": "constant",
        "task": task["task"],
        "hosts": list(filter(None, [task["host"]])),
        "devices": [],
        "steps": [],
        "seconds": total_ns / 1e9,
        "share_of_run": min(total_ns / analysis.run_ns, 1),
    }
    ranks = [task["rank"]]
    return Finding("straggler", ranks, summary, advice, "other", cost_ns / 1e6, evidence, details)
