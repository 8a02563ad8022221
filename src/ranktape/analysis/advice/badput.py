"""The ledger's costly entries that no other advice covers, and a step's unmarked time."""

from collections.abc import Iterator, Sequence

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.ledger import Ledger
from ranktape.analysis.goodput.unmarked import UnmarkedTime
from ranktape.analysis.goodput.wording import cost_of, how_often
from ranktape.util.frames import same_function
from ranktape.util.wording import duration

_ONLY_ONCE = "See whether that happens again in a longer run."
_BETWEEN_REQUESTS = (
    "Unless that waits for requests to arrive, prepare the next one in another thread while this "
    "one runs."
)

# By the ledger's kind: the advice's kind, and the change for all ranks and for a few.
CHANGES = {
    "checkpoint": (
        "checkpoints",
        "Save less often, or to faster storage. A save in the background, as PyTorch's "
        "torch.distributed.checkpoint.async_save and Orbax make it, is hidden if it ends before "
        "the next begins.",
        "Let each rank write its share in the background, as PyTorch's "
        "torch.distributed.checkpoint.async_save and Orbax do, or save less often.",
    ),
    "evaluation": (
        "evaluation",
        "Evaluate less often or on fewer samples, or in a job of its own, from the checkpoints.",
        "Do it less often, share it between all ranks, or run it in a job of its own.",
    ),
    "other": ("pauses", "Do that less often, or in another thread.", ""),
    "straggler": ("pauses", "Do that less often, or in another thread.", ""),
    "restart": (
        "restarts",
        "Mend what ended the earlier attempt, which `--attempt` shows. Saving more often loses "
        "less work.",
        "",
    ),
    "startup": (
        "startup",
        "Do that work ahead of the job, and keep its result.",
        "Do that work ahead of the job, or share it between the ranks.",
    ),
    "shutdown": ("shutdown", "Do that work after the job has given its GPUs back.", ""),
}


def advise(
    ledger: Ledger, findings: Sequence[Finding], unmarked: UnmarkedTime | None
) -> Iterator[Advice]:
    """Shares are of the run, since these are not paid in each step."""
    found = {finding.details.get("activity") for finding in findings}
    found |= {finding.kind for finding in findings if finding.is_fault}
    for entry in ledger.avoidable():
        if entry.kind in CHANGES and entry.kind not in found:
            kind, for_all, for_few = CHANGES[entry.kind]
            if entry.doing == "between requests":
                for_all = _BETWEEN_REQUESTS
            elif entry.kind == "straggler" and entry.count == 1:
                for_all = _ONLY_ONCE
            evidence = ["It happens once."] if entry.count == 1 else []
            if entry.count > 1:
                each = duration(entry.time_ns / entry.count)
                evidence.append(
                    f"It happens {how_often(entry.count)}, and takes {each} on average."
                )
            yield Advice(
                kind,
                cost_of(entry, ledger.run_ns),
                (entry.ranks and for_few) or for_all,
                evidence,
                entry.time_ns / 1e6,
                entry.time_ns / ledger.run_ns,
                ranks=entry.ranks,
                details={"count": entry.count},
                where=entry.where,
            )
    if not unmarked or any(same_function(unmarked.where, finding.where) for finding in findings):
        return
    if unmarked.is_avoidable(ledger.run_ns):
        ahead = "give it to a DataLoader's workers"
        if unmarked.is_before_call:
            ahead = "prepare them ahead in other threads or processes"
        yield Advice(
            "unmarked_time",
            unmarked.summary,
            f"If that prepares batches, {ahead}. If it logs or measures, do it less often, or in "
            "another thread.",
            [],
            unmarked.total_ns / 1e6,
            unmarked.share,
            unmarked.step_ns / 1e6,
            where=unmarked.where,
        )
