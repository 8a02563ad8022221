"""What `profile --stats` and `--export` add after the report."""

import contextlib
import sys
from pathlib import Path

from ranktape.app.exports import SUFFIXES, write_export
from ranktape.app.messages import say
from ranktape.app.stats_printer import Order, Printer
from ranktape.compat.nsys.answers import Scope
from ranktape.compat.nsys.catalog import DEFAULT_REPORTS, REPORTS, parse_request
from ranktape.compat.nsys.tables.style import parse_style
from ranktape.importers.inputs import InputSet
from ranktape.importers.nsys.formats import is_own_export
from ranktape.model.opening import with_model
from ranktape.render.files import replacing
from ranktape.runformat.part import Part, list_parts
from ranktape.store.run import Run
from ranktape.util.progress import Progress


def print_stats(run: Run) -> None:
    """On stderr, like the report: stdout is the job's."""
    if sys.stderr is None:
        return
    printer = Printer(sys.stderr, quiet=True)
    with contextlib.suppress(OSError):
        for name in DEFAULT_REPORTS:
            order = Order(parse_request(name, REPORTS, "report"), parse_style("column"))
            printer.deliver(order, printer.prepare(run, order, Scope(), Progress()))


def export_job(part: Part, types: list[str], overwrite: bool, progress: Progress) -> None:
    """Exports again if a rank ended meanwhile, since its own export may have come out first."""
    targets = {}
    for type_ in types:
        path = part.run.with_suffix(SUFFIXES[type_])
        if overwrite or type_ != "sqlite" or not path.exists() or is_own_export(path):
            targets[type_] = path
        else:
            say(f"{path} is not ranktape's, so it was kept. Use -f true, or `ranktape export`.")
    exported: set[Path] | None = None
    while targets and (ended := _ended_parts(part.run)) != exported:
        exported = ended
        loaded = InputSet(list_parts(part.run), progress)
        with with_model(loaded.open(loaded.job_of(part.path))) as run:
            for type_, path in targets.items():
                # The draft is in the run, so that a kill leaves nothing among the user's files.
                with replacing(path, drafts=part.path) as draft:
                    write_export(draft, type_, run, progress)
    for path in targets.values():
        say(f"wrote {path}")


def _ended_parts(run: Path) -> set[Path]:
    return {part.path for part in list_parts(run) if part.end is not None}
