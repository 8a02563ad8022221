"""Which rank of which job a process is, from the variables that launchers set.

native/process/describe.cpp stores these variables on each tape; the two lists must agree.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LARGEST_WORLD = 1 << 20
POD_SOURCE = "kubernetes"

_PLACEHOLDERS = {"", "none", "null"}
_MASTER = re.compile(r"(?<=rendezvous:)\S*(?=:\d+$)")
_LOOPBACK_MASTER = re.compile(r"rendezvous:(localhost|127\.0\.0\.1|0\.0\.0\.0|::1):")
_TF_ROLES = ("chief", "master", "worker", "ps", "evaluator")

# Innermost launcher first: under `srun torchrun`, RANK is the rank and SLURM_PROCID the node.
# Each row is the source, then the variables for rank, world size and local rank.
_SOURCES = (
    ("torchrun", "RANK", ("WORLD_SIZE",), "LOCAL_RANK"),
    ("horovod", "HOROVOD_RANK", ("HOROVOD_SIZE",), "HOROVOD_LOCAL_RANK"),
    ("tf_config", "", (), ""),
    ("openmpi", "OMPI_COMM_WORLD_RANK", ("OMPI_COMM_WORLD_SIZE",), "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("pmi", "PMI_RANK", ("PMI_SIZE",), "MPI_LOCALRANKID"),
    ("slurm", "SLURM_PROCID", ("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), "SLURM_LOCALID"),
    ("pmix", "PMIX_RANK", (), ""),
    (POD_SOURCE, "RANKTAPE_POD_INDEX", (), ""),
)


@dataclass(frozen=True)
class Identity:
    rank: int | None = None
    world_size: int | None = None
    local_rank: int | None = None
    source: str | None = None
    job_key: str | None = None
    key_is_given: bool = False  # by the user, so it names one job for good
    restarts: int = 0
    task: str | None = None  # such as `ps 1`, from TF_CONFIG

    @property
    def is_batch_script(self) -> bool:
        """Slurm calls a batch script rank 0 of the allocation, though no other rank need start."""
        return self.source == "slurm_batch"


def identify(environ: Mapping[str, str]) -> Identity:
    given_key = _key_part(environ, "RANKTAPE_JOB_ID")
    tensorflow = _tf_config(environ)
    source, rank, world_size, local_rank = _find_rank(environ, tensorflow)
    if rank is not None and world_size is not None and world_size <= rank:
        world_size = None
    # A Slurm requeue starts torchrun's count again, so it is the higher digit.
    restarts = 1000 * (_number(environ, "SLURM_RESTART_COUNT") or 0)
    restarts += _number(environ, "TORCHELASTIC_RESTART_COUNT") or 0
    key = given_key or _job_key(environ, tensorflow)
    task = "{type} {index}".format(**tensorflow["task"]) if tensorflow else None
    return Identity(rank, world_size, local_rank, source, key, bool(given_key), restarts, task)


def without_private_settings(environ: Mapping[str, str]) -> dict[str, str]:
    """Keeps only the cluster and the task of TF_CONFIG, which may also carry job arguments."""
    kept = {name: value for name, value in environ.items() if name != "TF_CONFIG"}
    if tensorflow := _tf_config(environ):
        kept["TF_CONFIG"] = json.dumps(tensorflow)
    return kept


def _number(environ: Mapping[str, str], *names: str) -> int | None:
    for name in names:
        text = environ.get(name, "").strip()
        if text.isdecimal() and len(text) < 10 and int(text) <= LARGEST_WORLD:
            return int(text)
    return None


def _find_rank(
    environ: Mapping[str, str], tensorflow: dict[str, Any] | None
) -> tuple[str | None, int | None, int | None, int | None]:
    for source, rank_name, size_names, local_name in _SOURCES:
        if source == "tf_config" and tensorflow and (place := _tf_rank(tensorflow)):
            return source, *place, None
        rank = _number(environ, rank_name)
        if rank is None:
            continue
        if source == "torchrun" and "TORCHELASTIC_RESTART_COUNT" not in environ:
            if _is_slurms_under_mpirun(environ):
                continue
            source = "environment"
        if source == "slurm" and rank == 0 and "SLURM_STEP_ID" not in environ:
            source = "slurm_batch"
        return source, rank, _number(environ, *size_names), _number(environ, local_name)
    return None, None, None, None


def _is_slurms_under_mpirun(environ: Mapping[str, str]) -> bool:
    """enroot's hook copies Slurm's rank to RANK, which all that mpirun starts there inherits."""
    given = _number(environ, "RANK"), _number(environ, "WORLD_SIZE")
    size = _number(environ, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
    is_copied = given == (_number(environ, "SLURM_PROCID"), _number(environ, "SLURM_NTASKS"))
    return is_copied and size not in (None, given[1])


def _tf_config(environ: Mapping[str, str]) -> dict[str, Any] | None:
    try:
        config = json.loads(environ.get("TF_CONFIG", "").lstrip("\ufeff"))
        cluster = {role: jobs for role, jobs in config["cluster"].items() if len(jobs) > 0}
        task = {"type": str(config["task"]["type"]), "index": int(config["task"].get("index", 0))}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    return {"cluster": cluster, "task": task}


def _tf_rank(config: dict[str, Any]) -> tuple[int, int | None] | None:
    """Chief first, then workers, parameter servers and evaluators."""
    cluster, role, index = config["cluster"], config["task"]["type"], config["task"]["index"]
    if set(cluster) == {"ps"} or any(isinstance(tasks, dict) for tasks in cluster.values()):
        # A sparse cluster lists only this worker, or this server. See jobs/attempts.py.
        return (index, None) if role == "worker" and 0 <= index < LARGEST_WORLD else None
    roles = [r for r in _TF_ROLES if r in cluster] + sorted(set(cluster) - set(_TF_ROLES))
    if role not in cluster or not 0 <= index < len(cluster[role]):
        return None  # such as an evaluator, which stands outside the cluster
    sizes = [len(cluster[r]) for r in roles]
    return sum(sizes[: roles.index(role)]) + index, sum(sizes)


def _key_part(environ: Mapping[str, str], *names: str) -> str | None:
    """The variables' values joined, if the first is set to more than a placeholder."""
    values = [environ.get(name, "").strip() for name in names]
    return None if values[0].lower() in _PLACEHOLDERS else ":".join(filter(None, values))


def _job_key(environ: Mapping[str, str], tensorflow: dict[str, Any] | None) -> str | None:
    """All the keys found, since an inherited one alone may be common to many jobs."""
    roles = tensorflow["cluster"] if tensorflow else {}
    common = {role: tasks for role, tasks in roles.items() if not isinstance(tasks, dict)}
    cluster = tensorflow and json.dumps(common, sort_keys=True).encode()
    run_id = _key_part(environ, "TORCHELASTIC_RUN_ID")
    keys = {
        "slurm": _key_part(environ, "SLURM_JOB_ID", "SLURM_STEP_ID"),
        "sagemaker": _key_part(environ, "TRAINING_JOB_NAME"),
        "skypilot": _key_part(environ, "SKYPILOT_TASK_ID"),
        "pmix": _key_part(environ, "PMIX_NAMESPACE"),
        "pmi": _key_part(environ, "PMI_JOBID"),
        "tf": cluster and hashlib.sha256(cluster).hexdigest()[:12],
        "horovod": _key_part(
            environ, "HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"
        ),
        # An elastic restart moves the master's port and keeps the run's id.
        "torchrun": run_id,
        "rendezvous": None if run_id else _rendezvous(environ),
    }
    return " ".join(f"{name}:{value}" for name, value in keys.items() if value) or None


def _rendezvous(environ: Mapping[str, str]) -> str | None:
    return _key_part(environ, "MASTER_ADDR", "MASTER_PORT") or _key_part(environ, "MASTER_PORT")


def same_job(first: str | None, second: str | None) -> bool:
    """The master's own node often calls it localhost, as Kubeflow's master pod does."""
    if first is None or second is None:
        return first == second
    if _LOOPBACK_MASTER.search(first) or _LOOPBACK_MASTER.search(second):
        return _MASTER.sub("", first) == _MASTER.sub("", second)
    return first == second


def hashed_key(key: str | None) -> str | None:
    """A job's key without any variable's value. `same_job` compares such keys as it does others."""
    if key is None:
        return None
    master = _MASTER.search(key)
    rest, address = (
        hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
        for text in (_MASTER.sub("", key), master[0] if master else "")
    )
    return f"{rest} rendezvous:{'localhost' if _LOOPBACK_MASTER.search(key) else address}:0"
