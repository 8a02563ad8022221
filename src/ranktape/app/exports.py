"""Writes a run in another tool's format."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ranktape.util.progress import Progress

if TYPE_CHECKING:
    from ranktape.store.run import Run

SUFFIXES = {"sqlite": ".sqlite", "perfetto": ".pftrace"}


def export_to(path: Path, type_: str, run: "Run", lazy: bool = True) -> None:
    from ranktape.render.files import replacing
    from ranktape.render.progress import ShownProgress

    with ShownProgress(sys.stderr) as progress, replacing(path) as draft:
        write_export(draft, type_, run, progress, lazy)


def write_export(path: Path, type_: str, run: "Run", progress: Progress, lazy: bool = True) -> None:
    progress.begin("Exporting", 0)
    if type_ == "sqlite":
        from ranktape.compat.nsys.sqlite.export import write_sqlite

        run.with_spill_limit(lambda: write_sqlite(run, path, lazy))
    else:
        from ranktape.render.perfetto.export import write_perfetto

        run.with_spill_limit(lambda: write_perfetto(run, path))
