"""Whether CUPTI lasts through millions of graph kernels.

CUPTI 13.0 is reported to keep GPU memory for each, and to give no times once its pool of buffers
is used up, after about 112,500 kernels for each buffer. --quick makes that pool small.
"""

from collections.abc import Sequence

from ranktape.check.result import Outcome, judged
from ranktape.check.runner import Runner

_NODES, _PARTS, _BURST_REPLAYS = 50, 10, 100
_FULL_KERNELS = 30_000_000
_MIB = 1 << 20
_CPU_GROWTH = 2
_CPU_TICKS_S = 0.05  # some sandboxes count CPU time in steps of 10 ms


def _long_run(
    runner: Runner, flags: Sequence[str], kernels: int, pool_limit: int, most_growth_mib: int
) -> Outcome:
    bursts = kernels // (_NODES * _PARTS * _BURST_REPLAYS)
    trial = runner.driver(
        runner.check, "long_run", _NODES, _PARTS, bursts, _BURST_REPLAYS, pool_limit, flags=flags
    )
    timed = trial.value("select count(end_ns) from kernels where graph_node_id is not null")
    free_bytes, cpu_s = trial.answer["free_bytes"], trial.answer["cpu_s"]
    growth_mib = (free_bytes[0] - free_bytes[-1]) / _MIB
    first_s, last_s = min(cpu_s[:3]), min(cpu_s[-3:])
    conditions = {
        "valid times": timed == kernels,
        "GPU memory": growth_mib <= most_growth_mib,
        "CPU cost": last_s <= _CPU_GROWTH * first_s + _CPU_TICKS_S,
    }
    first_us, last_us = (1e6 * it * _PARTS / kernels for it in (first_s, last_s))
    summary = (
        f"Of {kernels:,} graph kernels, {timed:,} have valid times. GPU memory grew by "
        f"{growth_mib:.0f} MiB. A kernel took {first_us:.2f} µs of CPU at first, and "
        f"{last_us:.2f} at the end"
    )
    outcome = judged(
        summary,
        conditions,
        kernels=timed,
        memory_growth_mib=growth_mib,
        pool_limit=pool_limit or None,
        free_bytes=free_bytes,
        cpu_s=cpu_s,
    )
    if outcome.passed and (refusal := trial.answer.get("pool_limit_result")):
        summary += f". That is too few to tell, as CUPTI refused a smaller pool (error {refusal})"
        return Outcome(None, summary, outcome.figures)
    return outcome


def by_node(runner: Runner) -> Outcome:
    """This shows whether this CUPTI has the fault."""
    flags = ["--cuda-graph-trace=node"]
    if runner.quick:
        return _long_run(runner, flags, 1_200_000, pool_limit=8, most_growth_mib=16)
    return _long_run(runner, flags, _FULL_KERNELS, pool_limit=0, most_growth_mib=64)


def by_default(runner: Runner) -> Outcome:
    """This shows that the defaults, which make the pool smaller, do no harm of their own."""
    if runner.quick:
        return _long_run(runner, [], 2_000_000, pool_limit=14, most_growth_mib=64)
    return _long_run(runner, [], _FULL_KERNELS, pool_limit=0, most_growth_mib=64)
