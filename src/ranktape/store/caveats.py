"""What every reader of a run must be told, since an answer looks whole even when it is not."""

from ranktape.store.run import Run

DAMAGE_CODES = frozenset(
    ("tape_damaged", "part_damaged", "table_damaged", "capture_unreadable", "capture_cut")
)

# Every warning and error is told, so that a new one cannot be forgotten, except these:
_NO_LOSS = ("gpu_driver_missing", "pod_out_of_memory", "launches_failed", "nsys_warning")
# And of the notes, these:
_LOSS = (
    *("newest_kept", "ranges_unfinished", "still_running", "event_in_signal_handler"),
    *("cpu_samples_lost", "other_jobs", "rank_repeated", "other_attempts"),
)
# nsys warns in nearly every capture that "not all events might have been collected".
_NSYS_LOSS = "drop|lost|lose|overflow|damaged|cut off|stopped|left out|still open"


def caveats_of(run: Run) -> list[str]:
    """A sentence or two for each kind of event that is dropped, damaged or unfinished."""
    found = run.sql(
        f"""select min(message), min(remedy), count(distinct message), sum(count) from diagnostics
            where severity <> 'info' and code not in {_NO_LOSS} or code in {_LOSS}
                or code = 'nsys_warning' and regexp_matches(message, '{_NSYS_LOSS}', 'i')
            group by code order by code"""
    )
    caveats = []
    for message, remedy, messages, count in found:
        total = f" ({count:,} in all)" if count > 1 and messages == 1 else ""
        more = f" `ranktape report` lists {messages - 1} more." if messages > 1 else ""
        caveats.append(f"{message}{total}. {remedy}{more}")
    return caveats
