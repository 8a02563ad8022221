"""Who holds the tensors, in words for the terminal and the page."""

from collections.abc import Iterator

from rich.console import RenderableType

from ranktape.analysis.memory.words import TITLES, growth_sentence, most_telling, part_name, place
from ranktape.analysis.report import DeviceHolders, HolderRow, HoldersAt
from ranktape.render.blocks import heading, new_table, plain, rows_left_out
from ranktape.util.wording import size

_PARTS = 2  # of a holder
_SMALL_SHARE = 0.005  # of the peak, which would be shown as 0%
_GAPS = "The events cover only part of the job, so the peak is that part's."
_PARTIAL = "Tensors that are older than the recorded events may be missing."


def holder_blocks(rows: list[DeviceHolders], most: int) -> Iterator[RenderableType]:
    shown = most_telling(rows)
    for row in shown[:most]:
        yield heading("Who holds the tensors", place(row))
        titles, lines = holder_table(row)
        table = new_table(*titles, text=("holder",))
        table.add_column(f"most of it, {titles[0]}", overflow="fold")
        for *cells, parts in lines:
            table.add_row(*cells, plain(parts, "dim"))
        yield table
        yield from map(plain, holder_notes(row))
    yield from rows_left_out(len(shown), most)


def holder_table(row: DeviceHolders) -> tuple[list[str], list[list[str]]]:
    """The moments' titles; and for each holder its title, its bytes at each, and its parts."""
    moments: dict[str, HoldersAt] = {"at the peak": row["peak"], "at the end": row["end"]}
    if row["out_of_memory"]:
        moments = {"when refused": row["out_of_memory"], **moments}
    by_holder = [{own["holder"]: own for own in at["holders"]} for at in moments.values()]
    least = _SMALL_SHARE * row["peak"]["bytes"]
    holders = [
        own["holder"] for at in moments.values() for own in at["holders"] if own["bytes"] >= least
    ]
    lines = [
        [
            TITLES[holder],
            *(size(at[holder]["bytes"]) if holder in at else "-" for at in by_holder),
            _parts(by_holder[0].get(holder)),
        ]
        for holder in dict.fromkeys(holders)
    ]
    return list(moments), [*lines, ["all", *(size(at["bytes"]) for at in moments.values()), ""]]


def holder_notes(row: DeviceHolders) -> Iterator[str]:
    if row["growth"]:
        yield growth_sentence(row["growth"])
    if row["has_gaps"]:
        yield _GAPS
    if not row["is_whole"]:
        yield _PARTIAL


def _parts(holder: HolderRow | None) -> str:
    parts = holder["parts"][:_PARTS] if holder else []
    if holder and parts and parts[0]["bytes"] >= (1 - _SMALL_SHARE) * holder["bytes"]:
        return part_name(parts[0])
    return ", ".join(f"{size(part['bytes'])} {part_name(part)}" for part in parts)
