"""Sorts the ranks of one or more nodes into jobs, and a job's ranks into groups of the alike."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ranktape.analysis.inspection.ranks import Rank, State, numbers_of
from ranktape.analysis.inspection.result import Node
from ranktape.runformat.identity import same_job
from ranktape.util.frames import function_of, user_frames, without_folders


def jobs_of(nodes: Sequence[Node]) -> list[list[Rank]]:
    """Jobs may share a key, so a launcher's ranks join only a job that lacks their numbers."""
    jobs: list[tuple[list[Rank], set[int]]] = []
    for launch in _launches(nodes):
        numbers = set(numbers_of(launch))
        for ranks, taken in jobs:
            if taken.isdisjoint(numbers) and _belongs(launch[0], ranks):
                ranks += launch
                taken |= numbers
                break
        else:
            jobs.append((launch, numbers))
    return [sorted(ranks, key=lambda rank: rank.number or 0) for ranks, _ in jobs]


def _launches(nodes: Sequence[Node]) -> list[list[Rank]]:
    """The ranks of each parent process. Of a rank that was inspected twice, the later counts."""
    latest = {
        (node["host"], process["pid"], process["rank"]): Rank(node, process)
        for node in sorted(nodes, key=lambda node: node["taken_s"])
        for process in node["processes"]
    }
    launches = defaultdict(list)
    seen: Counter[object] = Counter()
    for rank in latest.values():
        process = rank.process
        key = (rank.host, process["parent_pid"], process["job_key"], process["world_size"])
        repeats = seen[key, rank.number]
        seen[key, rank.number] += rank.number is not None
        launches[key, rank.number is None, repeats].append(rank)
    return list(launches.values())


def _belongs(rank: Rank, job: list[Rank]) -> bool:
    own, other = rank.process, job[0].process
    if own["world_size"] != other["world_size"] or not same_job(own["job_key"], other["job_key"]):
        return False
    if rank.number is None or job[0].number is None:
        return rank.number == job[0].number and all(rank.host != peer.host for peer in job)
    return True


def alike(ranks: Iterable[Rank]) -> list[list[Rank]]:
    """The smallest group first. Folders are left out, since they may differ between nodes."""
    groups = defaultdict(list)
    for rank in ranks:
        place: tuple[object, ...] = ()
        if rank.state is State.BUSY:
            place = tuple(function_of(frame)[0] for frame in user_frames(rank.shared_frames))
        elif rank.state is not State.MOVING:
            place = tuple(
                without_folders(frame) for frame in user_frames(rank.frames) + rank.frames[-1:]
            )
        groups[rank.doing(), bool(rank.gil_thread), place].append(rank)
    return sorted(groups.values(), key=len)


def unseen_ranks(job: Sequence[Rank]) -> list[int]:
    return sorted(set(range(job[0].process["world_size"] or 0)) - set(numbers_of(job)))


def lost_ranks(job: Sequence[Rank]) -> list[int]:
    """Those that a launcher started on a node where they no longer are."""
    started = {n for rank in job if rank.node["is_complete"] for n in rank.process["node_ranks"]}
    return sorted(started - set(numbers_of(job)))
