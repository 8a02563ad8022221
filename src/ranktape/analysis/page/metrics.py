"""Each sampled metric over time: its range over all who have it, and a few of their lines."""

from ranktape.analysis.page.bins import clipped
from ranktape.analysis.stored import stored_rows
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query

_MAX_METRICS, _MAX_LINES, MAX_BINS = 48, 8, 200


def metric_charts(run: Run, attempt: int, culprits: set[int], origin_ns: int) -> Row:
    """A bin's time is `start_s` and its number of `width_s`."""
    [(has_any, gpu_bytes)] = stored_rows(
        run,
        """select exists (from metrics) or exists (from allocations),
               (select max(memory_bytes) from devices)""",
    )
    metrics = _metrics(run, attempt, culprits) if has_any else []
    return {
        "count": max((metric["metrics"] for metric in metrics), default=0),
        "gpu_bytes": gpu_bytes,
        "charts": [_chart(metric, origin_ns) for metric in metrics],
    }


def _metrics(run: Run, attempt: int, culprits: set[int]) -> list[Row]:
    query = load_query(
        "analysis.page",
        "metrics",
        attempt=int(attempt),
        culprits=f"{sorted(map(int, culprits))}::bigint[]",
        most_bins=MAX_BINS,
        most_metrics=_MAX_METRICS,
        most_lines=_MAX_LINES,
    )
    return run.stored_sql(query)


def _chart(metric: Row, origin_ns: int) -> Row:
    kept = ("on_gpu", "owners", "samples", "mean", "least", "greatest", "is_binned")
    lines = metric["lines"] or []
    return {
        **{key: metric[key] for key in kept},
        "all": next((line for line in lines if line["owner"] is None), None),
        "lines": [line for line in lines if line["owner"] is not None],
        "name": clipped(metric["name"]),
        "unit": clipped(metric["unit"] or ""),
        "start_s": (metric["first_ns"] - origin_ns) / 1e9,
        "width_s": metric["width_ns"] / 1e9,
    }
