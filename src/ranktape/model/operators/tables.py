"""Fills the tables `op_nodes`, `op_calls` and `op_kernels`, a slice at a time."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.parquet as pq

from ranktape.arrays.columns import release_memory
from ranktape.model.compute.rules import Rules, load_rules
from ranktape.model.operators import slices
from ranktape.model.operators.attribute import AttributionContext, OperatorAttributor
from ranktape.model.operators.rank_processes import RankProcess, Window, find_rank_processes
from ranktape.model.operators.work import WorkNames
from ranktape.model.steps.steps import Steps, read_steps
from ranktape.store.database import path_literal
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.schema.operators import OP_CALLS, OP_KERNELS
from ranktape.util.errors import RanktapeError

_BY_NAME = ("kind", "name", "short_name", "tensor_cores")  # joined in by `name_key`
_SOUGHT_BY = ["process_id", "step", "start_ns", "end_ns"]


def add_operator_tables(run: Run) -> None:
    attribute(run, find_rank_processes(run), read_steps(run), load_rules())


def attribute(
    run: Run,
    workers: list[RankProcess],
    steps: dict[int, Steps],
    rules: Rules,
    *,
    prefix: str = "",
    windows: Mapping[int, Window] | None = None,
    domain: str | None = None,
) -> None:
    """`prefix` goes before the tables' names. With `domain`, other NVTX ranges are left out."""
    condition = of_processes(process.process_id for process in workers)
    context = AttributionContext(rules, steps, WorkNames(run, condition, rules))
    stored = [field for field in OP_KERNELS.arrow if field.name not in _BY_NAME]
    try:
        folder = Path(mkdtemp(dir=run.scratch))
        with (
            _writer(folder / "calls", OP_CALLS.arrow) as calls,
            _writer(folder / "kernels", pa.schema([*stored, ("name_key", pa.int64())])) as kernels,
        ):
            for batch in slices.plan_batches(run, workers, windows):
                attributor = OperatorAttributor(context, batch.workers)
                for ranges, work, _ in slices.read_lead_in(run, batch, steps, domain):
                    attributor.remember(ranges, work)
                for ranges, work, cut_ns in slices.read_slices(run, batch, domain):
                    attributed = attributor.attribute(ranges, work, cut_ns)
                    for writer, columns in zip((calls, kernels), attributed, strict=True):
                        writer.write(pa.table(columns, schema=writer.schema), 100_000)
    except OSError as error:
        raise RanktapeError(
            f"cannot write to {run.scratch}: {error.strerror or error}. Set TMPDIR elsewhere."
        ) from None
    _create_views(run, context, folder, prefix)


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    texts = [field.name for field in schema if field.type == pa.string()]
    return pq.ParquetWriter(
        path, schema, compression="lz4", use_dictionary=texts, write_statistics=_SOUGHT_BY
    )


def _create_views(run: Run, context: AttributionContext, folder: Path, prefix: str) -> None:
    with run.connection() as sql:
        sql.register("found_nodes", context.nodes.table())
        sql.register("found_names", context.names.table)
        sql.execute(
            slices.operator_query(
                "views",
                prefix=prefix,
                kernel_columns=", ".join(column.name for column in OP_KERNELS.columns),
                **{
                    table: path_literal(folder / table, run.scratch)
                    for table in ("calls", "kernels")
                },
            )
        )
        sql.unregister("found_nodes")
        sql.unregister("found_names")
    release_memory()
