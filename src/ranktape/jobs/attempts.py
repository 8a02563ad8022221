"""Within one job: which attempt each process belongs to, and which one stands for each rank."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise

from ranktape.jobs.grouping import Job, Launch
from ranktape.jobs.pods import attempts_by_time, number_pods
from ranktape.jobs.ranks import ancestors, root_of
from ranktape.runformat.tape_format import Work
from ranktape.store.process import TRAINING_SOURCES, Process

# The least telling comes first.
_STEP_SOURCES = (None, "forward", "data", "request", "backward", *TRAINING_SOURCES)

# The launcher's restarts, world size, occurrence, and Ray Train's group of workers.
_AttemptKey = tuple[int, int | None, int, str | None]


def assign_attempts(job: Job) -> None:
    processes = job.processes
    _unrank_empty_launchers(processes)
    number_pods(processes)
    _number_servers(processes)
    if all(process.rank is None for process in processes):
        _choose_mains_without_ranks(job)
        return
    keys = _attempt_keys(job)
    is_in_pods = any(process.pod for process in keys)
    attempts = attempts_by_time(keys) if is_in_pods else _attempts_by_count(keys)
    members: dict[tuple[int, int], list[Process]] = defaultdict(list)
    for process in processes:
        if process.rank is not None:
            process.attempt = attempts[root_of(process)]
            members[process.attempt, process.rank].append(process)
    for candidates in members.values():
        max(candidates, key=_claim_to_be_main).role = "main"
    _find_missed_calls([process for process in processes if process.role == "main"])


def _find_missed_calls(mains: list[Process]) -> None:
    """An idle Ray worker's end is a death if its peers then began a call that did not end well."""
    failed_ms: dict[int, int] = defaultdict(int)
    for process in mains:
        if process.recorded.work in (Work.WORKING, Work.RAISED):
            failed_ms[process.attempt] = max(failed_ms[process.attempt], process.recorded.work_ms)
    for process in mains:
        facts = process.recorded
        # One that was seen during that call was not asked to take part.
        is_gone = max(facts.last_seen_ns // 10**6, facts.work_ms) < failed_ms[process.attempt]
        process.missed_a_call = facts.work == Work.RETURNED and is_gone


def _attempts_by_count(keys: dict[Process, _AttemptKey]) -> dict[Process, int]:
    began: dict[_AttemptKey, int] = {}
    for process, key in keys.items():
        began[key] = min(began.get(key, process.recorded.start_ns), process.recorded.start_ns)
    # Start times come from several clocks, so they decide only what the counts cannot.
    first_of_world = {
        key[:2]: began[key] for key in sorted(began, reverse=True, key=began.__getitem__)
    }
    order = sorted(began, key=lambda key: (key[0], first_of_world[key[:2]], key[2], began[key]))
    return {process: order.index(key) for process, key in keys.items()}


def _unrank_empty_launchers(processes: list[Process]) -> None:
    """A wrapper that recorded nothing may have been around a launcher, and then is no rank."""
    worlds = {p.identity.world_size for p in processes if p.has_tape and p.rank is not None}
    for process in processes:
        if not process.has_tape and worlds and process.identity.world_size not in worlds:
            process.identity, process.role = replace(process.identity, rank=None), "launcher"


def _number_servers(processes: list[Process]) -> None:
    """In a sparse TF_CONFIG only the workers know their ranks. The other tasks follow them."""
    ranked = [process for process in processes if process.rank is not None]
    if not ranked or any(p.identity.source != "tf_config" or p.identity.world_size for p in ranked):
        return
    others = [p for p in processes if p.rank is None and p.task and p.role != "launcher"]
    others = [p for p in others if not str(p.task).startswith("evaluator")]
    tasks = sorted({str(process.task) for process in others}, key=lambda task: (len(task), task))
    first = max(process.rank or 0 for process in ranked) + 1
    for process in others:
        rank = first + tasks.index(str(process.task))
        process.identity = replace(process.identity, rank=rank, source="tf_config")


def _is_restart(earlier: Process, later: Process) -> bool:
    """The same command after its container has restarted, which changes the container's PID 1."""
    before, after = earlier.recorded, later.recorded
    inits = {birth for birth in before.lineage + after.lineage if birth.startswith("1:")}
    return (
        len(inits) > 1
        and (before.host, before.command) == (after.host, after.command)
        and earlier.state != "running"
        and before.last_seen_ns < after.start_ns
    )


def _attempt_keys(job: Job) -> dict[Process, _AttemptKey]:
    """A rank begins again in a new launch or container, or when a second process trains as it."""
    keys: dict[Process, _AttemptKey] = {}
    occurrences: Counter[tuple[int, int | None, int]] = Counter()
    latest: dict[tuple[int, int | None, int], tuple[Launch, bool]] = {}
    by_command: dict[tuple[object, ...], Process] = {}
    for launch in job.launches:
        training_roots = {root_of(process) for process in launch.processes if process.trains}
        for process in launch.processes:
            if not process.is_root or process.rank is None:
                continue
            place = (process.identity.restarts, process.identity.world_size, process.rank)
            earlier_launch, has_trained = latest.get(place, (launch, False))
            trains = process in training_roots
            command = process.recorded.command
            before = by_command.get((place, occurrences[place], command))
            is_restart = before is not None and _is_restart(before, process)
            if earlier_launch is not launch or is_restart or (trains and has_trained):
                occurrences[place] += 1
                has_trained = False
            latest[place] = launch, has_trained or trains
            by_command[place, occurrences[place], command] = process
            group = process.recorded.worker_group
            keys[process] = (*place[:2], 0 if group else occurrences[place], group)
    return keys


def _claim_to_be_main(process: Process) -> tuple[bool, int, bool, bool, int]:
    facts = process.recorded
    source = facts.step_source if facts.step_source in _STEP_SOURCES else None
    stands_alone = _first_image(process).is_root
    # A loader's worker that applies nn.Module transforms has "steps" too.
    telling = _STEP_SOURCES.index(source) if stands_alone or source in TRAINING_SOURCES else 0
    return process.joined, telling, stands_alone, not process.replaced_by_exec, facts.last_seen_ns


def _first_image(process: Process) -> Process:
    while process.parent and process.parent.replaced_by_exec and not process.is_root:
        if process.parent.recorded.pid != process.recorded.pid:
            break
        process = process.parent
    return process


def _choose_mains_without_ranks(job: Job) -> None:
    mains: list[Process] = []
    for launch in job.launches:
        trainers = [process for process in launch.processes if process.trains]
        own = [process for process in launch.processes if not process.is_bystander]
        tops = [p for p in own if _first_image(p).is_root and not p.replaced_by_exec]
        mains += trainers or [p for p in tops if p.recorded.step_source] or tops
    for process in mains:
        process.role = "main"
    # As in PyTorch, a process that trains alone is rank 0.
    if _are_retries(mains) or (len(mains) == 1 and _is_alone(mains[0])):
        roots = set(map(root_of, mains))
        for process in job.processes:
            owner = next((main for main in mains if main in (process, *ancestors(process))), None)
            if root_of(process) in roots:
                process.identity = replace(process.identity, rank=0, world_size=1, source="alone")
                process.attempt = mains.index(owner) if owner else 0


def _is_alone(process: Process) -> bool:
    return bool(process.recorded.pytorch_version or process.trains)


def _are_retries(mains: list[Process]) -> bool:
    """One command that is run again each time it fails, as by `until python train.py`."""
    return len(mains) > 1 and all(
        _is_restart(earlier, later)
        or (
            later.trains
            and earlier.state in ("failed", "killed")
            and earlier.recorded.command == later.recorded.command
            and earlier.recorded.last_seen_ns < later.recorded.start_ns
        )
        for earlier, later in pairwise(mains)
    )
