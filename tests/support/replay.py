"""Turns a capture from a real GPU into scripts, which tests/doubles/script.h reads."""

import re
from collections import defaultdict

import ranktape
from ranktape.importers.nsys.codes import COPY_KINDS, SYNC_KINDS
from ranktape.importers.tape.gpu_work import CUPTI_MEMORY_KINDS
from support.gpu import callback_ids

WORK = """
    select process_id, kind, correlation_id, device, context, stream, start_ns, end_ns,
        grid_x, grid_y, grid_z, block_x, block_y, block_z, registers, static_shared_bytes,
        dynamic_shared_bytes, bytes, graph_node_id, coalesce(value, graph_id) as number, direction,
        source_memory, target_memory, source_device, target_device, name, mangled_name
    from (
        select *, 'kernel' as kind from kernels
        union all by name from memops union all by name from gpu_ranges
    )
    where kind <> 'annotation'"""
CALLS_AND_NVTX = "from ranges where kind = 'cuda_api' or kind = 'nvtx' and style = 'pushpop'"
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


def repeated(rows, times, period_ns):
    """Each turn has correlation ids of its own."""
    shifts = {"start_ns": period_ns, "end_ns": period_ns, "correlation_id": 1 << 24}
    return [
        row | {name: (row[name] or 0) + turn * shift for name, shift in shifts.items()}
        for turn in range(times)
        for row in rows
    ]


def scripts(folder, version, naming="name", spans=CALLS_AND_NVTX, times=1):
    """One for each process. An event's key orders those of one nanosecond."""
    ids = callback_ids(version)
    ids = {re.sub(r"_v\d{4,}$", "", name): it for name, it in ids.items()} | ids  # Kineto's names
    with ranktape.open(folder) as capture:
        work = capture.sql(WORK).to_pylist()
        spans = capture.sql(f"from ({spans}) order by start_ns, end_ns desc").to_pylist()
    origin = min(it["start_ns"] for it in work + spans) - 1000
    period_ns = max(it["end_ns"] for it in work + spans) - origin
    work, spans = repeated(work, times, period_ns), repeated(spans, times, period_ns)
    launched = {
        (it["process_id"], it["correlation_id"]): it[naming]
        for it in work
        if it["kind"] == "kernel"
    }
    events, threads = defaultdict(list), defaultdict(dict)
    for place, span in enumerate(spans):
        process = span["process_id"]
        thread = threads[process].setdefault(span["tid"], len(threads[process]))
        if span["kind"] != "cuda_api":
            verbs, fields = ("push", "pop"), [span["domain"] or "", span["name"]]
        else:
            verbs = ("enter", "leave")
            kernel = (
                launched.get((process, span["correlation_id"]), "?")
                if "Launch" in span["name"]
                else ""
            )
            fields = [*ids[span["detail"]], span["correlation_id"], span["result"] or 0, kernel]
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
