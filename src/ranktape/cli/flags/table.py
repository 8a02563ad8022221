"""Every flag that says what or when to record. Help and docs/flags.md come from this."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ranktape.cli.flags import values
from ranktape.cli.options import boolean, seconds, variables

# The commands that take a flag. `start` has no job to set up, and `env` no supervisor.
EVERY = ("profile", "launch", "start", "env")
LOADING = ("profile", "launch", "env")
JOB = ("profile", "launch")
COLLECTING = ("profile", "launch", "start")

_BOOLEAN = "true|false"


@dataclass(frozen=True)
class Flag:
    names: tuple[str, ...]
    value: str  # how to write it
    meaning: str
    parse: Callable[[str], Any] = str
    default: str | None = None  # as it would be typed
    commands: tuple[str, ...] = COLLECTING
    is_common: bool = False  # shown by a plain --help
    repeats: bool = False
    bare: str | None = None  # its value when given none
    lacks: str | None = None  # for a flag that is accepted and not honoured: what is not done
    harmless: tuple[str, ...] = ()  # its values that ask for nothing

    @property
    def name(self) -> str:
        return next(name for name in self.names if name.startswith("--"))

    @property
    def key(self) -> str:
        return self.name[2:].replace("-", "_")


def _flag(
    names: str,
    value: str,
    meaning: str,
    parse: Callable[[str], Any],
    default: str | None = None,
    commands: tuple[str, ...] = COLLECTING,
    **more: Any,
) -> Flag:
    return Flag(tuple(names.split()), value, meaning, parse, default, commands, **more)


def _switch(
    names: str,
    meaning: str,
    default: str = "false",
    commands: tuple[str, ...] = COLLECTING,
    **more: Any,
) -> Flag:
    return _flag(names, _BOOLEAN, meaning, boolean, default, commands, **more)


def _without(lacks: str, *names: str, harmless: str = "none false 0") -> list[Flag]:
    return [Flag((name,), "", "", lacks=lacks, harmless=tuple(harmless.split())) for name in names]


HONOURED: dict[str, list[Flag]] = {
    "Output": [
        _flag(
            "-o --output",
            "NAME",
            "Writes NAME.ranktape; %q{VAR}, %h, %p and %n expand. Unless it is given, report%n",
            values.not_empty,
            None,
            EVERY,
            is_common=True,
        ),
        _switch(
            "-f --force-overwrite",
            "Afterwards, removes earlier finished jobs from the output",
            is_common=True,
        ),
        _switch("--stats", "Also prints nsys's default reports, and writes NAME.sqlite"),
        _switch("--html", "Writes the report as a page too, NAME.ranktape/report.html", "true"),
        _flag(
            "--export",
            "TYPES",
            "Also writes NAME.sqlite for sqlite, and NAME.pftrace for perfetto",
            values.export_types,
            "none",
            is_common=True,
        ),
        _flag(
            "--job-id",
            "ID",
            "Everything recorded with this ID is one job",
            values.not_empty,
            None,
            LOADING,
        ),
        _flag(
            "--keep",
            "TIME",
            "Keeps only the newest events, such as 60s or 10m",
            values.duration,
            None,
            EVERY,
            is_common=True,
        ),
        _flag(
            "--max-size",
            "SIZE",
            "The most that a node's tapes take, such as 500M, or none. "
            "Unless it is given, a twentieth of the free space, as that changes",
            values.size,
            None,
            EVERY,
            is_common=True,
        ),
        _switch(
            "--convert-early",
            "Converts large tapes while the job runs, on idle cores, for a quicker report",
            "true",
            JOB,
        ),
        _flag(
            "--finish-timeout",
            "SECONDS",
            "The longest wait for the report after the job ends",
            seconds,
            "60",
            JOB,
        ),
        _flag(
            "--stall-after",
            "SECONDS|none",
            "Looks for a hang after so long with no step or collective; by default 15, or more "
            "in a job that often pauses",
            values.timeout,
            None,
            JOB,
        ),
    ],
    "Sources": [
        _flag(
            "-t --trace",
            "SOURCES",
            "Of cuda, nvtx, cublas, cudnn, nccl, osrt, mpi, pytorch and none. "
            "Unless it is given, cuda,nvtx. PyTorch comes with any",
            values.trace_list,
            None,
            LOADING,
            is_common=True,
        ),
        _flag(
            "--pytorch",
            "LEVEL",
            "operators, phases (all but operators) or none. nsys's values mean operators",
            values.pytorch_level,
            None,
            LOADING,
        ),
        _switch(
            "--memory",
            "Records who holds each of PyTorch's tensors",
            commands=LOADING,
            is_common=True,
        ),
        _flag(
            "--nvtx-domain-include",
            "DOMAINS",
            "Records only these NVTX domains; `default` is the unnamed one",
            values.domains,
            None,
            LOADING,
        ),
        _flag(
            "--nvtx-domain-exclude",
            "DOMAINS",
            "Records all NVTX domains but these",
            values.domains,
            None,
            LOADING,
        ),
        _flag(
            "--osrt-threshold",
            "NS",
            "The shortest OS call that is recorded",
            values.whole_number,
            "1000",
            LOADING,
        ),
        _flag(
            "--mpi-impl",
            "openmpi|mpich",
            "Changes nothing: the library is recognised",
            values.one_of("openmpi", "mpich"),
            None,
            LOADING,
        ),
        _switch(
            "--trace-fork-before-exec",
            "Changes nothing: forked children are always recorded",
            commands=LOADING,
        ),
    ],
    "Windows": [
        _flag("-y --delay", "SECONDS", "Begins after this long", seconds, "0", is_common=True),
        _flag(
            "-d --duration",
            "SECONDS",
            "Records for this long. The job goes on",
            seconds,
            "0",
            is_common=True,
        ),
        _flag(
            "--steps",
            "FIRST:END",
            "Records these steps on every rank: 5:8 is 5, 6 and 7",
            values.steps,
            is_common=True,
        ),
        _flag(
            "-c --capture-range",
            "none|cudaProfilerApi|nvtx",
            "Records while the job is inside such a range",
            values.capture_range,
            "none",
            is_common=True,
        ),
        _flag(
            "-p --nvtx-capture",
            "NAME[@DOMAIN]",
            "The NVTX range for -c nvtx, or the one that marks a step for --steps; "
            "@* is any domain",
            values.nvtx_capture,
        ),
        _flag(
            "--capture-range-end",
            "WHAT",
            "stop-shutdown (the default), stop, none, repeat[:N] or repeat-shutdown:N",
            values.capture_range_end,
        ),
        _switch("--stop-on-range-end", "The old way to say stop-shutdown, or none", "true"),
        _switch("-Y --start-later", "Waits for `ranktape start`, or ranktape.start() in the job"),
        _flag(
            "--kill",
            "SIGNAL",
            "Sends this to the job when --duration, --steps or a shutdown ends the last window",
            values.kill_signal,
            "none",
            JOB,
        ),
        _switch(
            "-x --stop-on-exit",
            "With false, --duration runs its course even if the job ends first",
            "true",
        ),
        _flag(
            "--session-new --session",
            "NAME",
            "Names the session, for `start` and `stop`; %q{VAR} and %h expand",
            values.not_empty,
            None,
            JOB,
        ),
    ],
    "The job": [
        _flag(
            "-e --env-var",
            "A=B,C=D",
            "Sets variables for the job",
            variables,
            None,
            JOB,
            repeats=True,
        ),
        _switch(
            "-n --inherit-environment",
            "With false, the job has only the variables of -e",
            "true",
            JOB,
        ),
        _switch(
            "-w --show-output", "With false, the job's stdout and stderr are discarded", "true", JOB
        ),
        _flag(
            "--wait",
            "primary|all",
            "With all, waits for the job's orphans too",
            values.one_of("primary", "all"),
            "primary",
            JOB,
        ),
        _flag(
            "--command-file",
            "PATH",
            "Reads more flags from a file; those on the command line win",
            str,
            None,
            EVERY,
        ),
    ],
    "Samples and metrics": [
        _flag(
            "-s --sample",
            "none|cpu",
            "Samples the job's native stacks. process-tree and system-wide mean cpu",
            values.one_of("none", "cpu", "process-tree", "system-wide"),
            "none",
            is_common=True,
        ),
        _flag("--sampling-frequency", "HZ", "For each running thread", values.stack_rate, "200"),
        _flag(
            "--cpuctxsw",
            "none|process-tree",
            "Records the context switches of the job's threads. system-wide means process-tree",
            values.one_of("none", "process-tree", "system-wide", "true", "false", "0"),
            "none",
        ),
        _switch(
            "--python-sampling",
            "Samples Python's stacks often, and not just once a second",
            commands=LOADING,
            is_common=True,
        ),
        _flag(
            "--python-sampling-frequency",
            "HZ",
            "For --python-sampling",
            values.stack_rate,
            "100",
            LOADING,
        ),
        _switch("--host-metrics", "Samples CPU, memory, disk and network once a second", "true"),
        _switch(
            "--nic-metrics", "Changes nothing: host metrics include the network and InfiniBand"
        ),
        _flag(
            "--gpu-metrics-devices --gpu-metrics-device",
            "GPUS",
            "Samples these GPUs: all, cuda-visible, numbers or UUIDs. help lists them",
            values.gpu_list,
            "none",
            is_common=True,
        ),
        _flag("--gpu-metrics-frequency", "HZ", "At most 10", values.rate, "10"),
    ],
    "CUDA": [
        _flag(
            "--cuda-graph-trace",
            "node|graph",
            "Records each kernel in a graph, or each graph as a whole. Unless it is given, node",
            values.graph_level,
            None,
            LOADING,
        ),
        _switch("--cuda-memory-usage", "Records allocations and frees", commands=LOADING),
        _switch(
            "--cuda-trace-all-apis",
            "Also records trivial calls, such as cudaGetDevice",
            commands=LOADING,
        ),
        _flag(
            "--cuda-flush-interval",
            "MS",
            "How often finished GPU work is written; 0 is the default",
            values.whole_number,
            "100",
            LOADING,
        ),
        _flag(
            "--cuda-stall-timeout",
            "SECONDS",
            "After a stall this long, unfinished GPU work is written too; 0 is never. Unless it is "
            "given, 30, but not while the wait is for a rank that is rightly busy",
            seconds,
            None,
            LOADING,
        ),
        _switch(
            "--flush-on-cudaprofilerstop", "Changes nothing: GPU work is always flushed", "true"
        ),
    ],
}

NOT_HONOURED: list[Flag] = [
    *_without("a GPU's context switches are not recorded", "--gpuctxsw"),
    *_without("CUDA calls get no stacks", "--cudabacktrace"),
    Flag(
        ("--python-backtrace",),
        "",
        "",
        bare="cuda",
        lacks="CUDA calls get no stacks",
        harmless=("none",),
    ),
    *_without(
        "OS calls get no stacks",
        "--osrt-backtrace-stack-size",
        "--osrt-backtrace-threshold",
        "--osrt-backtrace-depth",
    ),
    *_without("OS calls do not name their files", "--osrt-file-access"),
    Flag(
        ("-b", "--backtrace"),
        "",
        "",
        lacks="stacks are walked by frame pointers",
        harmless=("fp", "auto"),
    ),
    *_without(
        "every sample has a stack, and --sampling-frequency sets the rate",
        "--samples-per-backtrace",
        "--sampling-period",
        "--sampling-trigger",
        harmless="",
    ),
    *_without(
        "symbols come from the libraries themselves",
        "--debug-symbols",
        "--resolve-symbols",
        harmless="true",
    ),
    *_without(
        "hardware and kernel events are not recorded",
        "--cpu-core-events",
        "--cpu-core-metrics",
        "--cpu-socket-events",
        "--cpu-socket-metrics",
        "--os-events",
        "--event-sample",
        "--event-sampling-interval",
        "--event-sampling-frequency",
        "--event-sampling-multiplex-interval",
        "--ftrace",
        "--ftrace-keep-user-config",
        "--syscall",
    ),
    *_without("CUDA events are not timed on the GPU", "--cuda-event-trace", harmless="false auto"),
    *_without(
        "only the job's own CUDA work is recorded", "--cuda-trace-scope", harmless="process-tree"
    ),
    *_without(
        "page faults are not recorded", "--cuda-um-cpu-page-faults", "--cuda-um-gpu-page-faults"
    ),
    *_without("there is one set of GPU metrics", "--gpu-metrics-set", harmless=""),
    *_without(
        "NCCL's calls and kernels are recorded, and nothing inside them",
        "--nccl-trace",
        harmless="default none",
    ),
    *_without(
        "InfiniBand's topology and switches are not recorded",
        "--ib-net-info-devices",
        "--ib-net-info-files",
        "--ib-net-info-output",
        "--ib-switch-metrics-devices",
        "--ib-switch-congestion-devices",
    ),
    *_without("storage counters come only from host metrics", "--storage-metrics", "--gds-metrics"),
    *_without(
        "graphics and video are not recorded",
        "--opengl-gpu-workload",
        "--vulkan-gpu-workload",
        "--gpu-video-devices",
        "--gpu-video-device",
        "--duration-frames",
        "--start-frame-index",
    ),
    *_without("there are no hot keys; use `ranktape start`", "--hotkey-capture"),
    *_without(
        "named Python functions are not traced; use ranktape.range",
        "--python-functions-trace",
        "--python-nvtx-annotations",
        "--dask",
    ),
    *_without("plug-ins are not loaded", "--enable"),
    *_without(
        "the command is not run", "--after-collection-start", "--after-report-ready", harmless=""
    ),
    *_without("the job runs as you", "--run-as", harmless=""),
    *_without("the output is named by -o alone", "--auto-report-name"),
    *_without(
        "variables other than the launcher's are never stored",
        "--discard-environment",
        harmless="true",
    ),
]

FLAGS = [*(flag for group in HONOURED.values() for flag in group), *NOT_HONOURED]


def flags_of(command: str) -> list[Flag]:
    return [flag for flag in FLAGS if command in flag.commands]
