"""The native recorder's file, and the variables that load it into a job."""

import contextlib
import ctypes
import os
import platform
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ranktape.diagnostics import Diagnostic
from ranktape.record.plan import MetricsRequest
from ranktape.runformat.part import GPU_METRICS
from ranktape.util.errors import RanktapeError

NVTX_VARIABLE = "NVTX_INJECTION64_PATH"
CUDA_VARIABLE = "CUDA_INJECTION64_PATH"
AGENT_FOLDER = Path(__file__).parents[1] / "agent" / "boot"

_LIBRARY_NAME = "libranktape.so"
_OWN_VARIABLES = tuple(
    f"RANKTAPE_{name}"
    for name in ("PART", "TOKEN", "CONTROL", "SESSION", "ONLY_DOMAINS", "OTHER_THAN_DOMAINS")
)


# The level at which each library reports its calls through NVTX.
_LIBRARY_VARIABLES = {
    "cublas": {"CUBLAS_NVTX_LEVEL": "2", "CUBLASLT_NVTX_LEVEL": "2"},
    "cudnn": {"CUDNN_NVTX_LEVEL": "1"},
}


@dataclass(frozen=True)
class CudaOptions:
    is_named: bool = False  # by -t; otherwise a job with no GPU hears nothing of CUDA
    allocations: bool = False
    graph_level: str | None = None  # "node" or "graph"; by default nodes, while that is safe
    all_calls: bool = False
    flush_ms: int = 100
    stall_ms: int = 30_000


@dataclass(frozen=True)
class Sources:
    """What to record."""

    nvtx: bool = True
    pytorch: str = "operators"  # or "phases", or "none"
    unavailable: tuple[str, ...] = ()  # asked for, and beyond this version
    cuda: CudaOptions | None = None
    libraries: tuple[str, ...] = ()  # of "cublas", "cudnn" and "nccl"
    gpu_metrics: MetricsRequest | None = None
    osrt_threshold_ns: int | None = None  # None if OS calls are not traced
    mpi: bool = False
    tensors: bool = False
    python_hz: float = 0  # beyond the slow sample that comes with the agent
    only_domains: tuple[str, ...] = ()
    other_than_domains: tuple[str, ...] = ()

    @property
    def needs_agent(self) -> bool:
        return self.pytorch != "none" or self.python_hz > 0

    @property
    def shims(self) -> list[str]:
        """The sources that stand in front of a library."""
        return (["osrt"] if self.osrt_threshold_ns is not None else []) + (
            ["mpi"] if self.mpi else []
        )

    @property
    def injections(self) -> dict[str, bool]:
        """Each variable through which NVIDIA's libraries load a tool, and whether it is wanted."""
        return {NVTX_VARIABLE: self.nvtx or bool(self.libraries), CUDA_VARIABLE: bool(self.cuda)}

    @property
    def named_gpu_sources(self) -> list[str]:
        names = ["CUDA calls", "GPU work"] if self.cuda and self.cuda.is_named else []
        return names + ([GPU_METRICS] if self.gpu_metrics else [])

    def shortfalls(self, environ: Mapping[str, str]) -> list[Diagnostic]:
        """What was asked for and will not be recorded."""
        notes = []
        if self.unavailable:
            notes.append(Diagnostic("source_unavailable", ", ".join(self.unavailable)))
        for variable, code in ((NVTX_VARIABLE, "nvtx_taken"), (CUDA_VARIABLE, "cuda_taken")):
            if self.injections[variable] and is_taken(variable, environ):
                notes.append(Diagnostic(code, Path(environ[variable]).name))
        if self.shims and not _loadable(self.shims):
            notes.append(Diagnostic("preload_impossible", ", ".join(self.shims)))
        return notes


def preloaded(sources: Sources) -> list[str]:
    """The shims, and what keeps the agent on PYTHONPATH; see native/python/CMakeLists.txt."""
    keeps_path = sources.needs_agent and _loadable([f"path-{platform.machine()}"])
    return _loadable(sources.shims) + ([_library("path-$PLATFORM")] if keeps_path else [])


def _library(name: str) -> str:
    return str(find_recorder().with_name(f"libranktape-{name}.so"))


def _loadable(names: list[str]) -> list[str]:
    """All their paths, or none. LD_PRELOAD has no way to quote its separators."""
    paths = list(map(_library, names))
    return [] if any(set(path) & set(" :") or not os.path.exists(path) for path in paths) else paths


def has_gpu_driver() -> bool:
    """Loading the driver's libraries starts nothing on a GPU."""
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        with contextlib.suppress(OSError):
            ctypes.CDLL(library)
            return True
    return False


def _library_folders() -> list[Path]:
    """An editable install has the sources in one folder and the library in another."""
    return [Path(folder, "lib") for folder in sys.modules["ranktape"].__path__]


def refuse_if_only_reading() -> None:
    """Comes before the import of any module that needs Linux."""
    if sys.platform != "linux":
        raise RanktapeError("recording needs Linux. On this system ranktape only reads runs.")
    if not os.environ.get("RANKTAPE_RECORDER") and not any(map(Path.is_dir, _library_folders())):
        raise RanktapeError(
            "this build only reads runs. To record, install a manylinux wheel or the sdist."
        )


def find_recorder() -> Path:
    refuse_if_only_reading()
    given = os.environ.get("RANKTAPE_RECORDER")
    candidates = [folder / _LIBRARY_NAME for folder in _library_folders()]
    for path in [Path(given).absolute()] if given else candidates:
        if path.is_file():
            return path
    if given:
        raise RanktapeError(f"RANKTAPE_RECORDER names {given}, which is no file. Unset it.")
    raise RanktapeError(f"the recorder is missing from {candidates[0]}. Install ranktape again.")


def is_taken(variable: str, environ: Mapping[str, str]) -> bool:
    """PyTorch's documents use `none` for no tool."""
    return Path(environ.get(variable) or "none").name not in (_LIBRARY_NAME, "none")


def _trace_variables(sources: Sources, environ: Mapping[str, str]) -> dict[str, str]:
    """native/process/settings.cpp reads these."""
    words = (["nvtx"] if sources.nvtx else []) + list(sources.libraries) + sources.shims
    words += ["memory"] if sources.tensors else []
    variables = {
        name: environ.get(name) or level
        for library in sources.libraries
        for name, level in _LIBRARY_VARIABLES.get(library, {}).items()
    }
    if cuda := sources.cuda:
        words += (["cuda-allocations"] if cuda.allocations else []) + (
            ["cuda-all-calls"] if cuda.all_calls else []
        )
        words += ["cuda-whole-graphs"] if cuda.graph_level == "graph" else []
        words += ["cuda-graph-nodes"] if cuda.graph_level == "node" else []
        variables["RANKTAPE_CUDA_FLUSH_MS"] = str(cuda.flush_ms)
        variables["RANKTAPE_CUDA_STALL_MS"] = str(cuda.stall_ms)
    if sources.osrt_threshold_ns is not None:
        variables["RANKTAPE_OSRT_NS"] = str(sources.osrt_threshold_ns)
    for name, domains in (
        ("ONLY", sources.only_domains),
        ("OTHER_THAN", sources.other_than_domains),
    ):
        if domains:
            variables[f"RANKTAPE_{name}_DOMAINS"] = (
                "".join(f"\n{domain}" for domain in domains) + "\n"
            )
    variables["RANKTAPE_PYTHON_HZ"] = f"{sources.python_hz:g}"
    return variables | {"RANKTAPE_TRACE": ",".join(words) or "none"}


def installation_variables() -> dict[str, str]:
    """Where this node has ranktape."""
    from ranktape.record.copier import SCRIPT  # not at the top: it needs Linux

    return {
        "RANKTAPE_RECORDER": str(find_recorder()),
        "RANKTAPE_PYTHON": sys.executable,
        "RANKTAPE_COPIER": str(SCRIPT),
    }


def recording_variables(
    environ: Mapping[str, str], sources: Sources, run: Path | None, spool_root: Path | None
) -> dict[str, str]:
    """What to set, besides PYTHONPATH and the part's name. An empty value undoes an outer one."""
    variables = {name: "" for name in _OWN_VARIABLES if name in environ} | installation_variables()
    recorder = variables["RANKTAPE_RECORDER"]
    variables |= {
        "RANKTAPE_OUTPUT": str(run or ""),
        "RANKTAPE_PYTORCH": sources.pytorch,
        "RANKTAPE_AGENT": str(AGENT_FOLDER) if sources.needs_agent else "",
        "RANKTAPE_PYTHONPATH": "set" if environ.get("PYTHONPATH") else "unset",
    }
    variables |= _trace_variables(sources, environ)
    for variable, is_wanted in sources.injections.items():
        if not is_taken(variable, environ) and (is_wanted or variable in environ):
            variables[variable] = recorder if is_wanted else ""
    if spool_root:
        variables["RANKTAPE_SPOOL"] = str(spool_root)
    return variables


def load_recorder() -> ctypes.CDLL:
    """Loads the recorder for its helper functions, without starting to record."""
    try:
        return ctypes.CDLL(str(find_recorder()))
    except OSError as error:
        raise RanktapeError(f"cannot load the recorder: {error}. Install ranktape again.") from None


def masked_command(command: Sequence[str]) -> str:
    """The command as it may be stored. The recorder masks it, as it does each process's own."""
    mask = load_recorder().ranktape_mask_command
    mask.restype = ctypes.c_size_t
    mask.argtypes = (ctypes.c_char_p, ctypes.c_size_t) * 2
    arguments = b"".join(os.fsencode(argument) + b"\0" for argument in command)
    buffer = ctypes.create_string_buffer(8192)
    size = mask(arguments, len(arguments), buffer, len(buffer))
    masked = buffer.raw[:size].removesuffix(b"\0")
    return shlex.join(masked.decode("utf-8", "backslashreplace").split("\0"))
