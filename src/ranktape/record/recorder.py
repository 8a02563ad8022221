"""The native recorder's file, and the variables that load it into a job."""

import ctypes
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ranktape.diagnostics import Diagnostic
from ranktape.errors import RanktapeError

NVTX_VARIABLE = "NVTX_INJECTION64_PATH"
AGENT_FOLDER = Path(__file__).parents[1] / "agent" / "boot"

_LIBRARY_NAME = "libranktape.so"
_OWN_VARIABLES = ("RANKTAPE_PART", "RANKTAPE_TOKEN", "RANKTAPE_PYTHON", "RANKTAPE_COPIER")


@dataclass(frozen=True)
class Sources:
    """What to record."""

    nvtx: bool = True
    pytorch: str = "operators"  # or "phases", or "none"
    unavailable: tuple[str, ...] = ()  # asked for, and beyond this version

    def shortfalls(self, environ: Mapping[str, str]) -> list[Diagnostic]:
        """What was asked for and will not be recorded."""
        notes = []
        if self.unavailable:
            notes.append(Diagnostic("source_unavailable", ", ".join(self.unavailable)))
        if self.nvtx and _nvtx_is_taken(environ):
            notes.append(Diagnostic("nvtx_taken", Path(environ[NVTX_VARIABLE]).name))
        return notes


def find_recorder() -> Path:
    if sys.platform != "linux":
        raise RanktapeError("recording needs Linux. On this system ranktape only reads runs.")
    given = os.environ.get("RANKTAPE_RECORDER")
    # An editable install has the sources in one folder and the library in another.
    folders = sys.modules["ranktape"].__path__
    candidates = [Path(folder, "lib", _LIBRARY_NAME) for folder in folders]
    for path in [Path(given).absolute()] if given else candidates:
        if path.is_file():
            return path
    if given:
        raise RanktapeError(f"RANKTAPE_RECORDER names {given}, which is no file. Unset it.")
    raise RanktapeError(f"the recorder is missing from {candidates[0]}. Install ranktape again.")


def _nvtx_is_taken(environ: Mapping[str, str]) -> bool:
    return Path(environ.get(NVTX_VARIABLE) or _LIBRARY_NAME).name != _LIBRARY_NAME


def recording_variables(
    environ: Mapping[str, str], sources: Sources, run: Path, spool_root: Path | None
) -> dict[str, str]:
    """What to set, besides PYTHONPATH and the part's name. An empty value undoes an outer one."""
    from ranktape.record.copier import SCRIPT  # not at the top: it needs Linux

    recorder = str(find_recorder())
    variables = {name: "" for name in _OWN_VARIABLES if name in environ}
    variables |= {
        "RANKTAPE_OUTPUT": str(run),
        "RANKTAPE_RECORDER": recorder,
        "RANKTAPE_PYTORCH": sources.pytorch,
    }
    if not _nvtx_is_taken(environ) and (sources.nvtx or NVTX_VARIABLE in environ):
        variables[NVTX_VARIABLE] = recorder if sources.nvtx else ""
    if spool_root:
        variables["RANKTAPE_SPOOL"] = str(spool_root)
        variables["RANKTAPE_PYTHON"] = sys.executable
        variables["RANKTAPE_COPIER"] = str(SCRIPT)
    return variables


def masked_command(command: Sequence[str]) -> str:
    """The command as it may be stored. The recorder masks it, as it does each process's own."""
    path = find_recorder()
    try:
        mask = ctypes.CDLL(str(path)).ranktape_mask_command
    except OSError as error:
        raise RanktapeError(f"cannot load the recorder: {error}. Install ranktape again.") from None
    mask.restype = ctypes.c_size_t
    mask.argtypes = (ctypes.c_char_p, ctypes.c_size_t) * 2
    arguments = b"".join(os.fsencode(argument) + b"\0" for argument in command)
    buffer = ctypes.create_string_buffer(8192)
    size = mask(arguments, len(arguments), buffer, len(buffer))
    masked = buffer.raw[:size].removesuffix(b"\0")
    return shlex.join(masked.decode("utf-8", "backslashreplace").split("\0"))
