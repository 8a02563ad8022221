"""Places the Pythons that recorded only their stacks, such as a script that fetches the data.

They are left out when ranks are assigned, so that none changes another process's rank or role.
"""

from ranktape.runformat.part import PartFacts
from ranktape.store.process import Process


def split_off_bystanders(
    processes: list[Process], facts: PartFacts | None
) -> tuple[list[Process], list[Process]]:
    """The job's own processes, and the rest. A rank that never got to its framework is its own."""
    own = [process for process in processes if not process.recorded.has_only_stacks]
    bystanders = []
    for process in sorted(processes, key=lambda process: process.recorded.start_ns):
        if not process.recorded.has_only_stacks:
            continue
        is_the_command = not own and facts is not None and process.recorded.pid == facts.pid
        if is_the_command or _is_absent_rank(process, own):
            own.append(process)
        else:
            process.is_bystander = True
            bystanders.append(process)
    return own, bystanders


def _is_absent_rank(process: Process, own: list[Process]) -> bool:
    """Whether it states a rank that nothing else has, and has peers or a launcher."""
    identity = process.announced
    if identity.rank is None or identity.is_batch_script:
        return False
    peers = [
        other
        for other in own
        if other.announced.restarts == identity.restarts
        and identity.world_size in (other.announced.world_size, other.recorded.joined_world_size)
    ]
    if any(identity.rank in (peer.announced.rank, peer.recorded.joined_rank) for peer in peers):
        return False
    above = [other for other in own if _is_above(other, process)]
    return bool(peers or above) and not any(other.trains for other in above)


def _is_above(other: Process, process: Process) -> bool:
    return any(birth in process.recorded.lineage for birth in other.recorded.lineage[:1])


def place_bystanders(bystanders: list[Process], own: list[Process]) -> None:
    """Each is a helper of its nearest ancestor, and has that one's rank."""
    by_birth = {birth: process for process in own for birth in process.recorded.lineage[:1]}
    for process in bystanders:
        lineage = process.recorded.lineage
        process.replaced_by_exec = any(birth in by_birth for birth in lineage[:1])
        process.parent = next((by_birth[birth] for birth in lineage if birth in by_birth), None)
        if process.parent:
            process.identity = process.parent.identity
        process.is_root = process.parent is None
