"""The reports of `stats` and the rules of `analyze`, under nsys's names."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field

from ranktape.util.errors import RanktapeError

_KERNEL_NAMES = ("nvtx-name", "base", "mangled")
_FILTERS = ("start", "end", "nvtx")
_LARGEST_NUMBER = 1 << 62
_LIMITS = {"chunks": (1, 1000), "threshold": (0, 100), "start": (-_LARGEST_NUMBER, _LARGEST_NUMBER)}


@dataclass(frozen=True)
class ReportKind:
    """One of nsys's reports or rules. Its query is sql/NAME.sql."""

    name: str
    title: str
    needs: str  # what the input must hold
    counted_as: str = ""  # if set, the query gives events, and this heads their count in a summary
    flags: tuple[str, ...] = ()
    numbers: Mapping[str, int] = field(default_factory=dict)  # options, with their defaults
    advice: str = ""  # a rule's
    picks_memory_work: bool = False  # the query gives copies or memsets, and the longest are shown


def _rule(
    name: str, title: str, needs: str, advice: str, picks_memory_work: bool = False, **numbers: int
) -> ReportKind:
    return ReportKind(
        name,
        title,
        needs,
        numbers={"rows": 50, **numbers},
        advice=advice,
        picks_memory_work=picks_memory_work,
    )


_NVTX, _API, _KERNELS, _MEMORY = "NVTX ranges", "CUDA calls", "kernels", "GPU copies or memsets"
_GPU, _PROJECTED = "GPU work", "GPU work that an NVTX range launched"
_LAUNCHED = "kernels with their launches"

REPORTS = (
    ReportKind("nvtx_sum", "NVTX Range Summary", _NVTX, "Instances"),
    ReportKind("osrt_sum", "OS Runtime Summary", "OS calls", "Num Calls"),
    ReportKind("cuda_api_sum", "CUDA API Summary", _API, "Num Calls"),
    ReportKind(
        "cuda_gpu_kern_sum", "CUDA GPU Kernel Summary", _KERNELS, "Instances", _KERNEL_NAMES
    ),
    ReportKind("cuda_gpu_mem_time_sum", "CUDA GPU MemOps Summary (by Time)", _MEMORY, "Count"),
    ReportKind("cuda_gpu_mem_size_sum", "CUDA GPU MemOps Summary (by Size)", _MEMORY),
    ReportKind(
        "cuda_api_gpu_sum", "CUDA Summary (API/Kernels/MemOps)", _API, "Instances", _KERNEL_NAMES
    ),
    ReportKind("cuda_api_trace", "CUDA API Trace", _API),
    ReportKind(
        "cuda_gpu_kern_gb_sum",
        "CUDA GPU Kernel/Grid/Block Summary",
        _KERNELS,
        "Instances",
        _KERNEL_NAMES,
    ),
    ReportKind(
        "cuda_gpu_sum", "CUDA GPU Summary (Kernels/MemOps)", _GPU, "Instances", _KERNEL_NAMES
    ),
    ReportKind("cuda_gpu_trace", "CUDA GPU Trace", _GPU, flags=_KERNEL_NAMES),
    ReportKind(
        "cuda_kern_exec_sum",
        "CUDA Kernel Launch & Exec Time Summary",
        _LAUNCHED,
        flags=_KERNEL_NAMES,
    ),
    ReportKind(
        "cuda_kern_exec_trace",
        "CUDA Kernel Launch & Exec Time Trace",
        _LAUNCHED,
        flags=_KERNEL_NAMES,
    ),
    ReportKind("mpi_event_sum", "MPI Event Summary", "MPI calls", "Instances"),
    ReportKind("nvtx_gpu_proj_sum", "NVTX GPU Projection Summary", _PROJECTED),
    ReportKind("nvtx_gpu_proj_trace", "NVTX GPU Projection Trace", _PROJECTED),
    ReportKind(
        "nvtx_kern_sum",
        "NVTX Range Kernel Summary",
        "kernels and NVTX ranges",
        flags=("base", "mangled"),
    ),
    ReportKind("nvtx_pushpop_sum", "NVTX Push/Pop Range Summary", "push/pop ranges", "Instances"),
    ReportKind("nvtx_pushpop_trace", "NVTX Push/Pop Range Trace", "push/pop ranges"),
    ReportKind(
        "nvtx_startend_sum", "NVTX Start/End Range Summary", "start/end ranges", "Instances"
    ),
)
DEFAULT_REPORTS = [kind.name for kind in REPORTS[:6]]

RULES = (
    _rule(
        "cuda_memcpy_async",
        "CUDA Async Memcpy with Pageable Memory",
        "asynchronous copies of pageable memory",
        "These copies block the host after all, since one side is pageable. Pin that memory; "
        "in PyTorch, give the DataLoader pin_memory=True.",
        picks_memory_work=True,
    ),
    _rule(
        "cuda_memcpy_sync",
        "CUDA Synchronous Memcpy",
        "blocking copies",
        "The host waits for each of these copies. Use cudaMemcpyAsync on pinned memory.",
        picks_memory_work=True,
    ),
    _rule(
        "cuda_memset_sync",
        "CUDA Synchronous Memset",
        "blocking memsets",
        "The host waits for a memset of pinned or managed memory. Use cudaMemsetAsync.",
        picks_memory_work=True,
    ),
    _rule(
        "cuda_api_sync",
        "CUDA Synchronization APIs",
        "calls that synchronise a device or a stream",
        "The host launches nothing while it waits in these calls. Wait on events instead; "
        "in PyTorch, look for .item(), .cpu() and the printing of tensors.",
    ),
    _rule(
        "gpu_gaps",
        "GPU Gaps",
        "gaps of over {gap} ms in a GPU's work",
        "A process left its GPU idle for over {gap} ms. See what its host was doing then: "
        "ranktape stats --filter-time START/END.",
        gap=500,
    ),
    _rule(
        "gpu_time_util",
        "GPU Time Utilization",
        "stretches in which a GPU is under {threshold}% busy",
        "A process kept its GPU under {threshold}% busy. See what its host was doing then: "
        "ranktape stats --filter-time START/END.",
        threshold=50,
        chunks=30,
    ),
)

OLD_NAMES = {
    "nvtxsum": "nvtx_sum",
    "osrtsum": "osrt_sum",
    "cudaapisum": "cuda_api_sum",
    "gpukernsum": "cuda_gpu_kern_sum",
    "gpukerngbsum": "cuda_gpu_kern_gb_sum",
    "gpumemtimesum": "cuda_gpu_mem_time_sum",
    "gpumemsizesum": "cuda_gpu_mem_size_sum",
    "gpusum": "cuda_gpu_sum",
    "apigpusum": "cuda_api_gpu_sum",
    "gputrace": "cuda_gpu_trace",
    "cudaapitrace": "cuda_api_trace",
    "kernexecsum": "cuda_kern_exec_sum",
    "kernexectrace": "cuda_kern_exec_trace",
    "nvtxkernsum": "nvtx_kern_sum",
    "nvtxppsum": "nvtx_pushpop_sum",
    "nvtxpptrace": "nvtx_pushpop_trace",
    "nvtxsesum": "nvtx_startend_sum",
    "nvtxgpuproj": "nvtx_gpu_proj_trace",
    "cuda-async-memcpy": "cuda_memcpy_async",
    "cuda-sync-memcpy": "cuda_memcpy_sync",
    "cuda-sync-memset": "cuda_memset_sync",
    "cuda-sync-api": "cuda_api_sync",
    "gpu-starv": "gpu_gaps",
    "gpu-low-util": "gpu_time_util",
}
# nsys has reports on these too. A script that asks for one goes on without it.
_UNREAD_SUBJECTS = (
    *("dx11_", "dx12_", "mpi_", "network_", "nvvideo_", "openacc_", "opengl_", "openmp_"),
    *("syscall_", "um_", "vulkan_", "wddm_"),
)


@dataclass(frozen=True)
class Request:
    typed: str  # such as `gpukernsum:base`
    kind: ReportKind | None  # None for a report of nsys's that ranktape lacks
    flags: frozenset[str] = frozenset()
    numbers: Mapping[str, int] = field(default_factory=dict)
    nvtx: str | None = None


def parse_request(typed: str, kinds: tuple[ReportKind, ...], noun: str) -> Request:
    name, *arguments = typed.split(":")
    known = {kind.name: kind for kind in kinds}
    name = name.strip().lower()
    kind = known.get(OLD_NAMES.get(name, name))
    if kind is None:
        if name.startswith(_UNREAD_SUBJECTS):
            return Request(typed, None)
        if any(known.name == OLD_NAMES.get(name, name) for known in (*REPORTS, *RULES)):
            command = "analyze" if kinds is REPORTS else "stats"
            raise RanktapeError(f"{name} is no {noun}. Use `ranktape {command} -r {name}`.")
        close = difflib.get_close_matches(name, known, 1)
        guess = f" Did you mean {close[0]}?" if close else ""
        raise RanktapeError(f"there is no {noun} {name!r}.{guess} --help-{noun}s lists them.")
    flags, numbers, nvtx = set(), dict(kind.numbers), None
    for argument in filter(None, arguments):
        key, equals, value = argument.strip().partition("=")
        if key == "nvtx" and value:
            nvtx = value
        elif equals and key in (*kind.numbers, "start", "end"):
            numbers[key] = _number(typed, key, value)
        elif not equals and key in kind.flags:
            flags.add(key)
        elif nvtx is not None and not equals:
            nvtx += ":" + argument  # a range's name may hold colons
        else:
            raise RanktapeError(f"{name} takes no {argument!r}. It takes {usage_of(kind)}.")
    return Request(typed, kind, frozenset(flags), numbers, nvtx)


def _number(typed: str, key: str, text: str) -> int:
    least, most = _LIMITS.get(key, (0, _LARGEST_NUMBER))
    try:
        if least <= int(text) <= most:
            return int(text)
    except ValueError:
        pass
    span = f" from {least} to {most}" if most < _LARGEST_NUMBER else ""
    raise RanktapeError(f"in {typed}, {key} must be a whole number{span}, not {text!r}.")


def usage_of(kind: ReportKind) -> str:
    own = [*kind.flags, *(f"{key}={default}" for key, default in kind.numbers.items())]
    return ", ".join(own + [f"{key}=" for key in _FILTERS])
