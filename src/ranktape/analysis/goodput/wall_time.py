"""The time that the ledger accounts for: from the command's start to its end."""

from dataclasses import dataclass

from ranktape.analysis.totals import job_end_ns
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER


@dataclass(frozen=True)
class WallTime:
    """One attempt's share lasts until the next one starts. Times are on the job's clock."""

    start_ns: int
    end_ns: int
    has_start: bool  # false for a capture, and for a window that opened later
    has_end: bool
    is_running: bool
    is_followed: bool  # by another attempt

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


def read_wall_times(run: Run) -> dict[int, WallTime]:
    """By attempt."""
    rows = run.stored_sql(load_query("analysis.goodput", "attempts", never=NEVER // 2))
    last_ns = job_end_ns(run)
    if not rows or rows[0]["first_ns"] is None or last_ns is None:
        return {}
    bounds = [rows[0]["first_ns"], *(row["start_ns"] for row in rows[1:]), last_ns]
    return {
        row["attempt"]: WallTime(
            start_ns,
            max(start_ns, end_ns),
            row["has_start"],
            row["has_end"],
            row["is_running"],
            row is not rows[-1],
        )
        for row, start_ns, end_ns in zip(rows, bounds[:-1], bounds[1:], strict=True)
    }
