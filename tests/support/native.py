"""Builds the C programs in tests/programs, and the recorder with sanitizers, under build/."""

import fcntl
import functools
import sys
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from support.commands import PROGRAMS, ROOT, run

BUILD = ROOT / "build" / "tests"


@contextmanager
def building(sanitizers):
    """Test workers run side by side, and take turns here."""
    folder = BUILD / (sanitizers.replace(",", "-") or "plain")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


@functools.cache
def program(name, sanitizers=""):
    source = PROGRAMS / f"{name}.c"
    with building(sanitizers) as folder:
        built = folder / name
        if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
            flags = [
                "-O1",
                "-g",
                "-fno-omit-frame-pointer",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-pthread",
            ]
            flags += [f"-fsanitize={sanitizers}"] if sanitizers else []
            include = files("nvidia.cu13") / "include"
            run("cc", *flags, "-isystem", include, source, "-o", built, "-ldl")
    return built


@functools.cache
def sanitized_recorder(sanitizers):
    cmake = Path(sys.executable).with_name("cmake")
    with building(sanitizers) as folder:
        settings = [f"-DRANKTAPE_SANITIZE={sanitizers}", f"-DPython_EXECUTABLE={sys.executable}"]
        run(cmake, "-S", ROOT, "-B", folder / "recorder", "-DCMAKE_CXX_FLAGS=-O1", *settings)
        run(cmake, "--build", folder / "recorder", "--parallel", "2")
    return folder / "recorder" / "native" / "libranktape.so"
