"""Explains a job that hangs or has died. docs/hangs.md gives the rules."""

from ranktape.analysis.failures.deaths import Deaths, find_dead_worker
from ranktape.analysis.failures.describe import who, with_evidence
from ranktape.analysis.failures.dumped_hangs import explain_dumps
from ranktape.analysis.failures.dumped_state import DumpedState
from ranktape.analysis.failures.final_state import SIGABRT, SIGTERM, FinalState
from ranktape.analysis.failures.hangs import explain_stall, stalled_waits
from ranktape.analysis.failures.lone_calls import find_lone_call
from ranktape.analysis.failures.mismatches import find_mismatch
from ranktape.analysis.failures.outside_windows import find_standstill_outside
from ranktape.analysis.failures.skipped_batches import with_skipped_batch
from ranktape.analysis.failures.standstills import (
    find_failed_rendezvous,
    find_held_gil,
    find_standstill,
    find_stuck_kernel,
)
from ranktape.analysis.failures.thresholds import SECOND, SHUTDOWN_NS
from ranktape.analysis.failures.waits import Chains, Wait, find_waits
from ranktape.analysis.failures.workers import find_stuck_workers
from ranktape.analysis.findings import Finding
from ranktape.store.capabilities import Capability
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.wording import agreeing, capitalised, duration


def find_failures(run: Run, attempt: int) -> list[Finding]:
    """The one explanation of why the job stopped, if it did, and then any idle server."""
    if run.sql(load_query("analysis.failures", "unfinished", attempt=attempt)).fetchone() == (0,):
        return []
    if any(Capability.LAST_CALLS in row["capabilities"] for row in run.origin.processes):
        return [explain_dumps(DumpedState(run, attempt))]
    final = FinalState(run, attempt)
    waits = find_waits(final)
    idle = [wait for wait in waits if _is_idle_server(final, wait)]
    finding = _explain(final, [wait for wait in waits if not _is_idle_server(final, wait)])
    finding = finding and with_skipped_batch(final, finding)
    if finding is None or finding.kind in ("killed", "failed"):
        finding = find_standstill_outside(final, finding) or finding
    return list(filter(None, (finding, _idle_note(final, stalled_waits(final, idle)))))


def _explain(final: FinalState, waits: list[Wait]) -> Finding | None:
    stalled, deaths = stalled_waits(final, waits), Deaths(final, waits)
    was_alone = deaths.was_alone
    has_failed = any(
        rank.state == "failed" or rank.signal == SIGABRT for rank in final.ranks.values()
    )
    if has_failed and (dead_worker := find_dead_worker(final, waits)):
        return dead_worker
    if (stalled or was_alone or has_failed) and (mismatch := find_mismatch(final, waits)):
        return mismatch
    if lone_call := find_lone_call(final, waits, stalled):
        return lone_call
    if stalled:
        chains = Chains(final, waits, stalled)
        if not (was_alone and _stall_follows_death(final, deaths, chains)):
            stall = explain_stall(final, chains)
            if stall and not _is_only_shutdown(final, stall):
                return stall
    if rendezvous := find_failed_rendezvous(final):
        late = set(rendezvous.ranks)
        if not was_alone or late.isdisjoint(rank.rank for rank in deaths.first):
            return rendezvous
    if was_alone:
        return deaths.cancellation() or deaths.fault()
    stuck = find_stuck_workers(final) or find_stuck_kernel(final)
    return stuck or find_standstill(final) or deaths.note() or find_held_gil(final)


def _stall_follows_death(final: FinalState, deaths: Deaths, chains: Chains) -> bool:
    """False where the first to die had been hanging, or had timed out waiting for another."""
    if deaths.first[0].signal == SIGTERM and any(wait.timed_out for wait in chains.waits):
        return False  # the launcher's answer to a peer's timeout
    return all(
        rank.silent_ns <= (final.stall_ns if rank.was_killed else max(final.stall_ns, SHUTDOWN_NS))
        and not any(
            rank.rank in wait.waiters and wait.waiters[rank.rank].waited_ns > final.min_stall_ns
            for wait in chains.waits
        )
        for rank in deaths.first
    )


def _is_only_shutdown(final: FinalState, stall: Finding) -> bool:
    """After Ctrl-C, a rank that is blocked in C waits for its peers' Pythons to shut down."""
    ranks = [final.ranks.get(number) for number in stall.details.get("about_ranks", ())]
    return (
        stall.details["seconds"] * SECOND < SHUTDOWN_NS
        and bool(ranks)
        and all(
            rank and rank.has_ended and not rank.was_killed and rank.silent_ns <= final.stall_ns
            for rank in ranks
        )
    )


def _is_idle_server(final: FinalState, wait: Wait) -> bool:
    """Whether the waiter only listens, to ranks that have been making steps without it."""
    if wait.name != "recv" or not wait.awaited:
        return False
    peers = [final.ranks[number] for number in wait.awaited if number in final.ranks]
    [(number, waiter), *_] = wait.waiters.items()
    if wait.reason == "any_source" and all(rank.state == "finished" for rank in peers):
        return bool(peers)
    if not final.ranks[number].stepped_ns and all(rank.state == "finished" for rank in peers):
        return any(rank.stepped_ns for rank in peers)
    return any(
        rank.stepped_ns > waiter.start_ns + final.min_stall_ns and rank.silent_ns <= final.stall_ns
        for rank in peers
    )


def _idle_note(final: FinalState, waits: list[Wait]) -> Finding | None:
    if not waits:
        return None
    ranks = [final.ranks[number] for number in sorted({n for wait in waits for n in wait.waiters})]
    summary = (
        f"{capitalised(who(ranks))} {agreeing(ranks, 'has', 'have')} listened for "
        f"{duration(waits[0].waited_ns)} while the others made steps, as a parameter server does."
    )
    finding = Finding("idle", [], summary, details={"reason": "idle_server"})
    return with_evidence(final, finding, ranks, waits[0])
