"""Captures from real GPUs, played through the doubles and the recorder, against nsys's answers."""

from collections import defaultdict

import pytest
from support.captures import corpus
from support.commands import run
from support.gpu import DOUBLES, NEWEST, callback_ids, machine
from support.runs import codes, rows
from support.tables import our_tables, parsed

import ranktape
from ranktape.ingest.nsys.codes import COPY_KINDS, SYNC_KINDS
from ranktape.ingest.tape.gpu_work import CUPTI_MEMORY_KINDS

pytestmark = pytest.mark.usefixtures("shared_cache")

CASES = {
    "2020_jacobi_2gpu": "11.8",
    "2021_old_schema": "11.8",
    "2022_mnist_baseline": "11.8",
    "2022_mnist_gpu_metrics": "12.1",
    "2023_one_kernel": "12.1",
    "2024_nvfuser": "12.8",
    "2025_transformer_step": "12.8",
    "2025_graph_level": NEWEST,
    "2025_graph_nodes": NEWEST,
    "2025_graph_small": NEWEST,
    "2026_windows": NEWEST,
    "2rank_nccl_before": "12.8",
    "2rank_nccl_after": "12.8",
}
WORK = """
    select process_id, kind, correlation_id, device, context, stream, start_ns, end_ns,
        grid_x, grid_y, grid_z, block_x, block_y, block_z, registers, static_shared_bytes,
        dynamic_shared_bytes, bytes, graph_node_id, coalesce(value, graph_id) as number, direction,
        source_memory, target_memory, source_device, target_device, name, mangled_name
    from (
        select *, 'kernel' as kind from kernels
        union all by name from memops union all by name from gpu_ranges
    )"""
ACTIVITIES = {"kernel": 10, "memcpy": 1, "memset": 2, "sync": 38, "graph": 51}
PEER_COPY = 22


def work_fields(row, origin, name):
    def memory(kind):
        return CUPTI_MEMORY_KINDS.index(kind or "Unknown")

    number = row["number"]
    if row["kind"] in ("memcpy", "sync"):
        number = (
            COPY_KINDS.index(row["direction"])
            if row["direction"]
            else SYNC_KINDS.index(row["name"])
        )
    fields = [
        PEER_COPY if row["direction"] == "Peer-to-Peer" else ACTIVITIES[row["kind"]],
        *(row[it] for it in ("correlation_id", "device", "context", "stream")),
        *(row[it] - origin for it in ("start_ns", "end_ns")),
        *list(row.values())[8:19],
        *(number, memory(row["source_memory"]), memory(row["target_memory"])),
        *(row["source_device"], row["target_device"]),
    ]
    return ["work", *(it or 0 for it in fields), name]


def scripts(case, naming):
    """One for each process. An event's key orders those of one nanosecond."""
    ids = callback_ids(CASES[case])
    with ranktape.open(corpus(f"nsys_{case}")) as capture:
        work = capture.sql(WORK).to_pylist()
        spans = capture.sql(
            """from ranges where kind = 'cuda_api' or kind = 'nvtx' and style = 'pushpop'
               order by start_ns, end_ns desc"""
        ).to_pylist()
    origin = min(it["start_ns"] for it in work + spans) - 1000
    launched = {
        (it["process_id"], it["correlation_id"]): it[naming]
        for it in work
        if it["kind"] == "kernel"
    }
    events, threads = defaultdict(list), defaultdict(dict)
    for place, span in enumerate(spans):
        process = span["process_id"]
        thread = threads[process].setdefault(span["tid"], len(threads[process]))
        if span["kind"] == "nvtx":
            verbs, fields = ("push", "pop"), [span["domain"] or "", span["name"]]
        else:
            verbs = ("enter", "leave")
            kernel = (
                launched.get((process, span["correlation_id"]), "?")
                if "Launch" in span["name"]
                else ""
            )
            fields = [*ids[span["detail"]], span["correlation_id"], span["result"], kernel]
        start, end = span["start_ns"] - origin, span["end_ns"] - origin
        events[process] += [((start, 1, place), thread, verbs[0], *fields)]
        events[process] += [((end, 2 * (start == end), -place), thread, verbs[1], *fields)]
    entered = {(it["process_id"], it["correlation_id"]): it["start_ns"] for it in spans}
    for row in work:
        queued = entered.get((row["process_id"], row["correlation_id"]), row["start_ns"]) - origin
        events[row["process_id"]] += [((queued, 3, 0), 0, *work_fields(row, origin, row[naming]))]
    for own in events.values():
        own.sort(key=lambda event: event[0])
        yield "".join("\t".join(map(str, (key[0], *rest))) + "\n" for key, *rest in own)


def replay(case, naming):
    simulated = machine(CASES[case])
    variables = simulated.recording() | {
        "RANKTAPE_CLOCK": "monotonic",
        "RANKTAPE_TRACE": "nvtx,cuda-whole-graphs,cuda-all-calls",
        "RANKTAPE_CUDA_FLUSH_MS": "2",
    }
    for script in scripts(case, naming):
        run(simulated.program(DOUBLES / "replay.c"), input=script, env=variables)


def without_ids(table):
    """A replay has a pid and threads of its own."""
    kept = [index for index, name in enumerate(table[0]) if name not in ("PID", "TID")]
    return sorted([row[index] for index in kept] for row in table)


@pytest.mark.parametrize("case", CASES)
def test_stats_match_the_captures(case):
    """The kernels' symbols are their names as nsys prints them, so whole rows can be compared."""
    replay(case, "name")
    answers = [it for it in corpus(f"nsys_{case}").glob("expected/*.csv") if it.stem != "osrt_sum"]

    assert {"cuda_gpu_kern_sum", "cuda_api_sum"} <= {it.stem for it in answers}
    ours = our_tables([it.stem for it in answers], "run")
    for path in answers:
        theirs = parsed(path.read_text())
        assert without_ids(ours[path.stem]) == without_ids(theirs), path.stem
    assert codes() <= {
        "kernel_before_launch",
        "launches_without_kernels",
        "nccl_communicator_unknown",
    }


@pytest.mark.parametrize(
    "case", ["2022_mnist_gpu_metrics", "2024_nvfuser", "2025_transformer_step", "2rank_nccl_after"]
)
def test_real_symbols(case):
    """nsys has a demangler of its own, which spells templates differently, but the rest agrees."""
    replay(case, "mangled_name")
    query = """select mangled_name, short_name, count(*), sum(end_ns - start_ns),
                   sum(grid_x * block_x * registers)
               from kernels group by all order by all"""

    assert rows(query) == rows(query, corpus(f"nsys_{case}"))
    assert (
        rows("select name from kernels where starts_with(name, '_Z') and length(name) < 1024") == []
    )
