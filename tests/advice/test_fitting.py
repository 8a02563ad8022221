"""Advice names the one change that the evidence supports, in the job's own framework."""

import sys

import pytest
from support.commands import PROGRAMS, unreported
from support.verdicts import report_on

from ranktape.model.collectives.groups import group_label


def advice_for(habit):
    unreported(sys.executable, PROGRAMS / "habits.py", habit)
    return {it["kind"]: it for it in report_on("run.ranktape")["advice"]}


def test_accumulating_without_no_sync():
    advice = advice_for("accumulate")["exposed_communication"]

    assert "no_sync()" in advice["change"]
    assert "bucket" not in advice["change"]
    assert "reduced 4 times for each update" in str(advice["evidence"])


@pytest.mark.slow
def test_a_job_with_no_ddp_hears_nothing_of_it():
    advice = advice_for("by_hand")["exposed_communication"]

    assert "async_op" in advice["change"]
    assert advice["where"].startswith("average (habits.py:")


@pytest.mark.slow
def test_messages_of_a_few_bytes_get_no_advice():
    assert "exposed_communication" not in advice_for("chatter")


def test_workers_that_start_anew():
    advice = advice_for("epochs")["data_loader"]

    assert "persistent_workers=True" in advice["change"]
    assert "num_workers" not in advice["change"]
    assert advice["where"].startswith("open_files (habits.py:")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("description", "label"),
    [
        ("mesh_tp", "tp"),
        ("mesh_data_parallel", "dp"),
        ("mesh_dp_shard", "dp_shard"),
        ("mesh_dim_0", "mesh_dim_0"),
        ("PIPELINE_MODEL_PARALLEL_GROUP", "pp"),
        ("DATA_PARALLEL_GROUP_WITH_CP_GLOO", "dp"),
        ("EXPERT_TENSOR_PARALLEL_GROUP", "EXPERT_TENSOR_PARALLEL_GROUP"),
        ("ep:device", "ep"),
        ("default_pg", None),
        ("undefined", None),
    ],
)
def test_groups_go_by_their_kind_of_parallelism(description, label):
    assert group_label(description) == label
