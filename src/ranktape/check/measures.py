"""What several checks read from a run, or from torch.profiler's trace."""

import json
from dataclasses import dataclass
from pathlib import Path

from ranktape.check.trials import Trial

LAUNCHES = "select count(*) from ranges where kernel is not null"
TIMED = "select count(end_ns) from kernels"

_NEVER_NS = 2**63 - 1


@dataclass(frozen=True)
class Kernels:
    count: int
    timed: int
    joined: int  # to exactly one launch, which has the kernel's name unless it is a graph's
    ms: float


def kernels_in(
    trial: Trial, start_ns: int = 0, end_ns: int = _NEVER_NS, rank: int | None = None
) -> Kernels:
    """The kernels that began in an interval. One with no times counts at its launch."""
    return Kernels(
        *trial.row(
            """with launches as (
                   select process_id, correlation_id, count(*) as calls,
                       min(kernel) as launched, min(start_ns) as launch_ns
                   from ranges where kind = 'cuda_api' and category_name is not null
                   group by all
               )
               select count(*), count(end_ns),
                   count(*) filter (
                       calls = 1 and (graph_node_id is not null or launched in (name, mangled_name))
                   ),
                   coalesce(sum(end_ns - start_ns), 0) / 1e6
               from kernels left join launches using (process_id, correlation_id)
               where coalesce(start_ns, launch_ns, 0) between $1 and $2
                   and ($3::integer is null or rank = $3)""",
            start_ns,
            end_ns,
            rank,
        )
    )


def clock_errors_ns(trial: Trial) -> dict[str, int]:
    """How far a kernel began before its launch, and ended after the wait that followed."""
    behind, ahead = trial.row(
        """select greatest(max(call.start_ns - kernel.start_ns), 0),
               greatest(max(kernel.end_ns - wait.end_ns), 0)
           from kernels as kernel
           join ranges as call using (process_id, correlation_id)
           asof left join (from ranges where name = 'cuCtxSynchronize') as wait
               on wait.start_ns >= call.start_ns"""
    )
    return {"behind": behind, "ahead": ahead}


def profiler_events_ms(trace: Path, category: str = "kernel") -> list[float]:
    """Their lengths. The file is read here, so that no fault of ranktape's importer can agree."""
    events = json.loads(trace.read_text(errors="replace"), strict=False)["traceEvents"]
    return [event["dur"] / 1e3 for event in events if event.get("cat") == category]


def counts_agree(ours: int, theirs: int) -> bool:
    """torch.profiler is known to lose a few kernels at the start of a session."""
    return theirs > 0 and abs(ours - theirs) <= 0.01 * theirs
