"""Under `monitor`: has the ranks record some steps in full, and keeps those as a run of their own.

Any node's verdict may ask for steps, through a file in the run that every wrapper reads.
"""

import contextlib
import os
import shutil
import time
from dataclasses import asdict
from pathlib import Path

from ranktape.record.control import Control
from ranktape.record.limits import SHARE_OF_FREE_SPACE
from ranktape.record.tape_copy import TapeCopy
from ranktape.runformat.files import is_held, write_json
from ranktape.runformat.history import HISTORY_SUFFIX, REQUEST_FILE, kept_name
from ranktape.runformat.part import END_FILE, Part, PartEnd
from ranktape.runformat.tape_format import TAPE_SUFFIX
from ranktape.util.limits import read_json

_LAST_RANK_NS = 5 * 10**8  # by which a node's ranks may end the same step apart
_FIRST_KEPT, _LAST_KEPT = 8, 8  # of a job's stretches; those between them give way
_HELPERS_KEPT, _HELPER_AGE_S = 64, 600


def ask_for_steps(run: Path, first: int, end: int) -> None:
    write_json(run / REQUEST_FILE, {"first": first, "end": end, "asked_ns": time.time_ns()})


class FullSteps:
    def __init__(self, part: Part, control: Control, run: Path, most_bytes: float) -> None:
        """`run` is where the requests are, and `most_bytes` the most that one stretch may take."""
        self._run, self._most_bytes = run, most_bytes
        self._part, self._page = part, control.page
        self._kept_ns = 0  # the start of the last stretch that was kept
        self._seen = (0, 0)  # the first step and the start of the stretch at the last tick
        self._kept: list[Path] = []
        self._obeyed = self._request()  # an earlier job's

    @property
    def is_busy(self) -> bool:
        return bool(self._page.detail_began_ns != self._kept_ns)

    def tick(self, is_last: bool = False) -> None:
        page, now_ns = self._page, time.time_ns()
        began_ns, ended_ns = page.detail_began_ns, page.detail_ended_ns
        (seen_step, seen_ns), self._seen = self._seen, (page.detail_step, began_ns)
        if seen_ns not in (began_ns, self._kept_ns):  # the next began before this one was kept
            self._keep(seen_step, seen_ns)
        if self.is_busy and ended_ns > began_ns and (is_last or now_ns > ended_ns + _LAST_RANK_NS):
            self._kept_ns = began_ns
            self._keep(page.detail_step, began_ns)
        if (request := self._request()) and request != self._obeyed:
            self._obeyed = request
            page.first_detailed, page.end_detailed = request[:2]

    def _request(self) -> tuple[int, int, int] | None:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            asked = read_json(self._run / REQUEST_FILE)
            return int(asked["first"]), int(asked["end"]), int(asked["asked_ns"])
        return None

    def _tapes(self) -> list[Path]:
        return list((self._part.spool or self._part.path / "tapes").glob("*" + TAPE_SUFFIX))

    def _keep(self, first_step: int, began_ns: int) -> None:
        """The copies are whole tapes. Whoever reads them leaves out what came before."""
        tapes = [tape for tape in self._tapes() if _was_written(tape, began_ns)]
        size = sum(tape.stat().st_size for tape in tapes)
        if size > min(
            SHARE_OF_FREE_SPACE * shutil.disk_usage(self._part.run).free, self._most_bytes
        ):
            return
        kept = Part(self._part.run / kept_name(first_step) / "parts" / self._part.path.name)
        # Hidden until it is whole, since a reader converts what it finds for good.
        draft = Part(kept.path.with_name(f".{kept.path.name}"))
        try:
            draft.create(self._part.facts, None)
            (draft.path / "tapes").mkdir(exist_ok=True)
            for tape in tapes:
                copy = TapeCopy(tape, draft.path / "tapes" / tape.name)
                copy.update()
                copy.finish()
            now_ns = time.time_ns()
            end = PartEnd(now_ns, 0, job_goes_on=True, keep_ns=now_ns - began_ns)
            write_json(draft.path / END_FILE, asdict(end))
            shutil.rmtree(kept.path, ignore_errors=True)  # an earlier attempt's
            draft.path.rename(kept.path)
        finally:
            shutil.rmtree(draft.path, ignore_errors=True)
        self._kept.append(kept.path)
        if len(self._kept) > _FIRST_KEPT + _LAST_KEPT:
            _remove(self._kept.pop(_FIRST_KEPT))

    def drop_old_helpers(self) -> None:
        """A loader starts new workers in each epoch, and each leaves a tape."""
        helpers = sorted(
            (tape.stat().st_mtime, tape)
            for tape in (self._part.path / "tapes").glob("*" + TAPE_SUFFIX)
            if not tape.with_suffix(HISTORY_SUFFIX).exists() and not is_held(tape)
        )
        for ended_s, tape in helpers[_HELPERS_KEPT:-_HELPERS_KEPT]:
            if ended_s < time.time() - _HELPER_AGE_S:
                tape.unlink()


def _was_written(tape: Path, since_ns: int) -> bool:
    with contextlib.suppress(OSError):
        return is_held(tape) or tape.stat().st_mtime_ns > since_ns
    return False


def _remove(part: Path) -> None:
    shutil.rmtree(part, ignore_errors=True)
    with contextlib.suppress(OSError):  # another node's part is still there
        os.rmdir(part.parent)
        os.rmdir(part.parents[1])
