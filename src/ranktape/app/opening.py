"""Opens inputs with the tables that the verdict is made of, for queries."""

import os
from collections.abc import Sequence

from ranktape.importers.inputs import open_inputs
from ranktape.parallel import Workers
from ranktape.store.run import Run
from ranktape.store.schema import OPERATOR_TABLES
from ranktape.util.errors import RanktapeError
from ranktape.util.progress import Progress


def open_for_analysis(
    inputs: Sequence[str | os.PathLike[str]],
    job: int | str | None = None,
    step_range: str | None = None,
    progress: Progress | None = None,
    workers: Workers | None = None,
) -> Run:
    # The imports are late, since most queries need neither NumPy nor Arrow.
    def derive(run: Run) -> None:
        from ranktape.analysis.tables import add_derived_tables

        add_derived_tables(run)

    def attribute(run: Run) -> None:
        from ranktape.model.operators.tables import add_operator_tables

        add_operator_tables(run)

    run = open_inputs(inputs, job, progress, workers=workers)
    run.derive_on_demand(derive)
    run.derive_on_demand(attribute, OPERATOR_TABLES)
    if step_range is not None:
        from ranktape.model.steps.finder import mark_steps

        try:
            mark_steps(run, step_range)
        except RanktapeError as error:
            run.close()
            raise RanktapeError(f"in {os.fspath(inputs[0])}, {error}") from None
    return run
