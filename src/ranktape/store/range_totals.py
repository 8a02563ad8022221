"""What is kept beside a large file of ranges, so that a report need not read it all.

`tallies` has a row for each name. `landmarks` repeats the ranges of the rarest names, which outline
a loop. Queries reach them through macros, which fall back on the ranges where they are absent.
"""

from collections.abc import Iterable

from ranktape.store.layout import TableFile
from ranktape.store.schema import RANGES, Table
from ranktape.store.schema.columns import END, PROCESS, START, Column, integer

_ALIKE = ("kind", "domain", "name", "style", "detail", "depth")

TALLIES = Table(
    "tallies",
    "Ranges that are alike. Those that never ended are apart, and any depth past 0 is 1.",
    (
        *(PROCESS, START, END),
        *(column for column in RANGES.stored if column.name in _ALIKE),
        integer("calls", "How many"),
        integer("total_ns", "The sum of their lengths"),
        integer("max_ns", "The longest"),
        Column("is_landmark", "boolean", "Whether `landmarks` has them all"),
    ),
)
LANDMARKS = Table("landmarks", "Rows of `ranges`", RANGES.stored)


def tallied_files(files: Iterable[TableFile]) -> tuple[list[TableFile], list[TableFile]]:
    """The tallies and landmarks that come in pairs, and the files of ranges that have none."""
    by_place = {
        (file.path.parent, file.path.name.removeprefix(file.table), file.table): file
        for file in files
    }
    derived: list[TableFile] = []
    plain = []
    for (folder, ending, table), file in by_place.items():
        if table == RANGES.name:
            pair = [by_place.get((folder, ending, table.name)) for table in (TALLIES, LANDMARKS)]
            if all(pair):
                derived += filter(None, pair)
            else:
                plain.append(file)
    return derived, plain
