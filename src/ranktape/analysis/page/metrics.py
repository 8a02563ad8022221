"""Each sampled metric over time: its range over all who have it, and a few of their lines."""

from ranktape.analysis.page.bins import clipped
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query

_MAX_METRICS, _MAX_LINES, MAX_BINS = 48, 8, 200


def metric_charts(run: Run, attempt: int, culprits: set[int], origin_ns: int) -> Row:
    """A bin's time is `start_s` and its number of `width_s`."""
    [(has_any, gpu_bytes)] = run.sql(
        """select exists (from metrics) or exists (from allocations),
               (select max(memory_bytes) from devices)"""
    )
    metrics = _metrics(run, attempt, culprits) if has_any else {}
    return {
        "count": max((row["metrics"] for row in metrics.values()), default=0),
        "gpu_bytes": gpu_bytes,
        "charts": [_chart(row, origin_ns) for row in metrics.values()],
    }


def _metrics(run: Run, attempt: int, culprits: set[int]) -> dict[int, Row]:
    run.sql(
        load_query(
            "analysis.page",
            "metric_series",
            attempt=int(attempt),
            culprits=f"{sorted(map(int, culprits))}::bigint[]",
            most_bins=MAX_BINS,
            most_metrics=_MAX_METRICS,
        )
    )
    rows = run.sql("from page_metrics order by metric").to_pylist()
    metrics: dict[int, Row] = {row["metric"]: {**row, "all": None, "lines": []} for row in rows}
    for line in run.sql(
        load_query("analysis.page", "metric_bins", most_lines=_MAX_LINES)
    ).to_pylist():
        metric = metrics[line.pop("metric")]
        if line["owner"] is None:
            metric["all"] = line
        else:
            metric["lines"].append(line)
    return metrics


def _chart(metric: Row, origin_ns: int) -> Row:
    kept = ("on_gpu", "owners", "samples", "mean", "least", "greatest", "is_binned", "all", "lines")
    return {
        **{key: metric[key] for key in kept},
        "name": clipped(metric["name"]),
        "unit": clipped(metric["unit"] or ""),
        "start_s": (metric["first_ns"] - origin_ns) / 1e9,
        "width_s": metric["width_ns"] / 1e9,
    }
