"""How much of a disk a node's tapes may take."""

import contextlib
import shutil
from collections.abc import Mapping
from pathlib import Path

LEAST_CAP_BYTES = 4 << 20

_SHARE_OF_FREE_SPACE = 0.25  # checkpoints must still fit
_SHARE_FOR_TAPES = 0.8  # the rest is for the tables, while both exist
# How many ranks a launcher put on this node, each beside the variable that makes this one of them.
_LOCAL_SIZES = (
    ("LOCAL_RANK", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "MPI_LOCALNRANKS"),
    ("SLURM_STEP_ID", "SLURM_STEP_TASKS_PER_NODE"),
)


def default_cap(*folders: Path | None) -> int:
    free = []
    for folder in filter(None, folders):
        with contextlib.suppress(OSError):
            free.append(shutil.disk_usage(folder).free)
    # Some network filesystems report no space at all.
    return max(
        int(min(filter(None, free), default=1 << 40) * _SHARE_OF_FREE_SPACE), LEAST_CAP_BYTES
    )


def tapes_share(node_bytes: int, environ: Mapping[str, str]) -> int:
    """What one wrapper's tapes get of the node's cap. 0 is no bound."""
    wrappers = next((environ.get(size, "") for sign, size in _LOCAL_SIZES if sign in environ), "")
    count = wrappers.partition("(")[0].partition(",")[0]  # Slurm writes 8(x4),2
    share = node_bytes // (
        int(count) if count.isascii() and count.isdecimal() and int(count) else 1
    )
    return int(max(share, LEAST_CAP_BYTES) * _SHARE_FOR_TAPES) if node_bytes else 0


def limit_variables(most_bytes: int, keep_s: float) -> dict[str, str]:
    """For a process that has no control page, and so is bounded by itself."""
    return {
        "RANKTAPE_MOST_KIB": str(most_bytes // 1024),
        "RANKTAPE_KEEP_MS": str(int(1000 * keep_s)),
    }
