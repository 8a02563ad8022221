"""Prometheus metrics: against the report, a real Prometheus, and whatever may fail."""

import contextlib
import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest
from prometheus_client import generate_latest
from simulated_history import Delay
from support.commands import (
    RANKTAPE,
    ROOT,
    forked,
    printed,
    ranktape,
    report,
    started,
    wait_until,
)
from support.histories import monitored
from support.prometheus import RULES, free_port, get, key_of, parsed, promtool, scraping
from support.running_history import RunningHistory

from ranktape.analysis.history.status import Status
from ranktape.app.monitor.announcer import Announcer
from ranktape.app.monitor.exporter import Exporter
from ranktape.app.monitor.live_verdict import LiveVerdict
from ranktape.app.monitor.metrics_server import MAX_SCRAPERS
from ranktape.record.forked_call import call_with_timeout
from ranktape.record.plan import MetricsOutputs
from ranktape.render.metrics import JobCollector

DASHBOARD = ROOT / "deploy" / "grafana" / "dashboard.json"
MONITOR = ("monitor", "-o", "run", "--html=false")
HELD = """
import atexit, runpy, sys
atexit.register(input)
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""


def verdict_on(job):
    silent = Announcer(None, None, lambda _: None)
    return LiveVerdict(job.parts[0], "run", silent, lambda *_: None, quiet_read_s=0)


def text_of(status, collector=None):
    collector = collector or JobCollector("run")
    collector.update(status)
    return generate_latest(collector).decode()


def after(count, job, verdict):
    job.step(count)
    verdict.tick()
    return verdict.status()


def figures_in(history, has_ended):
    """What the report says that the metrics must be. Its live ledger also has the time since."""
    goodput = history["goodput"]
    figures = {
        ("steps_total",): history["steps"],
        ("last_step",): history["last_step"],
        ("step_seconds_total",): history["steps"] * history["mean_ms"] / 1e3,
        ("recent_step_seconds",): history["recent_ms"] / 1e3,
        ("productive_seconds",): goodput["productive_s"],
        ("overhead_ratio",): history["overhead"]["in_steps"],
    }
    for row in goodput["badput"]:
        if has_ended or row["kind"] != "shutdown":
            figures["badput_seconds", row["kind"]] = row["seconds"]
    for row in history["ranks"]:
        for phase, seconds in row["phases_s"].items():
            figures["phase_seconds_total", phase, str(row["rank"])] = seconds
    if has_ended:
        figures |= {("goodput_ratio",): goodput["share"], ("wall_seconds",): goodput["wall_s"]}
    return figures


def assert_equal(metrics, history, has_ended):
    figures = figures_in(history, has_ended)
    assert {key: metrics.get(key) for key in figures} == pytest.approx(figures, rel=1e-4)
    assert metrics["last_step_timestamp_seconds",] == history["end_s"]


def dashboard_queries():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_prometheus_scrapes_the_reports_values_and_fires_the_alert():
    port, fault = free_port(), ("--fault", "data", "--ranks", 1, "--since", 20, "--ms", 40)
    python, *launcher = forked(2)
    held = (
        python,
        "-c",
        HELD,
        *launcher,
        ROOT / "benchmarks/faulty_job.py",
        "--steps",
        150,
        *fault,
    )
    flags = ("--metrics-port", port, "--metrics-file", "job.prom")
    with scraping(port) as query, started(*RANKTAPE, *MONITOR, *flags, *held) as job:
        wait_until(lambda: get(port))
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"GET /met")
            assert get(port)
            assert stalled.recv(1) == b""
        [(alert, _)] = wait_until(lambda: query('ALERTS{alertstate="firing"}'))
        wait_until(lambda: query("ranktape_last_step == 149"))
        rows = query('{__name__=~"ranktape_.*"}')
        scraped = {key_of(labels["__name__"], labels): value for labels, value in rows}
        live, served = report()["history"], get(port)
        run = str(Path("run.ranktape").absolute())
        for expression in dashboard_queries():
            assert query(expression.replace("$run", run).replace("$__rate_interval", "1m"))
        _, said = job.communicate("\n")

    assert job.returncode == 0
    assert (alert["alertname"], alert["rank"], alert["cause"]) == ("RanktapeStraggler", "1", "data")
    assert_equal(scraped, live, has_ended=False)
    cost_s = live["episodes"][0]["cost_ms_per_step"] / 1e3
    assert scraped["open_finding_cost_seconds", "straggler"] == pytest.approx(cost_s, rel=1e-4)
    assert said.count("a scraper of the metrics stalled") == 1
    assert "Traceback" not in said
    last = Path("job.prom").read_text()
    assert_equal(parsed(last), report()["history"], has_ended=True)
    assert (scraped["running",], parsed(last)["running",]) == (1, 0)
    for text in (served, last):
        promtool("check", "metrics", input=text)


def test_the_rules_fire_when_they_should():
    def case(alert, series, fires, minute=1, updated="0+60x200"):
        series = {'updated_timestamp_seconds{run="r"}': updated} | series
        return {
            "interval": "1m",
            "input_series": [{"series": f"ranktape_{k}", "values": v} for k, v in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="Ranktape{alert}",alertstate="firing"}})',
                    "eval_time": f"{minute}m",
                    "exp_samples": [{"labels": "{}", "value": 1}] if fires else [],
                }
            ],
        }

    def found(kind, has_rank=True):
        named = {f'open_finding_rank{{run="r",kind="{kind}",rank="2"}}': "1x200"}
        return {f'open_findings{{run="r",kind="{kind}"}}': "1x200"} | (named if has_rank else {})

    def producing(seconds):
        return running | {
            'wall_seconds{run="r"}': "0+60x200",
            'productive_seconds{run="r"}': f"0+{seconds}x200",
        }

    running, ended = ({'running{run="r"}': f"{value}x200"} for value in (1, 0))
    cost = 'open_finding_cost_seconds{run="r",kind="slowdown"}'
    cases = [
        case("Straggler", found("straggler"), True),
        case("Straggler", found("straggler"), False, 6, updated="0x200"),
        case("Slowdown", {cost: "0.02x200"}, True),
        case("Slowdown", {cost: "0x200"}, False),
        case("Hang", found("hang"), True),
        case("Hang", found("hang", has_rank=False), True),
        case("Hang", {'open_findings{run="r",kind="hang"}': "0x200"}, False),
        case("Death", found("dead_rank") | ended, True, 30, updated="0x200"),
        case("Death", found("dead_rank") | ended, False, 61, updated="0x200"),
        case("LowGoodput", producing(20), True, 80),
        case("LowGoodput", producing(50), False, 80),
        case("Silent", running, True, 6, updated="0x200"),
        case("Silent", running, False, 6),
        case("Silent", ended, False, 6, updated="0x200"),
    ]
    Path("cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))

    assert "SUCCESS" in promtool("check", "rules", RULES)
    assert "SUCCESS" in promtool("test", "rules", "cases.yml")


def test_the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist():
    job = RunningHistory()
    (job.parts[0].path / "monitor.json").write_text('{"cpu_s": 1, "wall_s": 500}')
    existing = set(re.findall(r"# TYPE (\w+)", text_of(after(20, job, verdict_on(job)))))

    def named(path):
        return set(re.findall(r"\branktape_\w+", path.read_text()))

    assert set() < named(RULES) <= existing
    assert set() < named(DASHBOARD) <= existing
    assert named(ROOT / "docs/monitor.md") == existing


def test_counters_never_fall_though_the_ledger_is_revised():
    job = RunningHistory(Delay("data", 80, 100, 250, [2]), Delay("forward", 90, 500))
    verdict, collector = verdict_on(job), JobCollector("run")
    readings = [parsed(text_of(after(10, job, verdict), collector)) for _ in range(70)]

    def falls(key):
        values = [reading.get(key, 0) for reading in readings]
        return values != sorted(values)

    assert falls(("productive_seconds",))
    assert [key for key in readings[-1] if key[0].endswith("_total") and falls(key)] == []
    assert readings[20]["open_finding_rank", "data", "node0", "straggler", "2"] == 1
    assert [readings[-1]["open_findings", kind] for kind in ("straggler", "slowdown")] == [0, 1]


def test_a_large_job_has_few_series_and_they_include_the_straggler():
    job = RunningHistory(Delay("data", 80, 50, 150, [200]), ranks=256, ranks_per_node=256)
    verdict, collector = verdict_on(job), JobCollector("run")
    *_, slow, calm = (parsed(text_of(after(n, job, verdict), collector)) for n in (40, 100, 200))

    for metrics in (slow, calm):
        ranks = {int(key[-1]) for key in metrics if key[0] == "phase_seconds_total"}
        assert ranks == {*range(32), 200}
    for first in range(0, 256, 16):
        stop = {"kind": "hang", "ranks": [*range(first, first + 16)], "cause": "other"}
        assert len(parsed(text_of(Status(verdict.facts(), stop, False, 0), collector))) < 1000


def test_a_hang_is_an_open_finding_and_any_name_is_a_label():
    stop = {"kind": "hang", "ranks": [3], "cause": "other", "summary": ""}
    text = text_of(Status(None, stop, False, 0), JobCollector('a"}\n\\\udcff'))

    promtool("check", "metrics", input=text)
    assert parsed(text)["open_findings", "hang"] == 1
    assert parsed(text)["open_finding_rank", "other", "", "hang", "3"] == 1


def test_a_taken_port_and_an_unwritable_file_cost_only_the_metrics():
    script = "import sys; sys.stdin.readline(); print('done'); sys.exit(3)"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ("--metrics-port", taken.getsockname()[1], "--metrics-file", "absent/job.prom")
        command = (*MONITOR, "--finish-timeout", 0, *flags, sys.executable, "-c", script)
        with started(*RANKTAPE, *command) as job:
            lines = (line for line in job.stderr if "metrics" in line)
            port, file = next(lines), next(lines)
            printed_by_job, later = job.communicate("\n")

    assert (job.returncode, printed_by_job) == (3, "done\n")
    assert "cannot serve metrics on port" in port and "Address already in use" in port
    assert "cannot write metrics to absent/job.prom: No such file" in file
    assert "metrics" not in later


@contextlib.contextmanager
def exporting(said, file=None, port=None):
    job = RunningHistory()
    verdict, address = verdict_on(job), port and ("127.0.0.1", port)
    after(20, job, verdict)
    with contextlib.closing(Exporter(MetricsOutputs(file, address), "run", said.append)) as own:
        own.tick(verdict)
        yield own, verdict


def test_what_is_not_a_file_is_not_replaced():
    os.mkfifo("pipe")
    with exporting(said := [], file="pipe") as (exporter, verdict):
        exporter.finish(verdict)

    assert Path("pipe").is_fifo()
    assert ["not a regular file" in line for line in said] == [True]


def test_a_file_that_holds_something_else_is_not_replaced():
    Path("model.pt").write_text("weights")
    with exporting(said := [], file="model.pt") as (exporter, verdict):
        exporter.finish(verdict)

    assert Path("model.pt").read_text() == "weights"
    assert ["holds something else" in line for line in said] == [True]


def test_a_look_does_not_keep_the_port():
    def sockets():
        links = (os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())
        return sum("socket:" in link for link in links)

    with exporting([], port=(port := free_port())):
        assert (sockets() > 0, call_with_timeout(sockets, 60)) == (True, 0)
        assert parsed(get(port))["steps_total",] == 19
    assert get(port) is None


@pytest.mark.slow
def test_many_stalled_scrapers_are_dropped():
    port = free_port()
    with exporting(said := [], port=port), contextlib.ExitStack() as stalled:
        for _ in range(2 * MAX_SCRAPERS):
            stalled.enter_context(socket.create_connection(("127.0.0.1", port)))
        wait_until(lambda: said and get(port))

    assert len(said) == 1


def test_a_finished_run_gives_one_file():
    monitored(steps=50)
    printed("watch", "run", "--metrics-file", "job.prom")

    assert parsed(Path("job.prom").read_text())["steps_total",] == 49
    assert [path.name for path in Path().glob("job.prom*")] == ["job.prom"]


@pytest.mark.parametrize("port", ["0", "65536", "host:", "http"])
def test_a_bad_port_is_refused_before_the_job_starts(port):
    done = ranktape(*MONITOR, "--metrics-port", port, "touch", "started", status=1)

    assert "expected a port from 1 to 65535" in done.stderr
    assert not Path("started").exists()
