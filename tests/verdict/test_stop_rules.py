"""Stops that need GPUs, many ranks or long waits, as tables written by the test."""

import time
from tempfile import TemporaryDirectory

import pytest

from ranktape.analysis.failures import find_failures
from ranktape.record.stalls import Stall, StallWatch
from ranktape.store.layout import Origin
from ranktape.store.run import Run
from ranktape.store.schema import FROM_PROCESS, TABLES

pytestmark = pytest.mark.quick


MS, SECOND = 10**6, 10**9
STEPS, STOP_NS = 10, 2 * SECOND  # ten steps of 100 ms from 1 s on, each with one all_reduce
WAITING = "['main (train.py:9)', 'all_reduce (/torch/distributed/distributed_c10d.py:1)']"


class ChangingRun(Run):
    """Its tables are written between two analyses, so it stores no answer."""

    def stored(self, name, key, compute):
        return compute()


class Job:
    """Every rank has entered all_reduce #10, and was then sampled for `watched_s`."""

    def __init__(self, world=4, watched_s=40, state="running"):
        self.run = ChangingRun(Origin([], {"processes": []}, views=()), TemporaryDirectory())
        for table in TABLES:
            columns = (*FROM_PROCESS * table.per_process, *table.stored)
            types = ", ".join(f'"{it.name}" {it.type}' for it in columns)
            self.run.sql(f"create or replace table {table.name} ({types})")
        self.run.sql(
            f"""create table own as select range as rank, 0 as attempt, range + 1 as pid,
                range + 1 as process_id from range({world})"""
        )
        step_ns = f"{SECOND} + range * {100 * MS}"
        self.add("ranks", f"'n' || rank // 8 as host, '{state}' as state")
        self.add("processes", "'main' as role, 1 as start_ns")
        self.add("coverage", f"1 as start_ns, {STOP_NS + watched_s * SECOND} as end_ns")
        self.add("process_groups", f"'0' as group_name, range({world}) as ranks")
        self.add(
            "step_bounds",
            f"pid as tid, range as step, {step_ns} as start_ns, start_ns + {100 * MS} as end_ns, "
            "'optimizer' as source",
            STEPS,
        )
        self.add(
            "collectives",
            f"""'all_reduce' as name, '0' as group_name, range as seq, 64 as bytes,
                'nccl' as backend, 'kernel' as timing, {step_ns} + {50 * MS} as start_ns,
                start_ns as gpu_start_ns, if(seq < {STEPS}, start_ns + {MS}, null) as end_ns""",
            STEPS + 1,
        )
        self.add(
            "ranges",
            f"'module' as kind, 'Net' as name, {step_ns} as start_ns, start_ns + {MS} as end_ns",
            STEPS + 1,
        )
        self.add(
            "samples",
            f"""pid as tid, 'python' as kind, {WAITING} as stack,
                {STOP_NS + 2 * MS} + range * {SECOND} as start_ns""",
            watched_s + 1,
        )

    def add(self, table, columns, count=1, where="true"):
        self.run.sql(
            f"insert into {table} by name select own.*, {columns} from own, range({count}) "
            f"where {where}"
        )

    def change(self, *statements):
        for statement in statements:
            self.run.sql(statement)
        return self

    def behind(self, rank, frame="spin (train.py:3)"):
        return self.change(
            f"delete from collectives where rank = {rank} and seq = {STEPS}",
            f"update samples set stack = ['{frame}'] where rank = {rank}",
        )

    def gist(self):
        return [(it.kind, it.ranks, it.details["reason"]) for it in find_failures(self.run, 0)]


def test_a_collective_that_all_entered_blames_nobody():
    assert Job().gist() == [("hang", [], "all_entered")]


def test_the_rank_whose_kernel_never_started_is_the_culprit_though_its_host_ran_ahead():
    job = Job().change(
        f"update collectives set gpu_start_ns = null where rank = 2 and seq = {STEPS}"
    )
    job.add(
        "collectives",
        f"'all_reduce' as name, '0' as group_name, {STEPS + 1} as seq, 'kernel' as timing, "
        f"{STOP_NS + 60 * MS} as start_ns",
        where="rank > 0",
    )

    assert job.gist() == [("hang", [2], "kernel_not_started")]


def test_a_rank_whose_kernels_were_not_flushed_is_not_said_to_have_started_none():
    job = Job().change(
        f"update collectives set gpu_start_ns = null where rank = 2 and seq = {STEPS}",
        "insert into diagnostics (process_id, code) values (3, 'kernels_not_observed')",
    )

    assert job.gist() == [("hang", [], "all_entered")]


@pytest.mark.parametrize(("raised_ns", "cause"), [(2 * MS, "other"), (STOP_NS, "optimizer")])
def test_an_optimizers_step_that_raised_long_ago_is_not_where_a_rank_hangs(raised_ns, cause):
    job = Job().behind(2)
    step = "'optimizer' as kind, 'SGD.step' as name, pid as tid"
    job.add("ranges", f"{step}, {SECOND} as start_ns, {SECOND + MS} as end_ns", where="rank = 2")
    job.add("ranges", f"{step}, {raised_ns} as start_ns, 'still_open' as end_reason")

    assert [(it.ranks, it.cause) for it in find_failures(job.run, 0)] == [([2], cause)]


def test_a_server_is_idle_though_its_workers_are_caught_inside_a_collective():
    job = Job(world=3, watched_s=0, state="killed").change(
        *(f"delete from {it} where rank = 2" for it in ("step_bounds", "collectives", "ranges")),
        "update process_groups set ranks = [0, 1]",
    )
    job.add("process_groups", "'all' as group_name, range(3) as ranks")
    job.add(
        "collectives",
        f"'recv' as name, 'all' as group_name, 0 as seq, 'work' as timing, {SECOND} as start_ns",
        where="rank = 2",
    )

    assert ("idle", [], "idle_server") in job.gist()


def test_a_rank_that_froze_inside_the_call_is_the_culprit():
    job = Job().change(f"delete from samples where rank = 3 and start_ns > {STOP_NS + SECOND}")

    assert job.gist() == [("hang", [3], "frozen")]


def test_an_end_that_is_only_the_enqueueing_hides_no_hang():
    job = Job().behind(1).change("update collectives set timing = 'enqueue', end_ns = start_ns")

    assert job.gist() == [("hang", [1], "never_entered")]


@pytest.mark.parametrize(("watched_s", "expected"), [(40, [("hang", [3], "missing")]), (0, [])])
def test_a_missing_rank_matters_only_if_it_is_waited_for(watched_s, expected):
    job = Job(watched_s=watched_s).change(
        *(f"delete from {it.name} where rank = 3" for it in TABLES if it.per_process),
        "update ranks set state = 'missing', process_id = null where rank = 3",
    )

    assert job.gist() == expected


def test_ranks_that_never_came_to_init_process_group_are_named():
    job = Job().change(
        *(f"delete from {it}" for it in ("step_bounds", "collectives", "ranges")),
        "update samples set stack = ['init_process_group (c10d.py:1)']",
        "insert into ranks (rank, attempt, state) values (4, 0, 'missing')",
    )

    assert job.gist() == [("hang", [4], "missing")]


def test_a_death_is_no_hang_though_the_others_go_on_waiting():
    job = Job().behind(1)
    job.change(
        f"delete from samples where rank = 1 and start_ns > {STOP_NS + SECOND // 2}",
        "update ranks set state = 'killed', signal = 11 where rank = 1",
    )

    assert job.gist() == [("dead_rank", [1], "died_first")]


@pytest.mark.parametrize(
    ("frame", "watched_s", "kind"),
    [
        ("compile_inner (/torch/_dynamo/convert_frame.py:1)", 400, "warm_up"),
        ("<module> (/torch/_dynamo/eval_frame.py:1)", 40, "warm_up"),
        ("compile_wrapper (/torch/_dynamo/eval_frame.py:1)", 400, "hang"),
        ("Trainer.save_model (trainer.py:1)", 400, "checkpoint"),
        ("Trainer.save_model (trainer.py:1)", 2000, "hang"),
        ("checkpoint (/torch/utils/checkpoint.py:1)", 400, "hang"),
        ("evaluate (train.py:1)", 40, "evaluation"),
    ],
)
def test_a_stack_excuses_a_silence_for_a_while(frame, watched_s, kind):
    [(found, _, _)] = Job(watched_s=watched_s).behind(0, frame).gist()

    assert found == kind


def test_a_pause_like_an_earlier_one_is_no_hang():
    job = Job(watched_s=8).behind(1)
    job.change(f"update step_bounds set start_ns = start_ns - {5 * SECOND} where step = 5")

    assert job.gist() == []


def test_a_closed_window_is_no_hang():
    assert Job(watched_s=0).behind(1).gist() == []


def test_a_death_after_the_window_goes_by_how_the_ranks_ended():
    job = Job(watched_s=0, state="killed").behind(1)
    job.change(
        f"update processes set end_ns = {100 * SECOND}",
        "update ranks set signal = 15 where rank <> 2",
        "update ranks set state = 'failed', exit_code = 1 where rank = 2",
    )

    assert job.gist() == [("dead_rank", [2], "died_first")]


def test_a_rank_whose_recording_broke_off_is_not_blamed():
    job = (
        Job().behind(1).change("insert into diagnostics (code, process_id) values ('disk_full', 2)")
    )

    assert not any(ranks for _, ranks, _ in job.gist())


def test_stacks_alone_explain_a_hang_that_began_before_the_recording():
    job = (
        Job()
        .behind(2)
        .change(*(f"delete from {it}" for it in ("step_bounds", "collectives", "ranges")))
    )

    assert job.gist() == [("hang", [2], "standstill")]


@pytest.mark.parametrize("column", ["seq", "group_name", "name", "timing", "end_ns"])
def test_rows_that_lack_a_value_raise_nothing(column):
    Job(state="killed").behind(1).change(f"update collectives set {column} = null").gist()


def test_a_thousand_ranks_take_seconds():
    job = Job(world=1024).behind(777)
    began = time.process_time()

    assert job.gist() == [("hang", [777], "never_entered")]
    assert time.process_time() - began < 5


def test_the_watch_backs_off_while_there_is_no_fault_and_rests_after_one(tmp_path):
    watch, checks = StallWatch(None), tmp_path / "checks"
    checks.touch()

    def explain():
        with checks.open("a") as file:
            file.write(f"{now} ")
        return Stall.FAULT if now > 50 else Stall.HEALTHY

    for now in range(300):
        watch.tick(now, 0 if now < 20 else 1, explain)
        if watch._check:
            watch._check.wait(10)

    assert checks.read_text().split() == ["36", "53"]
