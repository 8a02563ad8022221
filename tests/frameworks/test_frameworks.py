"""Transformers, Accelerate, Lightning and DeepSpeed, each run for real."""

import shutil
import sys

import pytest
from support.commands import PROGRAMS, printed, report, run, unreported
from support.peers import frameworks
from support.runs import codes, column, rows, value

PROGRAM = [sys.executable, PROGRAMS / "framework_jobs.py"]
USED = {
    "trainer": ["accelerate", "transformers"],
    "lightning_fit": ["lightning"],
    "zero": ["deepspeed"],
    "accelerated": ["accelerate"],
}
RESUMED = [f"resumed_{job}" for job in USED]
JOBS = [*USED, *RESUMED, "trainer_on_zero", "trainer_twice", "lightning_by_hand", "requests"]
# The job marks each batch with the number that its framework gives the step.
OWN_NUMBERS = """
    select distinct steps.attempt, step, ranges.name[5:]::int
    from steps join ranges using (process_id)
    where ranges.name like 'own %'
        and ranges.start_ns between steps.start_ns and steps.end_ns
    order by step"""


def of(job):
    return f"attempt = {JOBS.index(job)}"


def weights(done):
    return [line for line in done.stdout.splitlines() if line.startswith("weights")]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    return folder, unreported(*PROGRAM, *JOBS, cwd=folder, env=frameworks(folder), timeout=300)


@pytest.fixture
def jobs(recorded):
    return recorded[0] / "run"


@pytest.mark.slow
def test_jobs_train_to_the_same_weights(recorded, tmp_path):
    plain = run(*PROGRAM, *JOBS, env=frameworks(tmp_path), timeout=300)

    assert len(weights(plain)) == len(JOBS)
    assert weights(recorded[1]) == weights(plain)


def test_every_job_ends_and_no_hook_fails(recorded, jobs):
    assert len(weights(recorded[1])) == len(JOBS)
    assert "cannot follow" not in recorded[1].stderr
    assert not codes(jobs) & {"framework_hook_failed", "pytorch_hook_failed"}


@pytest.fixture(scope="module")
def steps_of(recorded):
    """A job's steps in their order, and each with the number that the job marked in it."""
    steps = rows("select attempt, step from steps order by start_ns", recorded[0] / "run")
    marked = rows(OWN_NUMBERS, recorded[0] / "run")
    return lambda job: (
        [step for attempt, step in steps if attempt == JOBS.index(job)],
        [(step, own) for attempt, step, own in marked if attempt == JOBS.index(job)],
    )


@pytest.mark.parametrize("job", [*USED, *RESUMED, "trainer_on_zero"])
def test_steps_have_the_jobs_own_numbers(steps_of, job):
    numbers = range(3 if job in RESUMED else 0, 6)

    assert steps_of(job) == ([*numbers], [(n, n) for n in numbers])


@pytest.mark.parametrize(
    ("job", "numbers"), [("trainer_twice", range(12)), ("lightning_by_hand", (0, 2, 4))]
)
def test_numbers_only_grow(steps_of, job, numbers):
    assert steps_of(job)[0] == [*numbers]


def test_a_process_lists_what_it_used_and_not_what_it_imported(jobs):
    used = dict(rows("select attempt, frameworks from processes where role = 'main'", jobs))
    expected = USED | {
        "trainer_on_zero": ["accelerate", "deepspeed", "transformers"],
        "requests": [],
    }

    assert {job: used[JOBS.index(job)] for job in expected} == expected


@pytest.mark.parametrize(
    ("job", "save", "restore"),
    [
        ("trainer", "Trainer._save_checkpoint", "Trainer._load_optimizer_and_scheduler"),
        ("lightning_fit", "Trainer.save_checkpoint", "CheckpointConnector.restore_training_state"),
        ("zero", "DeepSpeedEngine.save_checkpoint", "DeepSpeedEngine.load_checkpoint"),
        ("accelerated", "Accelerator.save_state", "Accelerator.load_state"),
    ],
)
def test_saves_and_restores_are_marked(jobs, job, save, restore):
    def names(kind, job):
        query = f"select name from ranges where kind = '{kind}' and end_ns is not null"
        return set(column(f"{query} and {of(job)}", jobs))

    assert {save, "torch.save"} <= names("checkpoint", job)
    assert {restore, "torch.load"} <= names("restore", f"resumed_{job}")
    assert not names("restore", job)


@pytest.mark.parametrize("job", ["trainer", "lightning_fit"])
def test_an_evaluation_is_in_no_step_and_a_callback_in_no_mark(jobs, job):
    def overlaps(marks, others):
        query = f"""select count(*) from (from ranges where {of(job)} and {marks}) as a
            join ({others}) as b on a.process_id = b.process_id
                and a.start_ns < b.end_ns and b.start_ns < a.end_ns"""
        return value(query, jobs)

    evaluations, callbacks = "kind = 'evaluation'", "from ranges where name = 'callback'"

    assert value(f"select count(end_ns) from ranges where {evaluations} and {of(job)}", jobs) == 3
    assert overlaps(evaluations, "from step_bounds") == 0
    assert overlaps("true", callbacks) > 0
    assert overlaps("kind in ('evaluation', 'checkpoint')", callbacks) == 0


def test_lightnings_closure_is_not_the_optimizers(jobs):
    query = f"select min(other_ns) / 1e6 from steps where {of('lightning_fit')}"

    assert value(query, jobs) >= 2 * 20


@pytest.mark.parametrize(("job", "tokens"), [("trainer", 32), ("lightning_fit", 0), ("zero", 0)])
def test_throughput_counts_both_batches_of_a_step(jobs, job, tokens):
    found = report(jobs, "--attempt", JOBS.index(job))
    steps_per_s = 1000 / found["steps"]["mean_ms"]

    assert found["throughput"] == {
        "samples_per_s": pytest.approx(4 * steps_per_s),
        "tokens_per_s": pytest.approx(tokens * steps_per_s) if tokens else None,
        "is_inferred": True,
    }


def test_two_passes_on_one_batch_give_no_throughput(jobs):
    assert report(jobs, "--attempt", JOBS.index("lightning_by_hand"))["throughput"] is None


def test_each_request_is_a_step_with_its_prefill_and_decode(jobs):
    found, spans = report(jobs), f"select start_ns, end_ns from {{}} {of('requests')} order by 1"
    requests = found["requests"]

    assert rows(spans.format("steps where source = 'request' and"), jobs) == rows(
        spans.format("ranges where kind = 'request' and"), jobs
    )
    assert (requests["count"], requests["prompt_tokens"], requests["new_tokens"]) == (6, 16, 10)
    assert 0 < requests["prefill_ms"] < requests["mean_ms"] - requests["decode_ms"]
    assert found["ranks"][0]["between_ms"] >= 10
    assert "for 10 new tokens" in " ".join(printed("report", jobs).split())


@pytest.mark.slow
@pytest.mark.parametrize("job", USED)
@pytest.mark.parametrize("first", [3, 4])
def test_a_window_holds_the_jobs_own_steps_after_a_resume(recorded, job, first):
    folder, numbers = recorded[0], [first, first + 1]
    shutil.copytree(folder, ".", ignore=shutil.ignore_patterns("*.ranktape"), dirs_exist_ok=True)
    unreported(
        "--steps", f"{first}:{first + 2}", *PROGRAM, f"resumed_{job}", env=frameworks(folder)
    )

    assert column("select step from steps order by start_ns") == numbers
    assert rows(OWN_NUMBERS) == [(0, n, n) for n in numbers]
