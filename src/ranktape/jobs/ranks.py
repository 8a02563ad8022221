"""Gives each process of a part its rank, from its own facts and those of its ancestors."""

from dataclasses import replace

from ranktape.runformat.identity import Identity
from ranktape.store.process import Process

_STARTS_NODES = ("slurm", "slurm_batch", "openmpi", "pmi", "pmix")


def assign_ranks(processes: list[Process]) -> None:
    processes.sort(key=lambda process: process.recorded.start_ns)
    _link_parents(processes)
    for process in sorted(processes, key=lambda process: len(ancestors(process))):
        _settle(process)
    for process in processes:
        if process.is_root and process.rank is not None:
            _demote_launchers_above(process)
    for process in processes:
        if any(above.role == "launcher" for above in _same_family(process)):
            process.identity = replace(process.identity, rank=None, world_size=None, source=None)


def ignore_ranks_of_ray_nodes(processes: list[Process]) -> None:
    """Where `srun` or `mpirun` started Ray's nodes and its driver, their ranks are no worker's."""
    if any(process.recorded.worker_name and process.trains for process in processes):
        for process in processes:
            if process.announced.source in _STARTS_NODES:
                process.announced = replace(
                    process.announced, rank=None, world_size=None, local_rank=None, source=None
                )


def ancestors(process: Process) -> list[Process]:
    found: list[Process] = []
    while process.parent is not None and process.parent not in found:
        process = process.parent
        found.append(process)
    return found


def root_of(process: Process) -> Process:
    return _same_family(process)[-1]


def _same_family(process: Process) -> list[Process]:
    """The process, and its ancestors up to the one that it takes its rank from."""
    family = [process]
    for above in ancestors(process):
        if family[-1].is_root:
            break
        family.append(above)
    return family


def _link_parents(processes: list[Process]) -> None:
    """A parent may begin to record after its child, and `exec` gives one pid several tapes."""
    by_id = {process.recorded.process_id: process for process in processes}
    by_birth: dict[str, Process] = {}
    for process in processes:
        for birth in process.recorded.lineage[:1]:
            if earlier := by_birth.get(birth):
                process.parent, earlier.replaced_by_exec = earlier, True
            by_birth[birth] = process
    for process in processes:
        facts = process.recorded
        above = (by_birth[birth] for birth in facts.lineage[1:] if birth in by_birth)
        # A daemon's lineage leads straight to init, but its tape remembers the fork.
        process.parent = process.parent or by_id.get(facts.forked_from or 0) or next(above, None)


def _own_identity(process: Process) -> Identity:
    announced, facts = process.announced, process.recorded
    if facts.joined_rank is None or facts.joined_world_size is None:
        return announced
    # A rank may also start a smaller, private group of its own.
    is_private = (announced.world_size or 0) > facts.joined_world_size
    agrees = (announced.rank, announced.world_size) == (facts.joined_rank, facts.joined_world_size)
    if agrees or (is_private and not announced.is_batch_script):
        return announced
    return replace(
        announced,
        rank=facts.joined_rank,
        world_size=facts.joined_world_size,
        local_rank=announced.local_rank if announced.rank == facts.joined_rank else None,
        source=facts.joined_source or "torch.distributed",
    )


def _settle(process: Process) -> None:
    own, parent = _own_identity(process), process.parent
    inherits = (
        parent is not None
        and not process.joined
        and (
            own.rank is None
            or own == parent.announced
            or (own.rank, own.world_size, own.source) == _place(parent.identity)
            or (parent.joined and own.rank == parent.rank)
        )
    )
    process.identity = parent.identity if parent and inherits else own
    process.is_root = not inherits


def _place(identity: Identity) -> tuple[int | None, int | None, str | None]:
    return identity.rank, identity.world_size, identity.source


def _demote_launchers_above(process: Process) -> None:
    """Under `srun torchrun`, torchrun itself has a Slurm rank that is no rank of the job."""
    for above in ancestors(process):
        starts_others = (
            above.rank is None
            or above.identity.source != process.identity.source
            # An operator or enroot may have set RANK to the node's number.
            or 0 < (above.identity.world_size or 0) < (process.identity.world_size or 0)
        )
        if (
            starts_others
            and not above.trains
            and _place(above.identity) != _place(process.identity)
        ):
            above.role = "launcher"
