"""Turns a request for a report or a rule into one query."""

from dataclasses import dataclass, replace
from typing import Any

from ranktape.compat.nsys.catalog import Request
from ranktape.importers.nsys.codes import ID_MASK
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import load_query

# In a single nsys export, ranges keep the ids that nsys would print. Elsewhere those may repeat,
# so ranges are numbered in this order.
RANGE_ORDER = "start_ns, attempt, rank, pid, tid, end_ns desc, range_id"


@dataclass(frozen=True)
class Scope:
    """Which events count, and whether by rank. Times count from the job's start."""

    per_rank: bool = False
    start_ns: int | None = None
    end_ns: int | None = None
    nvtx: str | None = None  # name[@domain][/index], which takes the place of the times


@dataclass(frozen=True)
class Answer:
    query: str  # its rows are in order
    columns: dict[str, str]  # those to show, with DuckDB's types
    note: str = ""


def _query(name: str, **fragments: object) -> str:
    return load_query("compat.nsys", name, **fragments)


def as_nvtx() -> str:
    return _query("as_nvtx")


def job_origin(run: Run) -> int:
    """What nsys calls the session's start."""
    [(origin,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
    return int(origin)


def keeps_range_ids(run: Run) -> bool:
    [(is_one_export,)] = run.sql(
        "select count(distinct part) = 1 and bool_and('nsys_answers' in capabilities) "
        "from processes"
    )
    return bool(is_one_export)


def _range_id(run: Run) -> str:
    return "range_id" if keeps_range_ids(run) else f"row_number() over (order by {RANGE_ORDER})"


def answer(run: Run, request: Request, scope: Scope) -> Answer | None:
    """The report's query, or None if the input lacks what the report is about."""
    kind, flags = request.kind, request.flags
    assert kind is not None
    scope = replace(
        scope,
        start_ns=request.numbers.get("start", scope.start_ns),
        end_ns=request.numbers.get("end", scope.end_ns),
        nvtx=request.nvtx or scope.nvtx,
    )
    origin = job_origin(run)
    filters = _filters(run, scope, origin)
    if (
        kind.name == "nvtx_kern_sum"
        and not run.sql(f"select 1 from ({as_nvtx()}) limit 1").fetchone()
    ):
        return None
    is_nvtx_summary = bool(kind.counted_as) and kind.name.startswith("nvtx")
    uses_nvtx = kind.name.startswith("nvtx") or "nvtx-name" in flags
    kernel_name = (
        "short_name" if "base" in flags else "mangled_name" if "mangled" in flags else "name"
    )
    styles = "'pushpop'" if "pushpop" in kind.name else "'pushpop', 'startend'"
    # nsys ends an open range at the last event that the report at hand has looked at.
    seen = "true" if is_nvtx_summary else f"style in ({styles})"
    seen += f" and {filters['in_window']} and {filters['on_thread']}"
    unfinished = _count_unfinished(run) if uses_nvtx else 0
    sources = _query(
        "sources",
        **filters,
        as_nvtx=as_nvtx(),
        origin=f"{origin}::bigint",
        id_mask=ID_MASK,
        part="rank" if scope.per_rank else "null::integer",
        nvtx_end=_nvtx_end(run, seen, origin, is_nvtx_summary) if unfinished else "null::bigint",
        kernel_name=kernel_name,
        kernels="prefixed_kernels" if "nvtx-name" in flags else "plain_kernels",
        nested_styles=styles,
        range_id="0" if kind.name == "nvtx_kern_sum" else _range_id(run),
    )
    if uses_nvtx and not is_nvtx_summary:
        run.with_spill_limit(lambda: _nest(run, kind.name, sources))
    query = _query(kind.name, sources=sources, id_mask=ID_MASK, **request.numbers)
    if kind.counted_as:
        # A range is labelled after grouping, which takes a quarter off the time.
        label = """, concat(_domain, ':', _name) as "Range" """ if is_nvtx_summary else ""
        query = _query(
            "time_summary", sources=sources, events=query, count=kind.counted_as, range_label=label
        )
    elif kind.picks_memory_work:
        query = _query("longest_memory_work", sources=sources, events=query, **request.numbers)
    types = {
        name: type_
        for name, type_ in run.column_types(query).items()
        if not name.startswith("_") and (scope.per_rank or name != "Rank")
    }
    return Answer(query, types, _about_unfinished(run, unfinished, is_nvtx_summary))


def _nest(run: Run, report: str, sources: str) -> None:
    """Adds the table of containment.py that the report needs."""
    # Imported late: the other reports are done in less time than NumPy takes to load.
    from ranktape.arrays.columns import release_memory
    from ranktape.compat.nsys import containment

    def spans(name: str, **fragments: str) -> containment.SortedSpans:
        return containment.SortedSpans(
            run.sql(_query(name, sources=sources, **fragments)).to_arrow()
        )

    if report == "nvtx_kern_sum":
        ranges = spans("range_spans", columns="label_key, 0::tinyint as id")
        run.add_table(
            "kernels_in_ranges", containment.KernelsInRanges(ranges, spans("kernel_spans"))
        )
    elif report.startswith("nvtx"):
        ranges = spans(
            "range_spans", columns="id, label_key, part, pid::int as pid, tid::int as tid"
        )
        launches = spans("launch_spans", calls="calls") if "proj" in report else None
        run.add_table("nested", containment.family_tree(ranges, launches))
        del ranges, launches
        # In DuckDB's hands it can go to the disk.
        run.sql("create or replace temp table family_tree as from nested; drop view nested")
        release_memory()
    else:
        ranges, launches = (
            spans("range_spans", columns="id"),
            spans("launch_spans", calls="all_calls"),
        )
        run.add_table("innermost", containment.innermost(ranges, launches))


def _count_unfinished(run: Run) -> int:
    """Where there is none, the files' statistics tell it at once."""
    [(count,)] = run.sql(
        f"select count(*) from ({as_nvtx()}) where end_ns is null and style <> 'mark'"
    )
    return int(count)


def _follows_nsys(run: Run) -> bool:
    [(follows_nsys,)] = run.sql("select bool_and('nsys_answers' in capabilities) from processes")
    return bool(follows_nsys)


def _nvtx_end(run: Run, seen: str, origin: int, is_summary: bool) -> str:
    """An expression for the end of a range that has none.

    Its length is unknown, so a summary leaves it out, except that nsys's files get nsys's answers.
    Other reports keep it for the sake of what it contains.
    """
    if _follows_nsys(run):
        [(end_ns,)] = run.sql(
            f"select max(greatest(start_ns, end_ns)) from ({as_nvtx()}) where {seen}"
        )
        return f"{int(end_ns or origin) - origin}::bigint"
    if is_summary:
        return "null::bigint"
    last_signs = run.sql(
        """select process_id, greatest(max(greatest(ranges.start_ns, ranges.end_ns)), max(p.end_ns))
           from ranges join processes as p using (process_id)
           group by process_id having count(ranges.end_ns) < count(*)"""
    )
    cases = " ".join(f"when {key} then {end_ns - origin}::bigint" for key, end_ns in last_signs)
    return f"case process_id {cases} end"


def _about_unfinished(run: Run, count: int, is_summary: bool) -> str:
    if not count:
        return ""
    subject = f"unfinished ranges ({count:,})"
    if _follows_nsys(run):
        return f"{subject} count until the last NVTX event, as in nsys, unless that leaves 0 ns"
    if is_summary:
        return f"{subject} are left out"
    return f"{subject} count until their process was last seen"


def _filters(run: Run, scope: Scope, origin: int) -> dict[str, str]:
    if scope.nvtx is None:
        start_ns, end_ns = (
            None if time_ns is None else origin + time_ns
            for time_ns in (scope.start_ns, scope.end_ns)
        )
        if start_ns is not None and end_ns is not None and start_ns > end_ns:
            raise RanktapeError("the window ends before it starts. Give the earlier time first.")
        return {"in_window": _overlaps(start_ns, end_ns), "on_thread": "true"}
    windows, threads = [], []
    for process_id, pid, tid, start_ns, end_ns in _find_ranges(run, scope.nvtx, scope.per_rank):
        windows.append(f"when {process_id} then {_overlaps(start_ns, end_ns)}")
        # nsys takes a range on the main thread to speak for its process.
        threads.append(f"when {process_id} then {'true' if tid == pid else f'tid = {tid}'}")
    return {
        "in_window": f"case process_id {' '.join(windows)} else false end",
        "on_thread": f"case process_id {' '.join(threads)} else false end",
    }


def _overlaps(start_ns: int | None, end_ns: int | None) -> str:
    """An event counts whole if any of it is in the window."""
    after = "true" if start_ns is None else f"coalesce(end_ns >= {start_ns}, true)"
    return after if end_ns is None else f"{after} and start_ns < {end_ns}"


def _find_ranges(run: Run, wanted: str, per_rank: bool) -> list[tuple[Any, ...]]:
    name, slash, index = wanted.rpartition("/")
    if not (slash and index.isdecimal() and len(index) < 19):
        name, index = wanted, "0"
    parameters = {"name": name.encode(errors="backslashreplace").decode()}
    named = f"""
        select *, row_number() over (
            {"partition by rank" if per_rank else ""} order by start_ns, pid, tid, end_ns desc
        ) - 1 as number
        from ({as_nvtx()})
        where style <> 'mark'
            and $name in (concat(name, '@' || domain), concat(domain, ':', name))"""
    if found := run.sql(
        f"""select process_id, pid, coalesce(tid, pid), start_ns, end_ns
            from ({named}) where number = {int(index)}""",
        parameters,
    ).fetchall():
        return found
    [(last,)] = run.sql(f"select max(number) from ({named})", parameters)
    advice = (
        "Write NAME or NAME@DOMAIN; `ranktape stats -r nvtx_sum` lists ranges as DOMAIN:NAME."
        if last is None
        else f"Those of that name are numbered from 0 to {last}."
    )
    raise RanktapeError(f"there is no range {wanted!r}. {advice}")
