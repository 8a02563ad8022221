"""The node's GPUs as NVML lists them, MIG instances included."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pynvml

T = TypeVar("T")


@dataclass(eq=False)
class Gpu:
    number: int  # NVML's, as `nvidia-smi` shows it; MIG instances are numbered after the GPUs
    handle: Any
    uuid: str  # with no GPU- or MIG- before it, as CUDA gives it
    name: str | None
    memory_bytes: int | None
    compute_capability: str | None = None
    bus: str | None = None
    is_split: bool = False  # by MIG
    is_virtual: bool = False
    parent: "Gpu | None" = None  # of a MIG instance

    def is_called(self, name: str) -> bool:
        """Whether `name` is this GPU's number or, as CUDA allows, the start of its UUID."""
        if name.isdecimal():
            return int(name) == self.number
        start = bare_uuid(name)
        return bool(start) and self.uuid.startswith(start)


def bare_uuid(uuid: str) -> str:
    return uuid.strip().lower().removeprefix("gpu-").removeprefix("mig-")


def optional(query: Callable[..., T], *arguments: object) -> T | None:
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def list_gpus(on_error: Callable[[str, pynvml.NVMLError], None]) -> list[Gpu]:
    """Starts NVML, whose failure is raised. One GPU's failure goes to `on_error`."""
    pynvml.nvmlInit()
    gpus = []
    count = pynvml.nvmlDeviceGetCount()
    for number in range(count):
        try:
            gpus.append(_whole(number, pynvml.nvmlDeviceGetHandleByIndex(number)))
        except pynvml.NVMLError as error:
            on_error(f"GPU {number}", error)
    instances = [(gpu, handle) for gpu in gpus if gpu.is_split for handle in _instances(gpu)]
    for number, (parent, handle) in enumerate(instances, count):
        try:
            gpus.append(_described(number, handle))
            gpus[-1].parent = parent
        except pynvml.NVMLError as error:
            on_error(f"an instance of GPU {parent.number}", error)
    return gpus


def _described(number: int, handle: Any) -> Gpu:
    memory = optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    uuid = bare_uuid(pynvml.nvmlDeviceGetUUID(handle))
    name = optional(pynvml.nvmlDeviceGetName, handle)
    return Gpu(number, handle, uuid, name, None if memory is None else memory.total)


def _whole(number: int, handle: Any) -> Gpu:
    gpu = _described(number, handle)
    if capability := optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle):
        gpu.compute_capability = "{}.{}".format(*capability)
    if (pci := optional(pynvml.nvmlDeviceGetPciInfo, handle)) is not None:
        gpu.bus = f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"
    gpu.is_split = bool((optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0])
    mode = optional(pynvml.nvmlDeviceGetVirtualizationMode, handle)
    gpu.is_virtual = mode == pynvml.NVML_GPU_VIRTUALIZATION_MODE_VGPU
    return gpu


def _instances(gpu: Gpu) -> Iterator[Any]:
    for index in range(optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, gpu.handle) or 0):
        if handle := optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu.handle, index):
            yield handle


def own_gpus(gpus: list[Gpu], given: str, most: int | None) -> list[Gpu] | None:
    """Of those that a container sees, the ones that it was given. None if that cannot be told.

    `given` is its NVIDIA_VISIBLE_DEVICES, which under CDI is `void`. Numbers there are the node's,
    and so are NVML's only if the container sees more than its own.
    """
    sees_others = most is not None and sum(not gpu.parent for gpu in gpus) > most
    if given.startswith(("GPU-", "MIG-")) or (sees_others and given[:1].isdecimal()):
        return choose_gpus(gpus, given.split(","), None)[0]
    return None if sees_others else gpus


def choose_gpus(
    gpus: list[Gpu], wanted: Sequence[str], visible: str | None
) -> tuple[list[Gpu], list[str]]:
    """The chosen GPUs, and the names that fit none. A split GPU goes with its instances."""
    if "cuda-visible" in wanted:
        wanted = ["all"] if visible is None else [name.strip() for name in visible.split(",")]
    if "all" in wanted:
        return gpus, []
    named = [gpu for gpu in gpus if any(gpu.is_called(name) for name in wanted)]
    parents = [gpu.parent for gpu in named]
    chosen = [gpu for gpu in gpus if gpu in named or gpu.parent in named or gpu in parents]
    return chosen, [name for name in wanted if not any(gpu.is_called(name) for gpu in gpus)]
