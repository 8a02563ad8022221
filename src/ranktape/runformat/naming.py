"""From the user's -o to the run's folder."""

import os
import re
import socket
from collections.abc import Callable, Mapping
from pathlib import Path

RUN_SUFFIX = ".ranktape"

_REPLACED_SUFFIXES = (RUN_SUFFIX, ".nsys-rep", ".qdrep")
_URL = re.compile(r"[a-z][a-z0-9+]+://")
_PATTERN = re.compile(r"%(q\{[^}]*\}|.?)", re.DOTALL)
PAGE_FILE = "report.html"  # in a run, after its job


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def run_folder(name: str) -> Path:
    """`r`, `r.nsys-rep` and `r.qdrep` all name `r.ranktape`."""
    name = name.rstrip("/") or name
    stem = next((name[: -len(s)] for s in _REPLACED_SUFFIXES if name.endswith(s)), name)
    return Path(stem + RUN_SUFFIX)


class OutputPattern:
    """nsys's patterns: %q{VAR}, %h (host), %p (the job's pid), %n (a free number) and %%."""

    def __init__(self, pattern: str, environ: Mapping[str, str], pid: int) -> None:
        self._pattern = pattern
        self._values = {"h": socket.gethostname(), "p": str(pid), "%": "%", "n": ""}
        self._values |= {f"q{{{name}}}": value for name, value in environ.items()}
        self._used = _PATTERN.findall(pattern)

    def warnings(self) -> list[str]:
        return [
            f"-o: {key[2:-1]} is not set, so %{key} stays in the name"
            if key.startswith("q{")
            else f"-o: %{key} is not a pattern, so it stays in the name"
            for key in self._used
            if key not in self._values
        ]

    def expanded(self, number: int = 1) -> str:
        values = self._values | {"n": str(number)}
        return _PATTERN.sub(lambda match: values.get(match[1], match[0]), self._pattern)

    def folder(self, number: int) -> Path:
        return Path(os.getcwd(), run_folder(self.expanded(number)))

    def choose(self, is_usable: Callable[[Path], bool]) -> Path:
        number = 1
        while "n" in self._used and not is_usable(self.folder(number)):
            number += 1
        return self.folder(number)
