import json
import os
from pathlib import Path

import pytest
from support.captures import kernel, nvtx, small_export, write_trace
from support.commands import printed, ranktape, run
from support.peers import peer
from support.tables import our_table, parsed

FILE = "job.sqlite"
ODD = "=cmd|'x'!A0\x1b[31m<b>\"\n,\u202e"


@pytest.mark.slow_except("column", "json")
@pytest.mark.parametrize("format_", ["column", "table", "tsv", "json", "csv:nohdr"])
def test_formats_against_nsys(format_):
    printed("export", "-o", FILE, write_trace())
    arguments = ["stats", "-q", "-r", "cuda_gpu_trace:base", "-f", format_, FILE]
    ours, theirs = printed(*arguments), run(peer("nsys", "nsys"), *arguments).stdout

    def words(text):
        return [line.split() for line in text.splitlines() if line.strip() and "**" not in line]

    assert words(ours) == words(theirs)


def test_stdout_holds_only_the_table():
    done = ranktape("stats", "-r", "osrt_sum,nvtx_sum,um_sum", "-f", "csv,,,", small_export())

    assert [row[-1] for row in parsed(done.stdout)] == ["Range", ":step", ":inner"]
    assert "SKIPPED osrt_sum" in done.stderr
    assert "SKIPPED um_sum" in done.stderr


def test_outputs_are_matched_by_position_and_named_as_by_nsys():
    Path("in").mkdir()
    small_export("in/job.sqlite")
    reports = "nvtxkernsum,cuda_gpu_kern_sum:base,,nvtx_sum"
    done = ranktape(
        "stats",
        "-r",
        reports,
        "-o",
        "out,.,.,@grep -c step",
        "-f",
        ".,json,column,csv",
        "in/job.sqlite",
    )

    assert done.stdout == "1\n"
    assert Path("out_nvtxkernsum.csv").read_text().startswith("NVTX Range,Style")
    assert sorted(os.listdir("in")) == [
        "job.sqlite",
        "job_cuda_gpu_kern_sum_base.json",
        "job_cuda_gpu_kern_sum_base.txt",
    ]


def test_filters_are_in_the_names_of_files_and_widths_can_be_set():
    options = ["-r", "cuda_gpu_kern_sum:base", "-o", "out", "-f", "table:0:.:5:0:0:0:0:0:colmax=3"]
    printed("stats", *options, "--filter-nvtx", "step/1", small_export())

    assert Path("out_cuda_gpu_kern_sum_nvtx=step-1_base.txt").read_text().splitlines()[1:4] == [
        "| Total Time (ns) | Inst… | Name |",
        "+-----------------+-------+------+",
        "|            3000 |     1 | fill |",
    ]


def test_a_file_is_replaced_only_when_forced():
    Path("out_nvtx_sum.csv").write_text("mine")
    arguments = ["stats", "-r", "nvtx_sum", "-o", "out", small_export()]

    assert "--force-overwrite true" in ranktape(*arguments).stderr
    assert Path("out_nvtx_sum.csv").read_text() == "mine"
    ranktape(
        *arguments, "--force-overwrite", "true", "--force-export=true", "--sqlite", "all.sqlite"
    )
    assert parsed(Path("out_nvtx_sum.csv").read_text()) == our_table("nvtx_sum", "all.sqlite")


def test_names_stay_text():
    small_export(
        kernel=[kernel(1, 2, 2, name=ODD)],
        NVTX_EVENTS=[
            nvtx("a", 1, 9),
            nvtx("x", 2, 3, domainId=1),
            nvtx("f()", 0, None, eventType=75, domainId=1),
        ],
    )

    def shown(format_):
        return printed("stats", "-r", "cuda_gpu_kern_sum", "-f", format_, FILE)

    assert parsed(shown("csv"))[1][-1] == "'" + ODD
    assert json.loads(shown("json"))[0]["Name"] == ODD
    assert '\\x1b[31m<b>"\\n,\\u202e' in shown("column")
    assert "&lt;b&gt;" in shown("hdoc")
    assert our_table("nvtx_pushpop_trace", FILE)[2][-1] == "'--f():x"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["stats", "-r", "cuda_gpu_kern"], "Did you mean cuda_gpu_kern_sum?"),
        (["stats", "-r", "nvtx_sum:base"], "nvtx_sum takes no 'base'"),
        (["stats", "-f", "xls"], "there is no format 'xls'"),
        (["stats", "-f", "csv:dur=MB"], "takes no 'dur=MB'"),
        (["stats", "-r", "gpu_gaps"], "ranktape analyze -r gpu_gaps"),
        (["export", "-o", "x.json"], "choose with -t"),
        (["stats", "--filter-time", "5s"], "expected START/END"),
        (["stats", "--filter-time", "2s/1s"], "ends before it starts"),
        (["stats", "--filter-nvtx", "step/2"], "numbered from 0 to 1"),
        (["stats", "-o", "/proc/x"], "cannot write /proc/x_nvtx_sum.csv"),
        (["stats", "-o", "@absent"], "cannot run 'absent'"),
        (["analyze", "-r", "gpu_time_util:chunks=0"], "from 1 to 1000"),
        (["export", "-o", FILE, "-f", "true"], "is one of the inputs"),
        (["export", "-t", "hdf"], "invalid choice"),
    ],
)
def test_mistakes(arguments, said, capfd):
    printed(*arguments, small_export(), status=1)

    assert said in capfd.readouterr().err
