"""Notes which frameworks and kinds of parallelism a process uses, and not merely imports."""

import functools
import os
from typing import Any, Set, Tuple

from ...import_hooks import after_import
from ...recorder import Recorder
from ...wrapping import replace

# The module, class and method that a model passes through once, as it is made parallel.
_PARALLELISM = (
    ("ddp", "torch.nn.parallel.distributed", "DistributedDataParallel", "__init__"),
    (
        "fsdp",
        "torch.distributed.fsdp.fully_sharded_data_parallel",
        "FullyShardedDataParallel",
        "__init__",
    ),
    (
        "fsdp",
        "torch.distributed.fsdp._fully_shard._fsdp_state "
        "torch.distributed._composable.fsdp._fsdp_state",
        "FSDPState",
        "init",
    ),
    ("tensor_parallel", "torch.distributed.tensor.parallel.api", "", "parallelize_module"),
)

_used: Set[Tuple[int, str]] = set()  # with the pid, since a forked child has a tape of its own


def note_use(recorder: Recorder, framework: str) -> None:
    if not is_used(framework):
        _used.add((os.getpid(), framework))
        recorder.fact("framework", name=framework)


def is_used(framework: str) -> bool:
    return (os.getpid(), framework) in _used


def record_parallelism(_torch: Any, recorder: Recorder) -> None:
    def follow(framework: str, class_name: str, method: str, module: Any) -> None:
        owner = getattr(module, class_name, None) if class_name else module
        if owner is None or not hasattr(owner, method):
            return
        original = getattr(owner, method)

        def noted(*args: Any, **kwargs: Any) -> Any:
            note_use(recorder, framework)
            return original(*args, **kwargs)

        replace(owner, method, noted)

    for framework, modules, class_name, method in _PARALLELISM:
        after_import(modules, functools.partial(follow, framework, class_name, method))
