"""The files that `monitor` adds to a run."""

import contextlib
import os
import re
from pathlib import Path

from ranktape.runformat.part import Part

HISTORY_SUFFIX = ".steps"  # beside a process's tape, and under the same name
RECORD_BYTES = 168  # of its header too. A last one that is cut short may yet be written over.
FINDINGS_FILE = "findings.jsonl"  # in the run: what was said while the job ran
KEPT_FOLDER = "kept"  # in the run: a run for each stretch of steps that was recorded in full
LEADER_FILE = ".leader"  # in the run: the part whose wrapper speaks for the job
REQUEST_FILE = ".full-steps"  # in the run: the steps that it wants in full
USAGE_FILE = "monitor.json"  # in a part: the CPU time of ranktape's own processes


def history_files(part: Part) -> list[str]:
    """Their names, in the part's `tapes` or still in its spool."""
    names: set[str] = set()
    for folder in filter(None, (part.spool, part.path / "tapes")):
        with contextlib.suppress(OSError):
            names.update(name for name in os.listdir(folder) if name.endswith(HISTORY_SUFFIX))
    return sorted(name for name in names if not name.startswith("."))


def kept_name(first_step: int) -> str:
    """Below the run."""
    return f"{KEPT_FOLDER}/step-{first_step}.ranktape"


def is_kept_name(name: str) -> bool:
    return re.fullmatch(rf"{KEPT_FOLDER}/step-[0-9]{{1,20}}\.ranktape", name) is not None


def kept_runs(run: Path) -> list[Path]:
    found = sorted(run.glob(f"{KEPT_FOLDER}/*"))
    return [path for path in found if is_kept_name(f"{KEPT_FOLDER}/{path.name}")]


def whole_records(size: int) -> int:
    """The bytes, of a history of that size, that will never change."""
    return size - size % RECORD_BYTES
