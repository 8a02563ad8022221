"""By default the tapes take little of a disk, and give that back to a job that needs it."""

import shutil
import sys
from pathlib import Path

import pytest
from support.commands import RANKTAPE, ranktape, started, wait_until
from support.mounts import mounted
from support.runs import codes, column, value

DISK_BYTES = 200 << 20
# It tries again as soon as the disk is full, so that no scheduler's delay decides the test.
CHECKPOINT = """if True:
    import os, time
    fd, left, deadline = os.open("disk/ckpt", os.O_WRONLY | os.O_CREAT), 197, time.time() + 30
    while left and time.time() < deadline:
        try:
            os.pwrite(fd, bytes(1 << 20), (197 - left) << 20)
            left -= os.fstat(fd).st_size == (198 - left) << 20
        except OSError:
            time.sleep(0.01)
    raise SystemExit(left)
"""


@pytest.fixture(autouse=True)
def disk():
    with mounted("disk", "-t", "tmpfs", "-o", f"size={DISK_BYTES}", "none"):
        yield
        wait_until(lambda: not any(Path("disk").glob("ranktape-*")))


def used_bytes():
    return shutil.disk_usage("disk").used


@pytest.mark.slow_except("wrapper")
@pytest.mark.parametrize("way", ["wrapper", "spool", "env"])
def test_room_is_given_back_and_taken_again(emit, way):
    output = "run" if way == "spool" else "disk/run"
    variables = {"RANKTAPE_SPOOL": "disk"} if way == "spool" else {}
    job = [emit, "ranges", 3_000_000, "pid", "await", "numbered", 400_000, "pid", "await"]
    if way == "env":
        command = ["sh", "-c", ranktape("env", "-o", output).stdout + 'exec "$@"', "-", *job]
    else:
        command = [*RANKTAPE, "profile", "-o", output, "--finish-timeout", 0, *job]
    with started(*command, env=variables) as running:
        running.stdout.readline()
        assert DISK_BYTES / 50 < used_bytes() < DISK_BYTES / 20

        with started(sys.executable, "-c", CHECKPOINT) as checkpoint:
            assert checkpoint.wait() == 0
        assert value("select count(*) from ranges", output) > 10_000
        Path("disk/ckpt").unlink()
        running.stdin.write("\n")
        running.stdin.flush()
        running.stdout.readline()
        assert DISK_BYTES / 50 < used_bytes() < DISK_BYTES / 20
        running.communicate("\n")

    kept = column("select name::int from ranges where name <> 'range' order by start_ns", output)
    assert len(kept) > 100_000
    assert kept == list(range(400_000 - len(kept), 400_000))
    assert codes(output) == {"oldest_dropped"}


def test_the_page_takes_no_more_than_its_share(emit):
    job = f"{emit} mark m; fallocate -l 199M disk/ckpt"
    said = ranktape("profile", "-o", "disk/run", "sh", "-c", job).stderr

    assert "share of the disk's free space" in said
    assert not Path("disk/run.ranktape/report.html").exists()
