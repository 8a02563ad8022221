import json

import pytest
from advice.scripted import Script, advice_on
from simulation import Fault
from support.captures import corpus, write_trace
from support.verdicts import report_on, simulated

pytestmark = [pytest.mark.quick, pytest.mark.usefixtures("shared_cache")]


def stepping(long_steps):
    script = Script()
    for step in script.steps(16):
        script.launch(25_000 if step in long_steps else 10_000)
    return script.advice()


def test_long_steps_are_advised_on_once_they_are_a_pattern():
    [advice] = stepping({3, 7, 11, 15}).values()
    assert (advice["kind"], advice["saving_ms"]) == ("uneven_steps", pytest.approx(60, rel=0.01))
    assert "steps 3, 7, 11, 15," in advice["evidence"][0]
    assert not stepping({7})


def test_steps_that_the_loader_makes_uneven_are_only_the_loaders():
    script = Script()
    for step in script.steps(16):
        script.fetch(20_000 if step % 4 == 3 else 50)
        script.launch(10_000)
        script.synchronise()
    assert list(script.advice()) == ["data_loader"]


def test_transfers_with_no_compute_beside_them_are_advised_on():
    _, path = simulated("bare.ranktape", layout="tensor", steps=6, transfer_share=0.4)
    report = report_on(path)
    [advice] = report["advice"]
    assert advice["kind"] == "exposed_communication"
    assert "send half as much" in advice["change"]
    half_ms = report["ranks"][0]["transfer_ms"] / 2
    assert advice["saving_ms_per_step"] == pytest.approx(half_ms, rel=0.1)
    _, path = simulated("hidden.ranktape", steps=6, transfer_share=0.03)
    assert "exposed_communication" not in advice_on(path)


def test_a_stragglers_loader_is_the_advice_and_the_others_waiting_is_not():
    fault = Fault("data", (2,), cost=0.5)
    _, path = simulated(steps=6, transfer_share=0.03, fault=fault)
    advice = advice_on(path)
    assert next(iter(advice)) == "data_loader"
    assert advice["data_loader"]["ranks"] == [2]
    assert advice["data_loader"]["saving_ms_per_step"] == pytest.approx(50, rel=0.2)
    assert "exposed_communication" not in advice


def test_the_loaders_bound_is_no_less_than_its_stragglers_cost():
    truth, path = simulated(ranks=16, layers=4, steps=8, fault=Fault("data", (5,), delay_ms=40))
    report = report_on(path)
    [straggler], advice = report["findings"], report["advice"][0]
    assert advice["saving_ms_per_step"] == pytest.approx(straggler["cost_ms_per_step"])
    assert advice["saving_ms_per_step"] == pytest.approx(truth.cost_ms, rel=0.1)


def test_a_trace_with_nearly_nothing_gets_no_advice():
    assert not advice_on(write_trace())


def test_the_loader_comes_first_on_a_real_starved_job():
    [advice] = advice_on(corpus("nsys_2022_mnist_baseline"), sampled=True).values()
    assert advice["kind"] == "data_loader"
    assert "11.3 s of 11.8 s" in advice["summary"]


def test_a_real_float32_step_is_launch_bound_and_lacks_mixed_precision():
    advice = advice_on(corpus("nsys_2025_transformer_step"), sampled=True)
    assert list(advice) == ["launch_bound", "no_mixed_precision"]
    assert "fused=True" in advice["launch_bound"]["change"]


def test_a_saving_is_a_share_of_the_slow_ranks_own_step_where_ranks_never_meet():
    paths = []
    for rank, wait_us in enumerate([50, 80_000]):
        script = Script()
        for _ in script.steps():
            script.fetch(wait_us)
            script.launch(20_000)
            script.synchronise()
        paths.append(path := script.write())
        trace = json.loads(path.read_text()) | {"distributedInfo": {"rank": rank, "world_size": 2}}
        path.write_text(json.dumps(trace))

    advice = advice_on(*paths)["data_loader"]

    assert advice["saving_ms_per_step"] == pytest.approx(80, rel=0.01)
    assert advice["saving_share"] == pytest.approx(0.8, rel=0.01)
