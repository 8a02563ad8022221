"""What `profile` does after the job: convert, report, and remove what -f replaces."""

import contextlib
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.app.messages import as_typed, say
from ranktape.app.reporter_election import ReporterElection, ReporterRole, is_one_of_many
from ranktape.record import copier
from ranktape.record.collection import Recording
from ranktape.record.forked_call import cause_of
from ranktape.record.limits import SHARE_OF_FREE_SPACE
from ranktape.record.plan import CollectionOptions
from ranktape.runformat.naming import PAGE_FILE
from ranktape.runformat.part import Part, list_parts
from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import temporary_folder

if TYPE_CHECKING:
    from ranktape.analysis.analysis import Analysis
    from ranktape.importers.tape.files import TapeFile

_WORTH_SUMMARISING_BYTES = 16 << 20  # of tapes; less takes the reporter no longer than our start
_RAY_TIMEOUT_S = 10


class TraceLost(RanktapeError):
    pass


def finish(recording: Recording, timeout_s: float) -> ReporterRole:
    """Runs in a child of the supervisor, which abandons it after `timeout_s`."""
    with contextlib.suppress(OSError):  # the conversion meets it again, and explains
        _wait_for_ray(Part(recording.part))
    if recording.spool:
        copier.flush(recording.spool, recording.part)
    part = Part(recording.part)
    if not part.path.is_dir() and not (recording.spool and recording.spool.is_dir()):
        raise TraceLost(f"the trace is lost: {as_typed(part.run)} was removed.")
    if not _wraps_one_rank(part) and not recording.was_reported:
        _report(recording, part, prints=True)
        return ReporterRole.REPORT
    _convert(part)
    if recording.was_reported:
        return ReporterRole.NONE
    with ReporterElection(part, recording.options.output or "").role(
        recording.status, timeout_s
    ) as role:
        if role in (ReporterRole.REPORT, ReporterRole.RENEW):
            _report(recording, part, prints=role is ReporterRole.REPORT)
    return role


def _wait_for_ray(part: Part) -> None:
    """Ray ends a job's workers after its driver, and other nodes' last copies follow that."""
    from ranktape.importers.tape.files import find_tapes

    def live_tapes() -> list["TapeFile"]:
        return [tape for tape in find_tapes(part)[0] if tape.alive]

    if part.end and not part.end.job_goes_on and any(map(_is_ray_workers, live_tapes())):
        deadline = time.monotonic() + _RAY_TIMEOUT_S
        while live_tapes() and time.monotonic() < deadline:
            time.sleep(0.1)


def _is_ray_workers(tape: "TapeFile") -> bool:
    from ranktape.importers.tape.facts import read_facts

    with contextlib.suppress(OSError), tape.path.open("rb", buffering=0) as file:
        return bool(read_facts(tape, file).process.work)
    return False


def _convert(part: Part) -> None:
    """Each supervisor converts its own tapes. One bar is enough for all."""
    from ranktape.importers.part import load_part, unconverted_bytes
    from ranktape.render.progress import ShownProgress
    from ranktape.util.progress import Progress

    is_quiet = part.facts and part.facts.identity.rank and is_one_of_many(part.facts.identity)
    with ShownProgress(sys.stderr) as shown, temporary_folder() as scratch:
        progress = Progress() if is_quiet else shown
        progress.begin("Converting tapes", size := unconverted_bytes(part))
        load_part(part, scratch, progress, live=False)
    if size >= _WORTH_SUMMARISING_BYTES and not unconverted_bytes(part):
        _summarise(part)


def _summarise(part: Part) -> None:
    """Spares the reporter this rank's events. Whatever fails here, it meets again and explains."""
    from ranktape.importers.inputs import InputSet
    from ranktape.model.opening import store_process_summaries
    from ranktape.util.progress import Progress

    with contextlib.suppress(OSError, RanktapeError):
        loaded = InputSet([part], Progress())
        store_process_summaries(loaded.open(loaded.job_of(part.path)))


def _report(recording: Recording, part: Part, prints: bool) -> None:
    from ranktape.app.overwriting import overwrite_with
    from ranktape.app.reporting import analyse
    from ranktape.importers.inputs import InputSet
    from ranktape.model.opening import with_model
    from ranktape.parallel import Resources, Workers
    from ranktape.render.progress import ShownProgress
    from ranktape.render.report_text import write_report

    # While the job goes on, the cores and the memory are its own.
    workers = Workers(Resources() if part.end and not part.end.job_goes_on else None)
    overwrite, exports = recording.options.overwrite, list(recording.options.exports)
    with ShownProgress(sys.stderr) as progress:
        loaded = InputSet(list_parts(part.run), progress, workers)
        job = loaded.job_of(part.path)
        if overwrite and job:
            overwrite = overwrite_with(loaded, job, part)
        run = with_model(loaded.open(job))
        analysis = analyse(run, progress)
    report = analysis.report()
    unsaid = [row for row in report["diagnostics"] if row["code"] not in recording.said]
    with contextlib.suppress(OSError, AttributeError):  # stderr may be closed
        if prints:
            sys.stderr.write("\n")
            write_report({**report, "diagnostics": unsaid}, sys.stderr)
            sys.stderr.write("\n")
    with run:
        if recording.options.stats and prints:
            from ranktape.app.job_exports import print_stats

            print_stats(run)
        if exports:
            from ranktape.app.job_exports import export_job

            with ShownProgress(sys.stderr) as progress:
                export_job(part, exports, overwrite, progress)
        _write_page(part, recording.options, analysis)


def _write_page(part: Part, options: CollectionOptions, analysis: "Analysis") -> None:
    """The page comes last, and no failure of its own may cost anything else."""
    path, cap_bytes = part.run / PAGE_FILE, options.most_bytes
    with contextlib.suppress(OSError):
        path.unlink()  # an earlier job's would be taken for this one's
    if not options.writes_page:
        return
    try:
        from ranktape.app.reporting import page_of
        from ranktape.render.files import replacing

        page = page_of(analysis).encode(errors="backslashreplace")
        if cap_bytes and _size_of(part.path) + len(page) > cap_bytes:
            raise RanktapeError("--max-size leaves no room for it")
        disk = shutil.disk_usage(part.run)
        if cap_bytes is None and disk.total and len(page) > SHARE_OF_FREE_SPACE * disk.free:
            raise RanktapeError("cannot write it in ranktape's share of the disk's free space")
        with replacing(path, drafts=part.path) as draft:
            draft.write_bytes(page)
    except Exception as error:
        again = f"ranktape report {shlex.quote(as_typed(part.run))} -o {PAGE_FILE}"
        say(f"the page was not written ({cause_of(error)}). To make it, run: {again}")
    else:
        say(f"to see this as a page, open {as_typed(path)}")


def _size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def discard(recording: Recording) -> None:
    """After a command that never ran. A rank's part stays, to say what became of the rank."""
    part = Part(recording.part)
    if not _wraps_one_rank(part) and not recording.spool:
        shutil.rmtree(part.path)
        part.path.parent.rmdir()  # fails if the run holds anything else
        part.run.rmdir()


def _wraps_one_rank(part: Part) -> bool:
    return part.facts is not None and part.facts.identity.rank is not None
