"""The report and the page of a run that has just been collected from a job's pods."""

import shlex
import sys
from pathlib import Path

from ranktape.app.messages import say
from ranktape.app.reporting import analyse, page_of
from ranktape.importers.inputs import InputSet
from ranktape.model.opening import with_model
from ranktape.parallel import Resources, Workers
from ranktape.render.files import replacing
from ranktape.render.progress import ShownProgress
from ranktape.render.report_text import write_report
from ranktape.runformat.naming import PAGE_FILE
from ranktape.runformat.part import Part, list_parts


def report_collected(folder: Path, parts: list[Part]) -> None:
    """The folder may hold earlier jobs too. The newest one with any of `parts` is reported."""
    own = {part.path for part in parts}
    with ShownProgress(sys.stderr) as progress:
        loaded = InputSet(list_parts(folder.absolute()), progress, Workers(Resources()))
        jobs = [
            job for job in loaded.jobs if any(launch.part.path in own for launch in job.launches)
        ]
        analysis = analyse(with_model(loaded.open(jobs[-1] if jobs else None)), progress)
    with analysis.run:
        write_report(analysis.report(), sys.stdout)
        sys.stdout.flush()
        page = page_of(analysis)
    with replacing(folder / PAGE_FILE) as draft:
        draft.write_bytes(page.encode(errors="backslashreplace"))
    name = shlex.quote(str(folder))
    say(f"the run is in {name}. Open {name}/{PAGE_FILE}, or run: ranktape view {name}")
