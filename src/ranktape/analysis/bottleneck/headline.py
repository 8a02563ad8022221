"""Says what bounds a job, how much, and where."""

import numpy as np

from ranktape.analysis.advice import communication, copies
from ranktape.analysis.advice.allocation import ALLOCATING
from ranktape.analysis.advice.context import AdviceContext, quoted_names
from ranktape.analysis.advice.first_use import SETTING_UP
from ranktape.analysis.advice.idle_places import idle_places
from ranktape.analysis.advice.synchronising import WAITING
from ranktape.analysis.bottleneck.parts import split_time
from ranktape.analysis.bottleneck.start_up import left_out
from ranktape.analysis.report import Bottleneck, BottleneckPart, Compute
from ranktape.analysis.summaries import phase_columns
from ranktape.model.collectives.calls import NAMES
from ranktape.model.compute.rules import CLASS_WORDS
from ranktape.util.kernel_names import display_name
from ranktape.util.wording import capitalised, duration

_RIVAL = 0.4  # of the largest part: the next one then bounds the job with it
_MIN_TOLD = 0.1  # of the time, for a further part to have a sentence
_MOSTLY = 0.5
_MIN_SLACK = 0.05  # of the time
_MIN_STAGING = 0.05  # of the copies' time
_MIN_CLASS = 0.15  # of the kernels' time, for a second class to be named

_BOUNDS = {
    "compute": "compute",
    "communication": "communication",
    "copies": "copies",
    "loader": "its data loader",
    "allocation": "memory allocation",
    "first_use": "start-up",
    "queue": "its host's input",
    "pauses": "pauses",
    "gaps": "the number of its kernels",
    "host": "the host",
}
_OF_THE_HOST = ("loader", "allocation", "first_use", "queue", "pauses")
_ON_HOSTS = {
    "communication": "the loop stands in collectives",
    "loader": "the loop waits for batches",
}


def find_bottleneck(
    context: AdviceContext, compute: Compute | None, recorded_ns: float
) -> Bottleneck | None:
    """None if the recording cannot tell."""
    if not context.judged_ns or not (parts := split_time(context)):
        return None
    shares = {kind: time_ns / context.judged_ns for kind, time_ns in parts.items()}
    first = next(iter(parts))
    # A host's own times may hide a GPU that was not traced, so only a long wait is believed.
    if not context.has_gpu and (first not in _ON_HOSTS or shares[first] < _MOSTLY):
        return None
    told = [first]
    if context.has_gpu:
        told += [kind for kind in list(parts)[1:] if shares[kind] >= _MIN_TOLD]
    main = told[:1] + [kind for kind in told[1:2] if shares[kind] > _RIVAL * shares[first]]
    if first == "compute" and "host" in told[1:2] and _host_sets_the_pace(context):
        main = told[:2]
    if first == "first_use":  # what the host does besides is then start-up too, as a rule
        main = [kind for kind in main if kind != "host"]
    words = _Words(context, compute, parts.get("host", 0))
    # What is too small for a sentence of its own is still a wait for the host.
    small_ns = sum(parts.get(kind, 0) for kind in _OF_THE_HOST if kind not in told)
    times_ns = parts | {"host": parts.get("host", 0) + small_ns}
    clauses = [words.clause(kind, times_ns[kind], is_first=kind == first) for kind in told]
    if first in _BOUNDS:
        opening = f"the job is bound by {' and by '.join(_BOUNDS[k] for k in main if k in _BOUNDS)}"
    else:
        opening = "the data cannot tell what bounds the job"
    scope, outside = left_out(context, recorded_ns) if context.has_gpu else ("", [])
    if context.is_starting_up and first == "host":
        scope, opening = "", "the recording is mostly start-up"
    opening = f"{scope}, {opening}" if scope else capitalised(opening)
    evidence = words.blocked_host() if first == "compute" and "blocked" not in told else []
    evidence += [f"{capitalised(clause)}." for clause in clauses[len(main) :]]
    evidence += outside
    return Bottleneck(
        kind=first,
        summary=f"{opening}: {'; '.join(clauses[: len(main)])}.",
        evidence=evidence,
        judged_ms=context.judged_ns / 1e6,
        steps=context.steps,
        parts=[
            BottleneckPart(kind=kind, ms=time_ns / 1e6, share=shares[kind])
            for kind, time_ns in parts.items()
        ],
    )


def _host_sets_the_pace(context: AdviceContext) -> bool:
    """A host that never waits for its GPU is a limit, however busy that GPU is."""
    return context.total(context.of_gpus("slack_ns")) < _MIN_SLACK * context.judged_ns


class _Words:
    def __init__(self, context: AdviceContext, compute: Compute | None, unowned_ns: float) -> None:
        """`unowned_ns` is the part of the kind `host` alone."""
        self._unowned_ns = unowned_ns
        self._context, self._compute = context, compute

    def clause(self, kind: str, time_ns: float, is_first: bool) -> str:
        context = self._context
        amount = f"{duration(time_ns / (context.steps or 1))} ({time_ns / context.judged_ns:.0%})"
        if is_first and context.steps:
            amount += " of a step"
        elif is_first:
            amount += f" of {duration(context.judged_ns)}"
        if not context.has_gpu:
            where = self._collective() if kind == "communication" else ""
            return f"{_ON_HOSTS[kind]} for {amount}{where}"
        idle = f"the GPU is idle for {amount}"
        match kind:
            case "compute":
                return self._computing(amount)
            case "communication":
                return self._communicating(amount, time_ns)
            case "copies":
                return self._copying(amount, time_ns)
            case "loader":
                return f"{idle} while the host waits for batches"
            case "allocation":
                return f"{idle} while the host is in {self._calls('allocation_ns', ALLOCATING)}"
            case "first_use":
                calls = self._calls("setup_ns", SETTING_UP)
                return (
                    f"{idle} in calls such as {calls}, as when CUDA starts or first loads a kernel"
                )
            case "queue":
                return (
                    f"{idle} while the host waits on a queue or a lock, as for a loader's workers"
                )
            case "pauses":
                return f"{idle} while the host saves, evaluates or collects garbage"
            case "blocked":
                calls = self._calls("unseen_ns", WAITING)
                blocks = f"the host blocks, chiefly in {calls}, for {amount}"
                return f"{blocks} while the GPU runs no recorded work"
            case "gaps":
                return f"{idle} between kernels that were already queued"
            case "host":
                doubt = ", which may be start-up too" if context.is_cold and not is_first else ""
                return f"the GPU waits for the host for {amount}{self._host(time_ns)}{doubt}"
        return f"{idle} before work that was already queued, or whose launch was not recorded"

    def blocked_host(self) -> list[str]:
        context, track = self._context, self._worst("compute_ns")
        if context.of_gpus("blocked_ns")[track].sum() < _MIN_TOLD * context.judged_ns:
            return []
        tid = context.tid(track)
        on_its_thread = f"{WAITING} and tid = {tid}" if tid else WAITING
        # The wait for a step's work may come after its range, so the GPU's bounds count.
        start_ns, end_ns = context.bounds_ns(track)
        calls = context.costliest_calls(
            track, f"{on_its_thread} and start_ns >= {start_ns}", (start_ns, end_ns)
        )
        return [
            f"Meanwhile the host blocks in `{name}` for {context.part(time_ns)}."
            for name, _, time_ns in calls[:1]
            if _MIN_TOLD * context.judged_ns <= time_ns <= context.judged_ns
        ]

    def _worst(self, column: str) -> int:
        return int(self._context.of_gpus(column).sum(axis=1).argmax())

    def _calls(self, column: str, condition: str) -> str:
        calls = self._context.costliest_calls(self._worst(column), condition)
        total_ns = sum(time_ns for _, _, time_ns in calls)
        names = [name for name, _, time_ns in calls if time_ns >= _MIN_CLASS * total_ns]
        return quoted_names(names) if names else "such calls"

    def _computing(self, amount: str) -> str:
        compute = self._compute
        if compute and compute["graph_ms"] > compute["kernel_ms"]:
            share = compute["graph_ms"] / (compute["graph_ms"] + compute["kernel_ms"])
            return f"kernels run for {amount}, {share:.0%} of that in CUDA graphs that hide them"
        classes = compute["classes"] if compute else []
        classes = [row for row in classes if row["name"] != "communication"]
        total_ms = sum(row["kernel_ms"] for row in classes)
        if not compute or not total_ms:
            return f"kernels run for {amount}"
        costs = [(CLASS_WORDS[row["name"]], row["kernel_ms"]) for row in classes if row["name"]]
        costs += [
            (quoted_names([display_name(row["name"])]), row["kernel_ms"])
            for row in compute["unclassed_kernels"]
            if row["name"]
        ]
        # The classes may be of a sample, and the graphs are of the whole recording.
        graph_ms = compute["graph_ms"] * total_ms / compute["kernel_ms"]
        costs.append(("CUDA graphs that were traced as wholes", graph_ms))
        total_ms += graph_ms
        costs.sort(key=lambda cost: -cost[1])
        if not costs or costs[0][1] < _MIN_CLASS * total_ms:
            return f"kernels run for {amount}"
        named = [
            f"{words} ({time_ms / total_ms:.0%}{'' if place else ' of that'})"
            for place, (words, time_ms) in enumerate(costs[:2])
            if time_ms > place * _MIN_CLASS * total_ms
        ]
        return f"kernels run for {amount}, led by {' and '.join(named)}"

    def _copying(self, amount: str, time_ns: float) -> str:
        context = self._context
        subject = copies.words_for(copies.read_copies(context, self._worst("bare_copy_ns")))
        if context.total(context.of_gpus("staging_ns")) > _MIN_STAGING * time_ns:
            return f"{subject} keep kernels from running for {amount}, their staging included"
        return f"{subject} run alone for {amount}"

    def _communicating(self, amount: str, time_ns: float) -> str:
        context = self._context
        if context.total(context.of_gpus("host_communication_ns")) > _MOSTLY * time_ns:
            calls = self._calls("host_communication_ns", communication.ON_THE_HOST)
            return f"the GPU is idle for {amount} while the host is in {calls}"
        exposed = f"communication has no compute beside it for {amount}{self._collective()}"
        phases = phase_columns(context.matrix.times) if context.matrix else None
        if phases and phases["wait"].sum() > _MOSTLY * phases["collective"].sum():
            return f"{exposed}, mostly in waits for other ranks"
        return exposed

    def _collective(self) -> str:
        """The kind in which the ranks stand still the longest, waits included."""
        matrix, matches = self._context.matrix, self._context.breakdown.matches
        calls = matches.calls
        times_ns = np.zeros(len(calls)) if matrix else calls.end_ns - calls.start_ns
        if matrix:
            for index, track in enumerate(matrix.tracks):
                rows, blocked = matrix.calls_of(index, matches), track.blocked
                times_ns[rows] = (blocked.ends - blocked.starts)[rows - track.calls.start]
        by_name = np.bincount(calls.name, times_ns, len(NAMES))
        name = NAMES[by_name.argmax()]
        # NCCL runs all-to-alls, and in some versions every collective, as sends and receives.
        if name == "other" or (name == "send_recv" and calls.on_gpu.any()):
            return ""
        return f", chiefly {name}" if by_name.max() > _MOSTLY * by_name.sum() else ""

    def _host(self, time_ns: float) -> str:
        context = self._context
        columns = {
            "around synchronisations": ("in_sync_ns",),
            "between launches": ("launch_ns", "short_after_sync_ns"),
            "in long gaps": ("long_ns", "long_after_sync_ns"),
        }
        times_ns = {
            words: sum(context.total(context.of_gpus(name)) for name in names)
            for words, names in columns.items()
        }
        if not context.of_gpus("launch_ns").any():  # the host waits after nearly every launch
            times_ns["around synchronisations"] = context.total(context.of_gpus("sync_ns"))
        largest = max(times_ns, key=times_ns.__getitem__)
        how = f", mostly {largest}" if times_ns[largest] > _MOSTLY * time_ns else ""
        places = idle_places(context, self._worst("idle_host_ns"))
        return how + places.scaled(self._unowned_ns / max(time_ns, 1)).clause
