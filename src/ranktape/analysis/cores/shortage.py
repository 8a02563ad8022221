"""Says what takes a waiting rank's cores, and which setting to change, from the surveys."""

from collections import defaultdict
from dataclasses import dataclass

from ranktape.analysis.cores import thresholds
from ranktape.analysis.stored import stored_rows
from ranktape.runformat.core_survey import FIGURES, PREFIX
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.wording import capitalised, counted, named_ranks

_KEYS = {figure.metric: key for key, figure in FIGURES.items()}
_OF_A_CGROUP = {"quota", "throttled"}  # the only figures that a whole survey may lack


@dataclass
class Survey:
    """One rank's figures, which docs/queries.md explains under Metrics."""

    rank: int
    host: str
    online: float
    allowed: float
    first: float
    busy: float
    used: float
    awaited: float
    threads: float
    children: float
    used_by_children: float
    quota: float = 0
    throttled: float = 0

    @property
    def cores(self) -> tuple[str, int, int]:
        """Ranks that have this in common are taken to have the same cores."""
        return self.host, round(self.first), round(self.allowed)


@dataclass(frozen=True)
class Shortage:
    way: str | None  # `quota`, `threads`, `workers`, `pinned`, `ranks` or `neighbour`
    fact: str
    advice: str
    sharers: tuple[int, ...] = ()  # the ranks on those cores


UNKNOWN = Shortage(
    None,
    "",
    "Check its CPU limit and affinity, OMP_NUM_THREADS, its loader's num_workers, and what else "
    "runs on its node.",
)


def read_surveys(run: Run, start_ns: int, end_ns: int) -> dict[int, Survey]:
    """By rank. Only a rank that waited for a core has one."""
    query = load_query(
        "analysis.cores", "surveys", prefix=PREFIX, start_ns=int(start_ns), end_ns=int(end_ns)
    )
    figures: dict[tuple[int, str, int, int], dict[str, float]] = defaultdict(dict)
    for rank, host, pid, ppid, name, mean in stored_rows(run, query):
        if name in _KEYS:
            figures[rank or 0, host, pid, ppid][_KEYS[name]] = mean
    whole = {
        key: own for key, own in figures.items() if FIGURES.keys() - own.keys() <= _OF_A_CGROUP
    }
    by_pid = {(host, pid): Survey(rank, host, **own) for (rank, host, pid, _), own in whole.items()}
    # Where rank 0 starts the others, as Lightning's does, they are none of its workers.
    for (_, host, _, ppid), own in whole.items():
        if parent := by_pid.get((host, ppid)):
            parent.children = max(parent.children - 1 - own["children"], 0)
            used = own["used"] + own["used_by_children"]
            parent.used_by_children = max(parent.used_by_children - used, 0)
    return {survey.rank: survey for survey in by_pid.values()}


def find_shortage(surveys: dict[int, Survey], rank: int) -> Shortage:
    if not (own := surveys.get(rank)):
        return UNKNOWN
    if own.throttled >= thresholds.MIN_THROTTLED:
        return Shortage(
            "quota",
            f"A cgroup's quota of {own.quota:.2g} cores ran out in {own.throttled:.0f}% of its "
            "periods.",
            "Raise or drop that limit: a pod's resources.limits.cpu, Docker's --cpus, or cpu.max.",
        )
    sharers = [survey for survey in surveys.values() if survey.cores == own.cores]
    cores = max(round(own.allowed), 1)
    by_ranks = sum(survey.used for survey in sharers)
    by_workers = sum(survey.used_by_children for survey in sharers)
    by_pools = sum(survey.used * (1 - 1 / max(survey.threads, 1)) for survey in sharers)
    has_large_pools = (
        own.awaited >= thresholds.MIN_AWAITED
        and round(own.threads) > 1
        and sum(round(survey.threads) for survey in sharers) > cores
    )
    taken = {
        _too_many_threads: by_pools if has_large_pools else 0,
        _too_many_ranks: by_ranks - own.used if len(sharers) > cores else 0,
        _too_many_workers: by_workers,
        _neighbour: own.busy - by_ranks - by_workers,
    }
    word = max(taken, key=taken.__getitem__)
    if taken[word] < thresholds.MIN_TAKEN:
        return UNKNOWN
    way, fact, advice = word(own, sharers, taken[word])
    if way == "neighbour" and has_large_pools:  # it would lack cores without them too
        _, own_fact, own_advice = _too_many_threads(own, sharers, by_pools)
        fact, advice = f"{fact} Besides, {own_fact}", f"{advice} {own_advice}"
    return Shortage(way, capitalised(fact), advice, tuple(_ranks(sharers)))


def has_too_many_threads(surveys: dict[int, Survey], rank: int, peers: list[int]) -> bool:
    """Whether its pool sets a rank apart. A peer that has no survey does not wait."""
    if find_shortage(surveys, rank).way != "threads":
        return False
    theirs = min((surveys[peer].threads if peer in surveys else 0 for peer in peers), default=0)
    return surveys[rank].threads >= thresholds.MORE_THREADS * theirs


def _ranks(sharers: list[Survey]) -> list[int]:
    return sorted(survey.rank for survey in sharers)


def _cores(own: Survey) -> str:
    return f"core {own.first:.0f}" if round(own.allowed) == 1 else f"{own.allowed:.0f} cores"


def _run(sharers: list[Survey]) -> str:
    return f"{named_ranks(_ranks(sharers))} run{'s' if len(sharers) == 1 else ''}"


def _too_many_threads(own: Survey, sharers: list[Survey], _: float) -> tuple[str, str, str]:
    threads = sum(round(survey.threads) for survey in sharers)
    each = max(round(own.allowed) // len(sharers), 1)
    return (
        "threads",
        f"{_run(sharers)} {threads:,} busy threads on {_cores(own)}.",
        f"Set OMP_NUM_THREADS={each}, or call torch.set_num_threads({each}), and size any other "
        "pool of threads likewise.",
    )


def _too_many_ranks(own: Survey, sharers: list[Survey], _: float) -> tuple[str, str, str]:
    ranks = named_ranks(_ranks(sharers))
    if own.allowed < own.online:
        return (
            "pinned",
            f"{ranks} are confined to {_cores(own)} of the node's {own.online:.0f}.",
            "Give each rank cores of its own: see taskset or numactl in the launch script, "
            "srun's --cpus-per-task and --cpu-bind, mpirun's --bind-to, or the container's cpuset.",
        )
    return (
        "ranks",
        f"{ranks} share the node's {counted(round(own.online), 'core')}.",
        f"Start at most {counted(round(own.online), 'rank')} on this node (--nproc-per-node), or "
        "use a node with more cores.",
    )


def _too_many_workers(own: Survey, sharers: list[Survey], taken: float) -> tuple[str, str, str]:
    workers = round(sum(survey.children for survey in sharers))
    spare = round(own.allowed) // len(sharers) - 1
    return (
        "workers",
        f"{_run(sharers)} {counted(max(workers, 1), 'busy worker process')} on {_cores(own)}, "
        f"taking {taken / own.allowed:.0%} of the time there.",
        f"Lower the loader's num_workers to {spare}, or give each rank more cores."
        if spare > 0
        else "Lower the loader's num_workers, or give each rank a core more for each worker.",
    )


def _neighbour(own: Survey, _: list[Survey], taken: float) -> tuple[str, str, str]:
    return (
        "neighbour",
        f"other processes take {min(taken / own.allowed, 1):.0%} of the time on rank "
        f"{own.rank}'s {_cores(own)}.",
        "Find them with `top` on that node and move them, or reserve the job's cores, as with "
        "srun --exclusive or a pod's resources.requests.cpu.",
    )
