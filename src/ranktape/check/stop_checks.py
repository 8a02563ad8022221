"""What is kept of a job that is killed, hangs, waits long or exits with the GPU busy."""

import signal

from ranktape.check.measures import LAUNCHES, TIMED
from ranktape.check.result import Outcome, is_near, judged
from ranktape.check.runner import Runner, free_ports
from ranktape.check.trials import TORCH_JOB, Job

_KILLED = -signal.SIGKILL
_BUFFER_KERNELS = 330
_LATEST_FLUSH_MS = 500  # five periods, for a busy machine
_SHORT_STALL = "--cuda-stall-timeout=0.5"
_END_ERROR_MS = 100


def kill(runner: Runner) -> Outcome:
    rounds, each = 200, 50
    trial = runner.driver("kill", "killed", rounds, each, status=_KILLED)
    launches, timed = trial.value(LAUNCHES), trial.value(TIMED)
    lost_ms = trial.value(
        """select coalesce(max(start_ns) - min(start_ns), 0) / 1e6 from ranges
           anti join kernels using (process_id, correlation_id) where kernel is not null"""
    )
    lost = launches - timed
    is_bounded = lost <= _BUFFER_KERNELS + each or lost_ms <= _LATEST_FLUSH_MS
    summary = (
        f"{launches:,} of {rounds * each:,} launches kept; the last {lost:,} kernels, or "
        f"{lost_ms:.0f} ms, have no times"
    )
    conditions = {"launches": launches == rounds * each, "the bound on lost times": is_bounded}
    return judged(summary, conditions, lost_kernels=lost, lost_ms=lost_ms)


def _hang(runner: Runner, blocked_in: str, may_block_flush: bool = False) -> Outcome:
    count = 50
    trial = runner.driver(
        runner.check, "hang", count, 2, blocked_in, flags=[_SHORT_STALL], status=_KILLED
    )
    ended, begun, kept = trial.row("select count(end_ns), count(start_ns), count(*) from kernels")
    waiting = trial.value(
        "select list(name) from ranges where end_ns is null and name <> 'cuEventQuery'"
    )
    polls = trial.answer.get("polls", 0)
    conditions = {"the polling thread": polls > 1, "the open call": waiting == [blocked_in]}
    if may_block_flush and not kept:
        launches = trial.value(LAUNCHES)
        conditions["the launches"] = launches == count + 1
        conditions["the diagnostic"] = "kernels_not_observed" in trial.codes()
        summary = f"CUPTI gave no kernel during the copy; {launches} of {count + 1} launches kept"
        return judged(summary, conditions, kernels=kept, launches=launches)
    conditions |= {
        "the finished kernels": ended == count,
        "the stuck kernel": kept == ended + 1,
        "its start": begun == ended + 1,
        "the diagnostic": "gpu_work_unfinished" in trial.codes(),
    }
    summary = (
        f"{ended} of {count} finished kernels and {kept - ended} stuck kept, while a thread "
        f"polled an event {polls} times; open: {', '.join(waiting or ['nothing'])}"
    )
    return judged(summary, conditions, kernels=kept, with_start=begun, with_end=ended)


def hang(runner: Runner) -> Outcome:
    return _hang(runner, "cuCtxSynchronize")


def hang_in_copy(runner: Runner) -> Outcome:
    """A synchronous copy holds a lock of the driver's, which a flush may wait for."""
    return _hang(runner, "cuMemcpyDtoH_v2", may_block_flush=True)


def long_wait(runner: Runner) -> Outcome:
    steps, long_ms = 21, 2000
    trial = runner.driver("long-wait", "long_wait", steps, long_ms * 10**6, flags=[_SHORT_STALL])
    timed, longest_ms = trial.row("select count(end_ns), max(end_ns - start_ns) / 1e6 from kernels")
    report = trial.report
    kinds = {report["verdict"]["state"], *(it["kind"] for it in report["findings"])}
    conditions = {
        "kernels": timed == steps,
        "the long kernel's end": is_near(longest_ms, long_ms, _END_ERROR_MS),
        "the verdict, which names a hang": "hang" not in kinds,
        "the diagnostics": "gpu_work_unfinished" not in trial.codes(),
    }
    summary = (
        f"{timed} of {steps} kernels have ends; the longest outlasted the stall timeout, and is "
        f"timed at {longest_ms or 0:,.1f} ms for a true {long_ms:,}"
    )
    return judged(summary, conditions, longest_ms=longest_ms, diagnostics=trial.codes())


def exits(runner: Runner) -> Outcome:
    count, status, kept = 200, 7, {}
    for way in ("busy", "reset", "thread"):
        trial = runner.driver(f"exit-{way}", "ending", way, count, status, status=status)
        kept[way] = trial.value("select count(*) from kernels")
    summary = (
        f"The exit code held; kernels kept of {count}: {kept['busy']} with the GPU busy, "
        f"{kept['reset']} after a reset, {kept['thread']} from another thread"
    )
    return Outcome(set(kept.values()) == {count}, summary)


def nccl_hang(runner: Runner) -> Outcome:
    count = 5
    command = [*runner.torchrun(2, free_ports()[0]), TORCH_JOB, "nccl_hang", count, 3]
    trial = runner.one("nccl-hang", Job(command, ["--cuda-stall-timeout=1"], status=None))
    found = trial.run.sql(
        """select rank, count(end_ns), count(*) from collectives
           where timing = 'kernel' and name = 'all_reduce' group by rank order by rank"""
    ).fetchall()
    told = [f"rank {rank} entered {entered} and ended {ended}" for rank, ended, entered in found]
    summary = f"Of {count + 1} all-reduces, {'; '.join(told) or 'none has a kernel'}"
    return Outcome(found == [(0, count, count + 1), (1, count, count)], summary)
