"""`--memory true`, on real jobs."""

import json
import signal
import sys
from pathlib import Path

import pytest
from support.commands import PROGRAMS, printed, ranktape, report, run, torchrun, unreported
from support.peers import frameworks, peer
from support.runs import codes, value

MEMORY = ("--memory", "true")
MIB = 1 << 20
KILLED = -signal.SIGKILL
LEAK = "remember (leaking.py:13)"
WEIGHTS = 4 * (2 * 256 * 257 + 2 * 256)
# Adam's two moments, and a count for each of six tensors; two statistics and a count.
STEADY = {
    "parameters": WEIGHTS,
    "gradients": WEIGHTS,
    "optimizer": 2 * WEIGHTS + 6 * 4,
    "buffers": 2 * 4 * 256 + 8,
}


def sizes(moment):
    return {row["holder"]: row["bytes"] for row in moment["holders"]}


def only_device(*arguments):
    [device] = report(*arguments)["memory_holders"]
    return device


def python_of(version):
    return sys.executable if version == "installed" else peer(version, "python")


def leaking(steps, pause_s=0, python=sys.executable):
    return python, PROGRAMS / "leaking.py", steps, pause_s


@pytest.mark.slow_except("installed")
@pytest.mark.parametrize("version", ["installed", "torch-2.5", "torch-2.0"])
def test_a_killed_job_has_its_holders_and_its_leak(version):
    unreported(*MEMORY, *leaking(12, python=python_of(version)), status=KILLED)

    device = only_device()
    assert sizes(device["end"]) == STEADY | {"other": 24 * MIB}
    assert device["growth"]["where"] == LEAK
    assert device["growth"]["bytes_per_step"] == 2 * MIB
    assert device["is_whole"]
    assert not device["has_gaps"]
    assert not {code for code in codes() if code.startswith("memory_")}
    assert f"The tensors from {LEAK} grow by 2.0 MiB a step" in printed("report", "run")


@pytest.mark.slow
def test_the_finding_on_growth_has_the_line_and_the_holders():
    unreported(*MEMORY, *leaking(150, 0.03), status=KILLED)

    [growth] = [it for it in report()["findings"] if it["kind"] == "memory_growth"]
    assert growth["where"] == LEAK
    assert f"At the end its tensors took 302 MiB: 300 MiB from {LEAK}." in growth["evidence"]
    assert "--memory" not in growth["advice"]


@pytest.mark.slow
def test_a_window_knows_the_tensors_from_before_it():
    unreported(*MEMORY, "--steps", "6:14", "--kill", "none", *leaking(20), status=None)

    device = only_device()
    assert device["has_gaps"]
    assert STEADY.items() <= sizes(device["end"]).items()
    assert 24 * MIB <= sizes(device["end"])["other"] <= 32 * MIB
    assert device["growth"]["bytes_per_step"] == 2 * MIB
    assert value("select count(*) from tensors where name = 'allocate' and line like '%:16)'") == 0


@pytest.mark.slow
@pytest.mark.parametrize("verb", ["profile", "monitor"])
def test_tensors_that_are_older_than_what_is_kept_have_their_holders(verb):
    flags = ("-o", "run", "--keep", "3s", *MEMORY)
    ranktape(verb, *flags, *leaking(70, 0.1), status=KILLED)

    device = only_device()
    assert value("select min(seq) from tensors") > 1000
    assert sizes(device["end"]) == STEADY | {"other": 140 * MIB}
    assert (device["growth"]["where"], device["growth"]["bytes_per_step"]) == (LEAK, 2 * MIB)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["installed", "compiled", "torch-2.5", "torch-2.0"])
def test_the_job_is_unchanged(case):
    python = python_of("installed" if case == "compiled" else case)
    job = [python, PROGRAMS / "allocating_everywhere.py", *(["compile"] * (case == "compiled"))]

    assert unreported(*MEMORY, *job).stdout == run(*job).stdout
    assert sizes(only_device()["peak"])["parameters"] == 4 * (16 * 37 + 2 * 14401 + 16)
    assert not {code for code in codes() if code.startswith("memory_")}


@pytest.mark.slow
def test_the_peak_is_the_profilers_and_a_trace_gives_the_same(tmp_path):
    job = (sys.executable, PROGRAMS / "memory_oracles.py", "profiler")
    unreported(*MEMORY, *job, env=frameworks(tmp_path))

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    theirs = max(it["args"]["Total Allocated"] for it in events if it.get("name") == "[memory]")
    ours, of_trace = only_device()["peak"], only_device("trace.json")["peak"]
    assert ours["bytes"] == of_trace["bytes"] == theirs
    for holder in ("activations", "backward", "gradients", "optimizer"):
        assert sizes(of_trace)[holder] == pytest.approx(sizes(ours)[holder], rel=0.02)
    largest = ours["holders"][0]["parts"][0]
    assert largest["module"].startswith("GPT2LMHeadModel.")
    assert largest["where"] == "step (memory_oracles.py:18)"


@pytest.mark.slow
def test_the_split_is_memtrackers(tmp_path):
    job = (sys.executable, PROGRAMS / "memory_oracles.py", "tracker")
    theirs = json.loads(run(*job, env=frameworks(tmp_path)).stdout)
    unreported(*MEMORY, *job[:-1], "profiler", env=frameworks(tmp_path))

    names = {
        "parameters": "Parameter",
        "gradients": "Gradient",
        "optimizer": "Optstate",
        "activations": "Activation",
        "backward": "Temp",
        "other": "Other",
    }
    expected = {holder: theirs[name] for holder, name in names.items()}
    assert sizes(only_device()["peak"]) == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("wrapper", "weights"), [("ddp", 2 * MIB), ("fsdp", MIB)])
def test_each_rank_has_its_share(wrapper, weights):
    unreported(*MEMORY, *torchrun(2), PROGRAMS / "sharded_memory.py", wrapper)

    devices = report()["memory_holders"]
    assert [device["rank"] for device in devices] == [0, 1]
    for device in devices:
        end = sizes(device["end"])
        assert end["parameters"] == end["gradients"] == end["optimizer"] == weights
        assert sizes(device["peak"])["distributed"] >= 2 * MIB


@pytest.mark.slow
def test_an_old_pytorch_is_left_alone():
    unreported(*MEMORY, *leaking(2, python=peer("torch-1.10", "python")), status=KILLED)

    assert "memory_not_tracked" in codes()
    assert report()["memory_holders"] == []


def test_it_needs_the_hooks():
    done = ranktape("profile", *MEMORY, "--pytorch", "none", "true", status=None)

    assert done.returncode
    assert "--memory true needs PyTorch's hooks" in done.stderr
