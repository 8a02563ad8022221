"""PyTorch's memory snapshots as inputs."""

import gzip
import os
import pickle
import random
from pathlib import Path

import pytest
from support.commands import printed, report
from support.snapshots import MIB, training_snapshot

import ranktape
from ranktape import RanktapeError
from ranktape.util import limits


def written(snapshot, name="snapshot.pickle"):
    Path(name).write_bytes(snapshot if isinstance(snapshot, bytes) else pickle.dumps(snapshot))
    return name


def device_of(snapshot):
    [device] = report(written(snapshot))["memory_holders"]
    return device


def mebibytes(moment):
    return {row["holder"]: row["bytes"] / MIB for row in moment["holders"]}


STEADY = {"parameters": 16, "optimizer": 32, "gradients": 16}


def test_a_snapshot_gives_the_holders_the_leak_and_the_refusal():
    device = device_of(training_snapshot(is_refused=True))

    assert mebibytes(device["peak"]) == STEADY | {"activations": 64, "backward": 4, "other": 14}
    assert mebibytes(device["out_of_memory"]) == STEADY | {"other": 16}
    assert (device["device"], device["refused_bytes"]) == (0, 1024 * MIB)
    assert device["growth"]["where"] == "train (train.py:30)"
    assert device["growth"]["bytes_per_step"] == 2 * MIB
    findings = {it["kind"]: it for it in report("snapshot.pickle")["findings"]}
    assert "GPU 0 was refused 1.0 GiB" in findings["out_of_memory"]["summary"]
    assert findings["memory_growth"]["where"] == "train (train.py:30)"


def test_the_verdict_on_a_snapshot_is_about_its_memory():
    text = " ".join(printed("report", written(training_snapshot(steps=2))).split())

    assert "peak at 134 MiB: 64 MiB activations, 32 MiB optimizer state" in text
    assert "--step-range" not in text


def test_a_history_that_has_lost_its_start_keeps_the_sizes():
    snapshot = training_snapshot()
    whole = device_of(snapshot)
    del snapshot["device_traces"][0][:-10]

    device = device_of(snapshot)
    assert device["peak"]["bytes"] == whole["peak"]["bytes"]
    assert mebibytes(device["peak"])["unknown"] == 64
    assert device["end"]["bytes"] == whole["end"]["bytes"]


def test_a_snapshot_with_no_history_and_no_stacks_names_no_holder():
    snapshot = training_snapshot() | {"device_traces": [[]]}
    for segment in snapshot["segments"]:
        del segment["blocks"][0]["frames"]

    assert mebibytes(device_of(snapshot)["peak"]) == {"unknown": 80}


def test_a_folder_has_a_snapshot_for_each_rank():
    Path("out").mkdir()
    written(training_snapshot(steps=2), "out/rank0.pickle")
    written(gzip.compress(pickle.dumps(training_snapshot(steps=3))), "out/rank1.pickle.gz")

    ends = {it["rank"]: it["end"]["bytes"] / MIB for it in report("out")["memory_holders"]}
    assert ends == {0: 68, 1: 70}


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def with_entry(**fields):
    snapshot = training_snapshot(steps=1)
    snapshot["device_traces"][0][0] |= fields
    return snapshot


START = b"\x80\x04}\x8c\x08segments"
REFUSED = {
    "code": ({"segments": [MakesFolder()]}, "asks to run 'posix.mkdir'.*Nothing was run"),
    "old code": (START + b"(S'ran'\nios\nmkdir\ns.", "asks to run 'os.mkdir'"),
    "extension": (START + b"\x82\x01s.", "cut off or damaged"),
    "cut": (pickle.dumps(training_snapshot())[:-50], "memory snapshot that is cut off or damaged"),
    "huge memo": (START + b"r\xff\xff\xff\x7f", "limit"),
    "huge text": (START + b"\x8d" + (1 << 40).to_bytes(8, "little"), "limit|damaged"),
    "no segments": ({"device_traces": []}, "it lacks 'segments'"),
    "empty": ({"segments": [], "device_traces": []}, "no memory in it"),
    "negative size": (with_entry(size=-1), "its size is no number in range"),
    "text for a time": (with_entry(time_us="now"), "its time is no number in range"),
    "odd frames": (with_entry(frames=[{"name": [], "filename": 1}]), "a frame has no text"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_damaged_or_hostile_snapshot_is_refused_and_runs_nothing(case):
    snapshot, message = REFUSED[case]

    with pytest.raises(RanktapeError, match=f"snapshot.pickle .*({message})"):
        ranktape.open(written(snapshot))
    assert not Path("ran").exists()


def test_a_small_snapshot_cannot_ask_for_much_work(monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_CPU_S", 1)
    trace = [{"action": "snapshot"}] * 100_000

    with pytest.raises(RanktapeError, match="within the limits of 1 s"):
        ranktape.open(written({"segments": [], "device_traces": [trace] * 100_000}))


def test_a_snapshot_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOT_BYTES", 1 << 20)

    with pytest.raises(RanktapeError, match="larger than the limit of 1 MiB for a memory snapshot"):
        ranktape.open(written({"segments": [], "more": bytes(2 << 20)}))


@pytest.mark.slow
def test_changed_bytes_give_a_report_or_an_error():
    content, chance, outcomes = pickle.dumps(training_snapshot()), random.Random(0), set()
    for number in range(60):
        changed = bytearray(content)
        changed[chance.randrange(40, len(changed))] ^= 1 << chance.randrange(8)
        try:
            with ranktape.open(written(bytes(changed), f"{number}.pickle")) as run:
                outcomes.add(bool(run.report()["memory_holders"]))
        except RanktapeError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}
