"""What `profile` does, in a child, when the job's steps stall: say why, once."""

import contextlib
import hashlib
import time
from pathlib import Path

from ranktape.app.messages import say
from ranktape.record.stalls import Stall
from ranktape.runformat.part import END_FILE, Part, list_parts

_TURN_S = 10
_GPU_FLUSH_S = 35  # a stuck kernel's start is written only after 30 s with no launch


def explain_stall(part_path: Path, run_name: str, still_s: float) -> Stall:
    parts = list_parts(Part(part_path).run)
    folder = next(part.path for part in parts if not (part.path / END_FILE).exists())
    # Through this file, the supervisors that do not look learn that their GPUs should be flushed.
    mark = folder / "stall-unexplained"
    if not _takes_turn(folder):
        is_marked = mark.exists() and mark.stat().st_mtime > time.time() - still_s
        return Stall.UNEXPLAINED if is_marked else Stall.HEALTHY
    stall = _look(parts, part_path, run_name)
    if stall != Stall.HEALTHY:
        with contextlib.suppress(OSError):
            mark.touch()
    return stall


def _look(parts: list[Part], part_path: Path, run_name: str) -> Stall:
    from ranktape.analysis.failures import find_failures
    from ranktape.analysis.kinds import kind_named
    from ranktape.importers.inputs import InputSet
    from ranktape.model.opening import with_model
    from ranktape.util.progress import Progress

    loaded = InputSet(parts, Progress())
    if not (job := loaded.job_of(part_path)):
        return Stall.UNEXPLAINED
    with with_model(loaded.open(job)) as run:
        # A GPU's first buffer may still be out, so there may be no row in `devices` yet.
        [(attempt, gpus)] = run.sql(
            "select max(attempt), (select count(cupti_version) from processes) from ranks"
        )
        findings = find_failures(run, attempt or 0)
    fault = next((finding for finding in findings if finding.is_fault), None)
    # A job that blocks between steps may mean to, so it is told of, and still watched.
    said = fault or next((note for note in findings if note.details.get("is_blocked")), None)
    if not said:
        is_busy = any(kind_named(finding.kind).explains_stall for finding in findings)
        return Stall.HEALTHY if is_busy else Stall.UNEXPLAINED
    details = said.details
    if gpus and details["reason"] == "all_entered" and details["seconds"] < _GPU_FLUSH_S:
        return Stall.UNEXPLAINED
    place = details.get("collective") if fault else said.where
    subject = ascii((attempt, said.kind, said.ranks, place))
    mark = f"stall-said-{hashlib.sha256(subject.encode()).hexdigest()[:16]}"
    if _is_first(min(launch.part.path for launch in job.launches) / mark):
        lines = [f"steps have stalled. {said.summary}", *said.evidence, said.advice]
        lines.append(f"The job is left alone. To look again: ranktape report {run_name}")
        say("\n  ".join(filter(None, lines)))
    return Stall.FAULT if fault else Stall.UNEXPLAINED


def _takes_turn(folder: Path) -> bool:
    """All supervisors notice a stall together, and one is enough to read the whole run."""
    turn = folder / f"stall-turn-{int(time.time() // _TURN_S)}"
    if not _is_first(turn):
        return False
    for earlier in folder.glob("stall-turn-*"):
        if earlier.name < turn.name:
            with contextlib.suppress(OSError):
                earlier.unlink()
    return True


def _is_first(mark: Path) -> bool:
    try:
        mark.touch(exist_ok=False)
    except FileExistsError:
        return False
    except OSError:
        pass  # a message too many is better than none
    return True
