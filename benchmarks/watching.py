"""What the benchmarks share: their inputs, nsys, a job for it, and watching a command."""

import argparse
import compileall
import contextlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import ranktape

HERE = Path(__file__).parent
NSYS_PROFILE = ["profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none"]

_LISTING_S = 0.4


def find_nsys() -> str:
    nsys = shutil.which("nsys", path=HERE.parent / ".peers/nsys/bin") or shutil.which("nsys")
    if not nsys:
        sys.exit("nsys is needed: put it on the PATH, or run .ci/install-peers nsys")
    return nsys


def add_folder_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for the next run")


@contextlib.contextmanager
def working_folder(options: argparse.Namespace) -> Iterator[Path]:
    compileall.compile_dir(Path(ranktape.__file__).parent, quiet=1)
    # A spool's copier outlives a killed job, and may still be writing.
    with TemporaryDirectory(ignore_cleanup_errors=True) as temporary:
        folder = (options.folder or Path(temporary)).absolute()
        folder.mkdir(exist_ok=True)
        yield folder


def made_once(path: Path, make: Callable[[Path], object]) -> None:
    if not path.exists():
        with TemporaryDirectory(dir=path.parent) as folder:
            make(Path(folder, path.name))
            Path(folder, path.name).rename(path)


def forget_summaries(run: Path) -> None:
    """The next command is then the run's first."""
    for summaries in run.glob("parts/*/summaries"):
        shutil.rmtree(summaries)


def build_job(folder: Path, name: str = "nested_ranges", *flags: str) -> Path:
    include, program = str(files("nvidia.cu13") / "include"), folder / "job"
    source = HERE / f"{name}.c"
    subprocess.run(["cc", "-O2", *flags, "-I", include, source, "-o", program, "-ldl"], check=True)
    return program


def run_watched(command: Sequence[object], log: Path) -> int:
    """Returns the most memory that all the command's processes held together."""
    peak = 0
    with log.open("ab") as out:
        process = subprocess.Popen(list(map(str, command)), stdout=out, stderr=out, cwd=log.parent)
        family, listed = [first := psutil.Process(process.pid)], time.monotonic()
        while process.poll() is None:
            # Listing reads all of /proc, and at every look would take a fifth of a core.
            if time.monotonic() - listed > _LISTING_S:
                with contextlib.suppress(psutil.Error):
                    family, listed = [first, *first.children(recursive=True)], time.monotonic()
            peak = max(peak, sum(map(_resident_bytes, family)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    if process.returncode:
        sys.exit(f"{command[0]} failed:\n{log.read_text()}")
    return peak


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def run_timed(command: Sequence[object], log: Path) -> tuple[float, int]:
    """Its seconds, and its peak memory."""
    began = time.perf_counter()
    peak = run_watched(command, log)
    return time.perf_counter() - began, peak
