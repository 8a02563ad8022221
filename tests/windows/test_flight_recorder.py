import os
import select
import signal

from support.commands import profile, profiling, wait_for_death
from support.runs import codes, column, rows, size_on_disk, value


def test_100_million_ranges_stay_under_the_cap_and_the_newest_outlive_sigkill(emit):
    script = ["push", "epoch", "ranges", 99_700_000, "numbered", 300_000, "pid", "pause"]
    with profiling("--max-size", "64M", emit, *script) as job:
        sizes = []
        while not select.select([job.stdout], [], [], 0.05)[0]:
            sizes.append(size_on_disk())
        pid = int(job.stdout.readline())
        os.killpg(job.pid, signal.SIGKILL)
        wait_for_death(pid)

    assert 32 << 20 < max(*sizes, size_on_disk()) <= 64 << 20
    newest = column("select name from ranges where name != 'epoch' order by start_ns desc limit 300001")
    assert newest == [*map(str, reversed(range(300_000))), "range"]
    assert "oldest_dropped" in codes()


def test_the_cap_holds_for_many_processes_in_turn(emit):
    script = f"for i in $(seq 12); do {emit} ranges 100000 mark $i sleep 400; done"
    profile("--max-size", "8M", "sh", "-c", script)

    assert size_on_disk() <= 8 << 20
    assert value("select count(*) from ranges where name = '12'") == 1


def test_keep_has_the_last_seconds_and_reuses_the_space_before_them(emit):
    burst = ["ranges", 500_000, "sleep", 300]
    with profiling("--keep", "1s", emit, *burst * 20, "mark", "last", "pid", "pause") as job:
        pid = int(job.stdout.readline())
        assert size_on_disk() < 10_000_000 * 24 / 2
        os.kill(pid, signal.SIGKILL)
        job.wait()

    [(count, span_ns)] = rows("select count(*), max(start_ns) - min(start_ns) from ranges")
    assert count > 500_000
    assert span_ns <= 1.1e9
    assert value("select arg_max(name, start_ns) from ranges") == "last"
    assert "newest_kept" in codes()
