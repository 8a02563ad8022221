"""Finds the installed versions of nsys."""

import contextlib
import functools
import glob
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

_ROOTS = (
    "/opt/nvidia/nsight-systems*/*",
    "/opt/nvidia/nsight-compute/*/host",
    "/opt/nvidia/hpc_sdk/*/*/profilers/Nsight_Systems",
    "/opt/nvidia/hpc_sdk/*/*/profilers/*/Nsight_Systems",
    "/usr/local/cuda*/nsight-systems*",
    "/usr/local/cuda*/NsightSystems*",
    "/usr/lib/nsight-systems",
    "/usr/lib/*/nsight-systems",
    "$CUDA_HOME/nsight-systems*",
    "$CONDA_PREFIX/nsight-compute*/host",
    "$CONDA_PREFIX/nsight-compute/*/host",
    "~/nsight-systems*",
    "$ProgramFiles/NVIDIA Corporation/Nsight Systems*",
)
_VERSION = re.compile(r"version (\d{4}(?:\.\d+){1,2})")
_TIMEOUT_S = 20


@dataclass(frozen=True)
class Installation:
    nsys: Path
    version: tuple[int, ...]

    @property
    def name(self) -> str:
        return ".".join(map(str, self.version))

    @property
    def importer(self) -> Path | None:
        """The program that makes a report of a .qdstrm."""
        return next(iter(sorted(self.nsys.parent.parent.glob("*/QdstrmImporter*"))), None)


def find_installations() -> list[Installation]:
    """Newest first. RANKTAPE_NSYS, a list of programs like PATH, takes the place of the search."""
    if "RANKTAPE_NSYS" in os.environ:
        programs = os.environ["RANKTAPE_NSYS"].split(os.pathsep)
    else:
        programs = os.get_exec_path()
        for root in _ROOTS:
            programs += sorted(
                glob.glob(os.path.expandvars(os.path.expanduser(root)) + "/target-*/nsys*")
            )
    programs = [
        shutil.which("nsys", path=program) or "" if os.path.isdir(program) else program
        for program in programs
    ]
    named = (Path(program).resolve() for program in programs if program)
    distinct = dict.fromkeys(
        path for path in named if "RANKTAPE_NSYS" in os.environ or path.stem == "nsys"
    )
    found = filter(None, map(_probe, distinct))
    return sorted(found, key=lambda installation: installation.version, reverse=True)


@functools.cache
def _probe(program: Path) -> Installation | None:
    """A script that calls itself nsys may be a shim for ranktape, and gives no such version."""
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.check_output(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            timeout=_TIMEOUT_S,
        )
        if match := _VERSION.search(answer.decode(errors="replace")):
            return Installation(program, tuple(map(int, match[1].split("."))))
    return None
