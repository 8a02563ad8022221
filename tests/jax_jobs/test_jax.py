"""Real JAX jobs in one process."""

import subprocess

import pytest
from support.commands import PROGRAMS, report, unreported
from support.peers import peer
from support.runs import codes, column, rows

ON_CPU = {"JAX_PLATFORMS": "cpu"}


@pytest.fixture
def job():
    return [peer("jax", "python"), PROGRAMS / "jax_job.py"]


def test_a_step_ends_with_its_work_and_the_loop_still_runs_ahead(job):
    dispatching_s, waiting_s = map(float, unreported(*job, "ahead", env=ON_CPU).stdout.split())

    assert dispatching_s < waiting_s
    assert rows("select distinct name, source, tid = pid from steps") == [("update", "jax", True)]
    assert column("select step from steps order by step") == list(range(13))
    [median_ns] = column("select median(end_ns - start_ns) from steps where step > 0")
    assert median_ns > 0.3 * 1e9 * waiting_s / 12
    assert codes() == set()


@pytest.mark.slow
def test_a_window_holds_its_steps_though_they_were_dispatched_before_it(job):
    unreported("--steps", "4:8", *job, "ahead", env=ON_CPU)

    assert column("select step from steps order by step") == [4, 5, 6, 7]
    assert "startup" not in [it["kind"] for it in report()["goodput"]["badput"]]


@pytest.mark.slow
@pytest.mark.parametrize("way", ["styles", "behaviour"])
def test_the_job_sees_no_difference(job, way):
    plain = subprocess.run([*job, way], env=ON_CPU, capture_output=True, text=True, check=True)

    assert unreported(*job, way, env=ON_CPU).stdout == plain.stdout
    assert codes() == set()
    if way == "styles":
        names = column("select name from steps order by step")
        # A function takes over the steps with its second call.
        assert names == ["nested"] * 3 + ["donating"] * 2 + ["precompiled"] * 2 + ["pmap"] * 2


@pytest.mark.slow
def test_compiles_checkpoints_and_the_loaders_line(job, tmp_path):
    unreported(*job, "recompiling", tmp_path / "saved", env=ON_CPU)

    found = report()
    compiles = [it for it in found["compiles"] if it["where"].startswith("update (jax_job.py")]
    assert [(it["step"], it["is_recompile"]) for it in compiles] == [
        (step, step > 0) for step in (0, 5, 10, 15)
    ]
    assert compiles[1]["reason"] == "argument 1 has the shape float32[5, 8], and had float32[4, 8]"
    assert {"compile", "checkpoint", "data"} <= {it["kind"] for it in found["goodput"]["badput"]}
    assert any((it["where"] or "").startswith("load_batch") for it in found["advice"])
    assert "torch.compile" not in str(found["advice"])
    assert "DataLoader" not in str(found["advice"])


@pytest.mark.slow
def test_a_function_that_is_jitted_anew_in_each_step(job):
    unreported(*job, "rejitting", env=ON_CPU)

    assert len(column("select step from steps")) == 8
    [advice] = [it for it in report()["advice"] if it["kind"] == "recompilation"]
    assert advice["details"]["versions"] == 8


@pytest.mark.slow
def test_an_error_has_its_own_traceback(job):
    plain = subprocess.run([*job, "failing"], env=ON_CPU, capture_output=True, text=True)
    recorded = unreported(*job, "failing", env=ON_CPU, status=1)

    assert "TypeError" in plain.stderr
    assert recorded.stderr.startswith(plain.stderr)
    assert "TypeError at loss_of" in report()["notes"][0]["summary"]


@pytest.mark.slow
def test_the_wait_for_grain(job):
    unreported(*job, "with_grain", env=ON_CPU)

    assert column("select median(data_ns) from steps")[0] > 50e6
    assert "data_loader" in [it["kind"] for it in report()["advice"]]
