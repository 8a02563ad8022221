"""A monitored job's status as Prometheus metrics. docs/monitor.md lists them."""

from collections.abc import Iterable, Iterator

from prometheus_client import Metric

from ranktape.analysis.history.status import Status
from ranktape.analysis.report import HistoryFacts

# A rank has eleven series, so a job has under a thousand however large it is.
FIRST_RANKS, MAX_RANKS, MAX_RANKS_OF_A_KIND = 32, 64, 16

_EPISODE_KINDS = ("straggler", "slowdown", "slow_link")
_MEMORY_KINDS = ("out_of_memory", "memory_growth")
_KINDS = (*_EPISODE_KINDS, "hang", "dead_rank", "failed", "killed", *_MEMORY_KINDS)

_Samples = Iterable[tuple[dict[str, str], float]]


class JobCollector:
    """One thread updates it and others collect. An update replaces the list that they read."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._metrics: list[Metric] = []
        self._named: set[int] = set()  # once a rank has series it keeps them

    def collect(self) -> list[Metric]:
        return self._metrics

    def update(self, status: Status) -> None:
        metrics = [*self._of_job(status), *self._of_findings(status)]
        if history := status.history:
            metrics += [*self._of_steps(history), *self._of_ranks(history, status)]
        self._metrics = metrics

    def _metric(self, name: str, meaning: str, samples: _Samples | float) -> Metric:
        """A name that ends in `_total` is a counter's."""
        name = f"ranktape_{name}"
        family = name.removesuffix("_total")
        metric = Metric(family, meaning, "gauge" if family == name else "counter")
        for labels, value in [({}, samples)] if isinstance(samples, int | float) else samples:
            metric.add_sample(name, {"run": _as_label(self._run), **labels}, value)
        return metric

    def _of_job(self, status: Status) -> Iterator[Metric]:
        steps = status.history["steps"] if status.history else 0
        yield self._metric("running", "1 until the job has ended.", int(not status.has_ended))
        yield self._metric(
            "updated_timestamp_seconds", "When these metrics were computed.", status.time_s
        )
        yield self._metric("steps_total", "Finished steps, without each attempt's first.", steps)

    def _of_findings(self, status: Status) -> Iterator[Metric]:
        history, findings = status.history, status.open_findings
        episodes = history["episodes"] if history else []
        hosts = {row["rank"]: row["host"] for row in history["ranks"]} if history else {}
        counts, culprits = dict.fromkeys(_KINDS, 0), list[tuple[dict[str, str], float]]()
        causes: dict[str, dict[int, str]] = {}
        for finding in findings:
            counts[finding["kind"]] = counts.get(finding["kind"], 0) + 1
            own = causes.setdefault(finding["kind"], {})
            own |= dict.fromkeys(finding["ranks"], finding["cause"])
        for kind, own in causes.items():
            for rank in sorted(own)[:MAX_RANKS_OF_A_KIND]:
                place = {"rank": str(rank), "host": _as_label(hosts.get(rank))}
                culprits.append(({"kind": kind, "cause": own[rank], **place}, 1))
        started, costs_s = dict.fromkeys(_EPISODE_KINDS, 0), dict.fromkeys(_EPISODE_KINDS, 0.0)
        for episode in episodes:
            started[episode["kind"]] += 1
        for episode in status.open_episodes:
            costs_s[episode["kind"]] += episode["cost_ms_per_step"] / 1e3
        yield self._metric("open_findings", "Findings that have not ended.", _by_kind(counts))
        yield self._metric(
            "open_finding_rank", "1 for a rank that an open finding names.", culprits
        )
        yield self._metric(
            "open_finding_cost_seconds", "What the open findings add to a step.", _by_kind(costs_s)
        )
        yield self._metric("episodes_total", "Episodes that have begun.", _by_kind(started))

    def _of_steps(self, history: HistoryFacts) -> Iterator[Metric]:
        goodput, overhead = history["goodput"], history["overhead"]
        steps_s = history["steps"] * history["mean_ms"] / 1e3
        badput = {row["kind"]: row["seconds"] for row in goodput["badput"]}
        yield self._metric("step_seconds_total", "The time of the finished steps.", steps_s)
        yield self._metric(
            "recent_step_seconds", "The mean time of the last steps.", history["recent_ms"] / 1e3
        )
        yield self._metric("last_step", "The number of the last step.", history["last_step"])
        yield self._metric(
            "last_step_timestamp_seconds", "When the last step ended.", history["end_s"]
        )
        yield self._metric("attempts_total", "Starts of the job that stepped.", history["attempts"])
        # The ledger has gauges: time that was productive is booked again once an episode is found.
        yield self._metric("goodput_ratio", "The productive share of the time.", goodput["share"])
        yield self._metric("wall_seconds", "The time since the job's start.", goodput["wall_s"])
        yield self._metric("productive_seconds", "The productive time.", goodput["productive_s"])
        yield self._metric("badput_seconds", "The time that was not productive.", _by_kind(badput))
        yield self._metric(
            "overhead_ratio", "The share of the steps' time in ranktape.", overhead["in_steps"]
        )
        if overhead["cores"] is not None:
            yield self._metric(
                "overhead_cores", "The cores that ranktape's processes take.", overhead["cores"]
            )

    def _of_ranks(self, history: HistoryFacts, status: Status) -> Iterator[Metric]:
        """All of a small job's. Of a large one, the first and those that findings have named."""
        rows = history["ranks"]
        wanted = [row["rank"] for row in (rows if len(rows) <= MAX_RANKS else rows[:FIRST_RANKS])]
        for finding in status.open_findings:
            if len(finding["ranks"]) <= MAX_RANKS_OF_A_KIND:
                wanted += finding["ranks"]
        for rank in wanted:
            if len(self._named) < MAX_RANKS:
                self._named.add(rank)
        rows = [row for row in rows if row["rank"] in self._named]
        phases = (
            ({"rank": str(row["rank"]), "phase": phase}, seconds)
            for row in rows
            for phase, seconds in row["phases_s"].items()
        )
        recent = (
            ({"rank": str(row["rank"]), "host": _as_label(row["host"])}, own_ms / 1e3)
            for row in rows
            if (own_ms := row["recent_own_ms"]) is not None
        )
        yield self._metric("phase_seconds_total", "A rank's time in a phase of the steps.", phases)
        yield self._metric(
            "recent_own_seconds", "A rank's time in a recent step, outside collectives.", recent
        )


def _by_kind(values: dict[str, float] | dict[str, int]) -> _Samples:
    return (({"kind": kind}, value) for kind, value in values.items())


def _as_label(name: str | None) -> str:
    """A path or a host's name need not be UTF-8, and a label must."""
    return (name or "").encode(errors="backslashreplace").decode()
