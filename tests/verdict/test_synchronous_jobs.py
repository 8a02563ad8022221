"""Real TensorFlow and JAX workers that keep in step, and hide their collectives."""

import json
import os
import signal

import pytest
from support.browser import chromium
from support.pages import page_of, shown
from support.peers import peer
from synchronous_jobs import answer_of, hung_report, recording, report_of, started

pytestmark = pytest.mark.slow

FEW = ["--rows", 256, "--steps", 25]


@pytest.fixture
def run(tmp_path):
    peer("jax", "python")
    peer("tensorflow", "python")
    return tmp_path / "run.ranktape"


def finish(workers):
    answers = [answer_of(worker) for worker in workers]
    for worker in workers:
        worker.wait()
    return answers[0]


@pytest.mark.parametrize(
    ("way", "fault", "cause", "function"),
    [
        ("keras", "loader", "data", "load_batch"),
        ("mirrored", "compute", "other", None),
        ("served", "callback", "other", "slow_callback"),
        ("jax", "callback", "other", "slow_callback"),
        ("jax-ahead", "loader", "data", "load_batch"),
    ],
)
def test_the_slow_rank(run, way, fault, cause, function):
    with started(way, 2, recording(run), *FEW, "--fault", fault, "--ms", 400) as workers:
        finish(workers)

    found = report_of(run)
    [finding] = [it for it in found["findings"] if it["kind"] == "straggler"]
    assert (finding["ranks"], finding["cause"]) == ([1], cause)
    assert "delays every step" in finding["summary"]
    assert finding["cost_ms_per_step"] > 0.6 * finding["details"]["step_ms"]
    assert function is None or finding["where"].startswith(function)
    assert found["ranks"][0]["wait_ms"] > 10 * found["ranks"][1]["wait_ms"]


@pytest.mark.slow
def test_the_page_has_the_wait_and_no_phase_that_is_not_recorded(run):
    with started("jax", 2, recording(run), *FEW, "--fault", "callback", "--ms", 400) as workers:
        finish(workers)

    with chromium() as browser, shown(browser, page_of(run)) as page:
        assert {"other", "wait"} <= (key := set(page.locator("#steps .key span").all_inner_texts()))
        assert not key & {"forward", "backward", "transfer", "wait or transfer"}
        assert "how much longer a rank sleeps" in page.inner_text("#steps")
        assert "JAX runs them within its step" in page.inner_text("#missing")


@pytest.mark.parametrize("way", ["keras", "jax"])
def test_a_healthy_job_has_no_finding_and_the_same_weights(run, way):
    weights = []
    for wrapper in (recording(run), []):
        with started(way, 2, wrapper, *FEW) as workers:
            weights.append(finish(workers)["weights"])

    assert weights[0] == weights[1]
    assert report_of(run)["findings"] == []


@pytest.mark.parametrize(
    ("way", "fault", "function"),
    [("mirrored", "loader", "load_batch"), ("jax-ahead", "callback", "slow_callback")],
)
def test_a_rank_that_hangs_within_its_step(run, way, fault, function):
    with started(way, 2, recording(run), *FEW, "--fault", fault, "--since", 12, "--ms", 1e7):
        [finding] = hung_report(run)["findings"]

    assert (finding["kind"], finding["ranks"]) == ("hang", [1])
    assert f"at {function} (" in finding["summary"]


def test_ctrl_c_keeps_the_line_of_the_hang(run):
    """JAX's exit handler then waits for the peers, and is sampled."""
    fault = ["--fault", "loader", "--since", 12, "--ms", 1e7]
    with started("jax", 2, recording(run), *FEW, *fault) as workers:
        hung_report(run)
        for worker in workers:
            os.killpg(worker.pid, signal.SIGINT)
        for worker in workers:
            worker.wait()

    [finding] = report_of(run)["findings"]
    assert (finding["ranks"], finding["where"].split()[0]) == ([1], "load_batch")


@pytest.mark.parametrize("way", ["mirrored", "jax"])
def test_monitor_names_the_slow_rank_while_the_job_runs(run, way):
    fault = ["--fault", "callback", "--since", 40, "--ms", 200]
    with started(way, 2, recording(run, verb="monitor"), *fault, "--steps", 130) as workers:
        finish(workers)

    said = [json.loads(line) for file in run.rglob("findings*.jsonl") for line in file.open()]
    assert ("straggler", [1]) in [(line["kind"], line["ranks"]) for line in said]
    assert "outside the loader" not in str(said)
