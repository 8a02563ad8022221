"""Commands as people type them for nsys, with the first word changed."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from support.commands import RANKTAPE, UNREPORTED, profile, ranktape, run, started, unreported
from support.gpu import machine
from support.peers import peer
from support.runs import column

from ranktape.cli.flags.table import flags_of

CAPTURED = "--capture-range=cudaProfilerApi --capture-range-end=stop"

# The flags that these projects document or pass.
PUBLIC = {
    "vllm": "-s none -t nvtx,cuda --cudabacktrace=all --cuda-graph-trace=node "
    f"--python-backtrace=cuda --wait all -o r --force-overwrite true {CAPTURED}",
    "megatron": f"--sample=none --cpuctxsw=none --trace=cuda,nvtx,cublas,cudnn {CAPTURED} "
    "--cuda-graph-trace=node --cuda-memory-usage=true -f true -x true -o r",
    "nemo": f"-s none -t nvtx,cuda -o profile_%p --force-overwrite=true {CAPTURED} "
    "--cuda-graph-trace=node --cuda-event-trace=false",
    "mlperf-range": "--capture-range cudaProfilerApi --capture-range-end stop --sample=none "
    "--cpuctxsw=none --trace=cuda,nvtx --force-overwrite true --output r.nsys-rep",
    "mlperf-stats": "--sample=cpu --cuda-graph-trace=node --cpuctxsw=none --trace=cuda,nvtx "
    "-f true --stats true -o r",
    "mlperf-metrics": "-t cuda,nvtx,osrt,cublas --trace-fork-before-exec true -f true "
    "--gpu-metrics-device=all --cuda-memory-usage=true --export=sqlite -o r.nsys-rep",
    "ray": "--cudabacktrace=all --stop-on-exit=true -o 'worker_process_%p'",
    "slurm": "--nic-metrics=true --trace=mpi,cuda,openacc,nvtx "
    "-o n_%q{SLURM_JOB_ID}_%q{SLURM_PROCID}",
    "tensorrt-llm": "-o r -f true -t cuda,nvtx,python-gil -c cudaProfilerApi "
    "--cuda-graph-trace node -e A=1,B=1",
    "tritonbench": "-c nvtx --nvtx-capture tritonbench_range -t nvtx,osrt,cuda,cudnn,cublas "
    "-w true -f true -o r.nsys-rep --",
    "pytorch": "-w true -t cuda,nvtx,osrt,cudnn,cublas -s cpu --capture-range=cudaProfilerApi "
    "--cudabacktrace=true -x true -o r",
}
DELAYED = {
    "vllm": "-o r.nsys-rep --trace-fork-before-exec=true --cuda-graph-trace=node "
    "--delay 30 --duration 60",
    "aws": "--enable efa_metrics --sample none --delay 330 --duration 50 "
    "-o r_%q{HOSTNAME}.nsys-rep --force-overwrite true",
}
SLURM = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "HOSTNAME": "node"}


def kernels():
    [output] = Path().glob("*.ranktape")
    return column("select name from kernels order by start_ns", output)


@pytest.mark.slow_except("megatron")
@pytest.mark.parametrize("flags", PUBLIC.values(), ids=PUBLIC)
def test_public_commands_record_the_job(flags):
    script = "init launch before 100 sync profiler_start push tritonbench_range "
    script += "launch inside 100 sync pop profiler_stop launch after 100 sync"
    gpu = machine()
    ranktape("profile", *shlex.split(flags), gpu.job, *script.split(), env=gpu.env | SLURM)

    has_window = "-c " in flags or "--capture-range" in flags
    assert kernels() == (["inside"] if has_window else ["before", "inside", "after"])


@pytest.mark.slow
@pytest.mark.parametrize("flags", DELAYED.values(), ids=DELAYED)
def test_public_commands_with_a_delay_record_the_job(flags):
    flags = re.sub(r"--delay \d+", "--delay 2", flags)
    script = "init launch before 100 sync sleep 3000 launch inside 100 sync"
    gpu = machine()
    ranktape("profile", *flags.split(), gpu.job, *script.split(), env=gpu.env | SLURM)

    assert kernels() == ["inside"]


@pytest.mark.slow
def test_rays_probe_succeeds():
    ranktape("profile", *shlex.split(PUBLIC["ray"])[:2], "-o", "empty", sys.executable, "-c", '""')

    assert Path("empty.ranktape").is_dir()


@pytest.mark.slow
def test_sglangs_launch_and_jaxs_stats():
    flags = "--trace=cublas,cuda,cudnn,nvtx --show-output=true --cuda-graph-trace node"
    script = "init launch before 100 sync say . wait "
    script += "push step launch inside 100 sync pop say . wait"
    gpu = machine()
    launch = [*RANKTAPE, "launch", *flags.split(), "--session-new", "sglang"]
    with started(*launch, gpu.job, *script.split(), env=gpu.env) as job:
        job.stdout.readline()
        ranktape("start", "--session=sglang", "-o", "r")
        print(file=job.stdin, flush=True)
        job.stdout.readline()
        ranktape("stop", "--session=sglang")
        job.communicate("\n")
    stats = "stats --force-overwrite true --force-export true --report nvtxkernsum"
    ranktape(*stats.split(), "r.nsys-rep", "-o", "out")

    assert kernels() == ["inside"]
    [table] = Path().glob("out_*.csv")
    assert "inside" in table.read_text()


def test_every_flag_of_real_nsys_is_known():
    text = run(peer("nsys", "nsys"), "profile", "--help").stdout
    text = text.replace("-[include|exclude]", "-include or --nvtx-domain-exclude")
    theirs = set(re.findall(r"(?:^\t|^\t-\w, | or )(--[\w-]+)=?", text, re.MULTILINE))
    theirs |= set(re.findall(r"^\t(-\w), ", text, re.MULTILINE))

    assert len(theirs) > 80
    assert theirs - {name for it in flags_of("profile") for name in it.names} <= {"-h", "--help"}


@pytest.mark.parametrize(
    "flags", ["-orun -ftrue", "--out run --force-over=true", "--output=run.qdrep -f true --"]
)
def test_each_way_to_write_a_flag(emit, flags):
    ranktape("profile", *UNREPORTED, *flags.split(), emit, "mark", "--output=the job's")

    assert column("select name from ranges") == ["--output=the job's"]


def test_what_is_not_recorded_takes_one_line(emit):
    done = profile("--gpuctxsw=true", "--cudabacktrace=none", emit, "mark", "m")

    assert re.search("^ranktape: .*--gpuctxsw.*context switches", done.stderr, re.MULTILINE)
    assert "cudabacktrace" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--durration 3", "--duration"),
        ("--capture nvtx", "--capture-range-end"),
        ("-t nvxt", "nvtx"),
        ("--steps 8:5", "--steps"),
        ("--max-size 1K", "--max-size"),
        ("--capture-range-end stop", "--capture-range"),
        ("-c nvtx", "-p NAME"),
    ],
)
def test_a_mistake_is_refused_before_the_job_starts(flags, advice):
    done = profile(*flags.split(), "touch", "started", status=None)

    assert done.returncode != 0
    assert advice in done.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.slow_except("utf-16$")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_command_file_as_an_editor_saves_it(emit, encoding):
    Path("flags").write_bytes("# ours\r\n-c nvtx\r\n\r\n-p 'a b'\r\n-o other".encode(encoding))
    unreported("--command-file", "flags", emit, "mark", "early", "push", "a b", "pop")

    assert column("select name from ranges") == ["a b"]
