import pytest
from support.commands import PROGRAMS, forked, printed, report, unreported
from support.peers import frameworks


@pytest.mark.slow
@pytest.mark.parametrize(("updates", "sends"), [(1, 1), (5, 1), (1, 2)])
def test_generators_are_compared_over_the_learners_iterations(updates, sends, tmp_path):
    unreported(*forked(4), PROGRAMS / "generators.py", updates, sends, env=frameworks(tmp_path))
    found = report()
    straggler = found["findings"][0]

    assert [(it["steps"], it["step_source"]) for it in found["ranks"]] == [
        *[(12 * updates, "optimizer")] * 2,
        *[(12 * sends, "request")] * 2,
    ]
    assert (straggler["kind"], straggler["ranks"]) == ("straggler", [3])
    assert straggler["cost_ms_per_step"] == pytest.approx(400, rel=0.25)
    assert found["throughput"] is None
    assert "No optimizer step was seen on ranks 2" in printed("report", "run")
