"""NVIDIA's headers and libraries, and the doubles in tests/doubles built against them."""

import functools
import re
from importlib.resources import files

import pytest

from ranktape.record.recorder import has_gpu_driver
from support.commands import PROGRAMS, ROOT, run
from support.native import building, sanitized_recorder
from support.peers import require
from support.runs import recording

DOUBLES = ROOT / "tests" / "doubles"
NEWEST = "13.5"
FAMILIES = ("Kernel", "Memcpy", "MemcpyPtoP", "Memset", "Synchronization", "Memory", "GraphTrace")
UUIDS = ["a0a0a0a0-a0a0-a0a0-a0a0-a0a0a0a0a0a0", "a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"]

# CUDA 11.8's headers keep the structs of earlier releases, which came in no wheel.
_EARLIER_STRUCTS = {
    "11.0": {"Kernel": 5, "Memcpy": 3, "MemcpyPtoP": 2, "Memset": 2, "Memory": 2},
    "11.2": {"Kernel": 6, "Memcpy": 4, "MemcpyPtoP": 3, "Memset": 3, "Memory": 2},
}


def wheel_file(peer, pattern):
    folder = ROOT / ".peers" / peer
    require((folder / ".installed").exists(), f"{peer}; run .ci/install-peers {peer}")
    return min(folder.rglob(pattern), key=lambda path: len(path.name))


def _header(version, name):
    return wheel_file("cuda-11.8" if version in _EARLIER_STRUCTS else f"cuda-{version}", name)


def header_flags(version):
    """The include folders, and a macro for the struct that each kind of record has there."""
    folders = [_header(version, name).parent for name in ("cupti.h", "cuda.h")]
    folders.append(_header(version, "crt").parent)
    text = _header(version, "cupti_activity.h").read_text()
    flags = [word for folder in folders for word in ("-isystem", folder)]
    for family in FAMILIES:
        newest = max(
            re.findall(rf"}} CUpti_Activity{family}(\d*);", text), key=lambda n: int(n or 0)
        )
        number = _EARLIER_STRUCTS.get(version, {}).get(family, newest)
        flags.append(f"-D{family}=CUpti_Activity{family}{number}")
    return flags


@functools.cache
def callback_ids(version):
    """{name: (domain, id)}"""
    return {
        name: (domain, int(number))
        for domain, api in enumerate(("driver", "runtime"), 1)
        for name, number in re.findall(
            r"_TRACE_CBID_(_*cu\w+) *= *(\d+)", _header(version, f"cupti_{api}_cbid.h").read_text()
        )
    }


class Machine:
    """A simulated machine with two GPUs: the doubles, and the programs that run on them."""

    def __init__(self, version, sanitizers):
        self.version, self.sanitizers = version, sanitizers
        with building(sanitizers) as root:
            self.folder = root / f"cuda-{version}"
            self.folder.mkdir(exist_ok=True)
            names = [
                f'[{d}][{id_}] = "{name}",' for name, (d, id_) in callback_ids(version).items()
            ]
            (self.folder / "callback_names.h").write_text("\n".join(names))
        self._driver = self._build(DOUBLES / "driver.c", "libcuda.so.1")
        self.cupti = self._build(DOUBLES / "cupti.c", "libfake-cupti.so", self._driver)

    def _build(self, source, name, *more, version=None):
        built = self.folder / name
        sources = [source, *DOUBLES.glob("*.h"), *PROGRAMS.glob("*.h")]
        with building(self.sanitizers):
            if not built.exists() or built.stat().st_mtime < max(
                it.stat().st_mtime for it in sources
            ):
                flags = [
                    "-O2",
                    "-g",
                    "-Wall",
                    "-Wextra",
                    "-Werror",
                    "-pthread",
                    "-fPIC",
                    "-rdynamic",
                ]
                flags += [f"-fsanitize={self.sanitizers}"] if self.sanitizers else []
                flags += ["-shared", f"-Wl,-soname,{name}"] if ".so" in name else []
                flags += [*header_flags(version or self.version), "-I", DOUBLES, "-I", self.folder]
                flags += ["-I", PROGRAMS, "-isystem", files("nvidia.cu13") / "include"]
                run("cc", *flags, source, *more, "-o", built, "-ldl", f"-Wl,-rpath,{self.folder}")
        return built

    def program(self, source, name=None):
        return self._build(source, name or source.stem, self._driver)

    @functools.cached_property
    def job(self):
        return self.program(PROGRAMS / "gpu_job.c")

    @functools.cached_property
    def env(self):
        """Makes any process find the doubles."""
        variables = {"LD_LIBRARY_PATH": str(self.folder), "RANKTAPE_CUPTI": str(self.cupti)}
        if not self.sanitizers:
            self._build(DOUBLES / "nvml.c", "libnvidia-ml.so.1", version=NEWEST)
            self._build(DOUBLES / "dcgm.c", "libdcgm.so.4")
        return variables

    def recording(self, run_name="run"):
        """The least variables that record CUDA, with a recorder that is sanitized like the rest."""
        variables = recording(run_name, self.sanitizers and sanitized_recorder(self.sanitizers))
        return self.env | variables | {"CUDA_INJECTION64_PATH": variables["NVTX_INJECTION64_PATH"]}


@functools.cache
def machine(version=NEWEST, sanitizers=""):
    return Machine(version, sanitizers)


def call(name, kernel_ns=None, communicator=10, peer=-1):
    """The script of gpu_job.c for a call of NCCL's."""
    launch = f"driver_launch ncclDevKernel_{name} {kernel_ns}" if kernel_ns else ""
    return f"nccl nccl{name} {communicator} 64 {peer} {launch} nccl_pop"


def group(*calls, kernel_ns=None):
    launch = f"driver_launch ncclDevKernel_Fused {kernel_ns}" if kernel_ns else ""
    return (
        f"nccl_push ncclGroupStart nccl_pop {' '.join(calls)} "
        f"nccl_push ncclGroupEnd {launch} nccl_pop"
    )


def torch_job(*arguments):
    """The arguments of a Python that runs tests/programs/gpu_torch.py."""
    library = machine().program(PROGRAMS / "gpu_job.c", "libgpu_job.so")
    return [PROGRAMS / "gpu_torch.py", library, *arguments]


def require_no_gpu():
    if has_gpu_driver():
        pytest.skip("this is about a machine with no GPU")
