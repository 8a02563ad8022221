"""How much of a disk a node's tapes may take."""

import contextlib
import math
import shutil
from collections.abc import Mapping
from pathlib import Path

from ranktape.parallel import memory
from ranktape.record.filesystems import filesystem_type
from ranktape.runformat.identity import identify

MIN_CAP_BYTES = 4 << 20

SHARE_OF_FREE_SPACE = 0.05  # the rest is the job's, for its checkpoints
_SHARE_FOR_TAPES = 0.8  # the rest is for the tables, while both exist
# How many ranks a launcher put on this node, each beside the variable that makes this one of them.
_LOCAL_SIZES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "MPI_LOCALNRANKS"),
    ("SLURM_STEP_ID", "SLURM_STEP_TASKS_PER_NODE"),
)
_NODE_COUNTS = ("SLURM_JOB_NUM_NODES", "PET_NNODES")


def _count(text: str) -> int:
    number = text.partition("(")[0].partition(",")[0]  # Slurm writes 8(x4),2
    return max(int(number), 1) if number.isascii() and number.isdecimal() else 1


def _supervisors_here(environ: Mapping[str, str]) -> int:
    return _count(next((environ.get(size, "") for it, size in _LOCAL_SIZES if it in environ), ""))


def nodes_of_job(environ: Mapping[str, str]) -> int:
    ranks = identify(environ).world_size or 1
    named = (_count(environ.get(name, "")) for name in _NODE_COUNTS)
    return max(ranks // _supervisors_here(environ), *named)


def default_cap(environ: Mapping[str, str], run: Path | None, spool: Path | None) -> int:
    """The node's size cap. With a spool, the run's free space is shared by all the nodes."""
    free = []
    for folder, sharers in ((run, nodes_of_job(environ) if spool else 1), (spool, 1)):
        with contextlib.suppress(OSError):
            free.append(shutil.disk_usage(folder).free // sharers if folder else 0)
        # Files there count against the job's limit on memory, which their free space ignores.
        if folder and filesystem_type(folder.resolve()) in ("tmpfs", "ramfs"):
            free.append(memory.free_bytes())
    # Some network filesystems report no space at all.
    return max(int(min(filter(None, free), default=1 << 40) * SHARE_OF_FREE_SPACE), MIN_CAP_BYTES)


def tapes_share(node_bytes: int, environ: Mapping[str, str]) -> int:
    """What one supervisor's tapes get of the node's cap. 0 is no bound."""
    share = node_bytes // _supervisors_here(environ)
    return int(max(share, MIN_CAP_BYTES) * _SHARE_FOR_TAPES) if node_bytes else 0


def space_share_ppm(asked_bytes: int | None, environ: Mapping[str, str]) -> int:
    """One supervisor's share of the free space as it changes. A requested cap is fixed."""
    share = SHARE_OF_FREE_SPACE * _SHARE_FOR_TAPES / _supervisors_here(environ)
    return math.ceil(1e6 * share) if asked_bytes is None else 0


def limit_variables(most_bytes: int, keep_s: float, space_share_ppm: int = 0) -> dict[str, str]:
    """The size limits as variables, for a process that has no control page."""
    return {
        "RANKTAPE_MOST_KIB": str(most_bytes // 1024),
        "RANKTAPE_ROOM_PPM": str(space_share_ppm),
        "RANKTAPE_KEEP_MS": str(int(1000 * keep_s)),
    }
