"""Reports that real nsys records here, opened through real nsys."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.captures import record_with_nsys
from support.commands import PROGRAMS, ranktape, run
from support.native import program
from support.peers import installed, peer
from support.runs import column, rows, value
from support.tables import assert_same_table, nsys_tables, our_table

RANGES = "select count(*) from ranges where kind = 'nvtx'"


@pytest.fixture(autouse=True)
def both_versions_on_the_path(monkeypatch):
    folders = [str(peer(name, "nsys").parent) for name in ("nsys-2024", "nsys")]
    monkeypatch.setenv("PATH", os.pathsep.join([*folders, os.environ["PATH"]]))


@pytest.mark.slow_except("nsys$")
@pytest.mark.parametrize("version", ["nsys-2024", "nsys"])
def test_a_report_opens_directly(emit, version):
    env = {"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}
    report = record_with_nsys(
        "r", emit, "ranges", 50, "sleep", 2, version=version, trace="nvtx,osrt", env=env
    )

    assert rows(RANGES.replace("count", "min(rank), count"), report) == [(3, 50)]
    assert "usleep" in column("select name from ranges where kind = 'osrt'", report)
    assert sorted(os.listdir()) == ["cache", "r.nsys-rep"]


def test_structured_payloads():
    report = record_with_nsys("r", program("payloads"))
    payload = value("select payload from ranges where name = 'reduction'", report)

    assert json.loads(payload) == {"communicator": 7, "bytes": 4096, "operation": "Max"}


def test_a_stream_goes_through_the_importer(emit):
    # Without its importer beside it, nsys leaves the raw stream.
    target = peer("nsys", "nsys").resolve().parent
    Path(target.name).mkdir()
    for entry in target.iterdir():
        (Path(target.name) / entry.name).symlink_to(entry)
    Path(target.name, "nsys").unlink()
    shutil.copy(target / "nsys", target.name)
    run(
        f"{target.name}/nsys", "profile", "-t", "nvtx", "-s", "none", "-o", "raw", emit, "ranges", 9
    )

    assert value(RANGES, "raw.qdstrm") == 9


@pytest.mark.slow_except("none")
@pytest.mark.parametrize("available", ["none", "nsys-2024"])
def test_a_report_that_no_nsys_fits_names_the_version(emit, available):
    report = record_with_nsys("r", emit, "ranges", 1)
    env = {"RANKTAPE_NSYS": "" if available == "none" else str(peer(available, "nsys"))}
    said = ranktape("report", report, env=env, status=1).stderr

    assert "r.nsys-rep needs Nsight Systems 2026.1.0 or later" in said
    assert ("none was found" if available == "none" else "nsys 2024.3.2 failed") in said
    assert "developer.nvidia.com" in said
    assert [it.name for it in Path().rglob("*") if it.is_file()] == ["r.nsys-rep"]


def test_a_cut_report(emit):
    report = record_with_nsys("r", emit, "ranges", 1)
    os.truncate(report, 5000)

    assert "r.nsys-rep is cut off" in ranktape("report", report, status=1).stderr


def test_a_report_and_its_export_count_once(emit):
    Path("job").mkdir()
    record_with_nsys("job/r", emit, "ranges", 5)
    run("nsys", "export", "-t", "sqlite", "-o", "job/r.sqlite", "job/r.nsys-rep", status=None)

    assert Path("job/r.sqlite").exists()  # a stub, since the first nsys on the PATH is too old
    assert value(RANGES, "job") == 5


def test_without_nsys_the_cache_or_an_export_will_do(emit, monkeypatch):
    report = record_with_nsys("r", emit, "ranges", 5)
    assert value(RANGES, report) == 5
    monkeypatch.setenv("RANKTAPE_NSYS", "/absent")

    assert (
        "RANKTAPE_NSYS is /absent"
        in ranktape("stats", "--force-export=true", report, status=1).stderr
    )
    assert value(RANGES, report) == 5
    ranktape("cache", "clear")
    run(peer("nsys", "nsys"), "export", "-t", "sqlite", report)
    assert value(RANGES, report) == 5


def test_mpi():
    run("cc", PROGRAMS / "ring.c", "-o", "ring", "-l:libmpi.so.40")
    mpirun = [installed("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", 2]
    report = record_with_nsys("r", *mpirun, "--mca", "btl", "self,vader", "./ring", trace="mpi")
    sends = "select rank, payload ->> 'remoteRank', count(*) from ranges where name = 'MPI_Isend'"

    assert rows(sends + " group by all order by 1", report) == [(0, "1", 3), (1, "0", 3)]
    [theirs] = nsys_tables(["mpi_event_sum"], report).values()
    assert "MPI_Waitall" in (row[-1] for row in theirs)
    assert_same_table(our_table("mpi_event_sum", report), theirs)
