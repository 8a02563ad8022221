import sys

import pytest
from support.commands import PROGRAMS, unreported
from support.runs import column, rows

JOBS = [
    *("first_run", "fine_tuning", "restarted"),
    *("samples_in_files", "batches_in_files", "asynchronous_save"),
]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    unreported(sys.executable, PROGRAMS / "plain_jobs.py", *JOBS, cwd=folder)
    return folder


def marks(job, run):
    return column(
        "select name from ranges where kind in ('checkpoint', 'restore') and tid = pid "
        f"and rank = {JOBS.index(job)} order by start_ns",
        run,
    )


@pytest.mark.parametrize(
    ("job", "first"), [("fine_tuning", 0), ("restarted", 3), ("asynchronous_save", 0)]
)
def test_only_a_restarted_loop_counts_on_from_its_optimizers_state(jobs, job, first):
    steps = column(f"select step from steps where rank = {JOBS.index(job)} order by 1", jobs)

    assert steps == [first, first + 1, first + 2]


def test_data_in_files_is_no_checkpoint(jobs):
    assert marks("fine_tuning", jobs) == ["torch.load"]
    assert marks("samples_in_files", jobs) == []
    assert marks("batches_in_files", jobs) == ["torch.load"] * 2  # its first, and another line's


def test_the_wait_for_an_asynchronous_save_is_marked(jobs):
    names = [it.removeprefix("torch.distributed.checkpoint.") for it in marks(JOBS[-1], jobs)]

    assert [it for it in dict.fromkeys(names) if "." not in it] == ["async_save", "wait", "load"]


def test_a_window_holds_every_group_of_its_steps():
    unreported("--steps", "2:4", sys.executable, PROGRAMS / "loops.py", "group_by_group")
    updates = """select step, count(*) from steps join ranges using (process_id)
        where kind = 'optimizer' and ranges.end_ns between steps.start_ns + 1 and steps.end_ns
        group by all order by 1"""

    assert rows(updates) == [(2, 2), (3, 2)]
