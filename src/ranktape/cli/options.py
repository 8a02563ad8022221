"""Options that several commands share, and the way that all of them speak."""

import argparse
import contextlib
import os
import re
from typing import TYPE_CHECKING

from ranktape.present.plain import for_terminal
from ranktape.record.recorder import Sources

if TYPE_CHECKING:
    from ranktape.store.run import Run

_RECORDED_SOURCES = ("nvtx", "pytorch", "none")
# nsys's names for what this version cannot record. Scripts that ask for them still run.
_OTHER_NSYS_SOURCES = (
    *("cuda", "cuda-hw", "cuda-sw", "cublas", "cublas-verbose", "cudnn", "cudla", "cudla-verbose"),
    *("cusolver", "cusolver-verbose", "cusparse", "cusparse-verbose", "gds", "mpi", "nccl"),
    *("nvvideo", "openacc", "opengl", "opengl-annotations", "openmp", "oshmem", "osrt"),
    *("python-gil", "syscall", "tegra-accelerators", "ucx", "vulkan", "vulkan-annotations"),
)
_PYTORCH_LEVELS = {
    "operators": "operators",
    "phases": "phases",
    "none": "none",
    # nsys's own values.
    "autograd-nvtx": "operators",
    "autograd-shapes-nvtx": "operators",
    "functions-trace": "operators",
}


def say(message: str) -> None:
    """To stderr, since stdout is the job's. A closed stderr must not change the exit status."""
    lines = "\n".join(map(for_terminal, message.split("\n")))
    with contextlib.suppress(OSError):
        os.write(2, f"ranktape: {lines}\n".encode(errors="backslashreplace"))


def say_caveats(run: "Run") -> None:
    """An answer looks whole even when it is not, so these are said beside it."""
    for message, remedy, count in run.sql(
        """select min(message), min(remedy), count(distinct message) from diagnostics
           where severity = 'error' and code <> 'nsys_error'
               or code in (
                   'other_jobs', 'rank_repeated', 'events_unreadable', 'names_missing',
                   'end_missing'
               )
           group by code order by code"""
    ):
        more = f" `ranktape report` lists {count - 1} more." if count > 1 else ""
        say(f"{message}. {remedy}{more}")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.lower().split(",") if name.strip()]


def _trace_list(text: str) -> list[str]:
    names = _names(text)
    for name in names or [text]:
        if name not in _RECORDED_SOURCES + _OTHER_NSYS_SOURCES:
            raise argparse.ArgumentTypeError(f"{name!r} is no source; use nvtx, pytorch or none")
    if "none" in names and len(names) > 1:
        raise argparse.ArgumentTypeError("none cannot be combined with other sources")
    return names


def _pytorch_level(text: str) -> str:
    levels = {_PYTORCH_LEVELS.get(name) for name in _names(text)}
    if len(levels) != 1 or None in levels:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of operators, phases and none")
    return str(levels.pop())


def _not_empty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty; is a shell variable unset?")
    return text


def boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, as in nsys, not {text!r}")
    return text.lower() == "true"


def variables(text: str) -> dict[str, str]:
    """Only a comma before a name and `=` separates, so `-e CUDA_VISIBLE_DEVICES=0,1` works."""
    pairs = [pair.partition("=") for pair in re.split(r",\s*(?=[A-Za-z_]\w*=)", text)]
    if not all(name and equals for name, equals, _ in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE[,NAME=VALUE...], not {text!r}")
    return {name: value for name, _, value in pairs}


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=_not_empty,
        default="report%n",
        metavar="NAME",
        help="write NAME.ranktape; %%q{VAR}, %%h, %%p and %%n expand (default: report%%n)",
    )
    parser.add_argument(
        "-t",
        "--trace",
        type=_trace_list,
        default=["nvtx", "pytorch"],
        metavar="SOURCES",
        help="nvtx, pytorch or none; PyTorch is also recorded beside any other source",
    )
    parser.add_argument(
        "--pytorch",
        type=_pytorch_level,
        metavar="LEVEL",
        help="operators (default), phases (all but operators) or none",
    )
    parser.add_argument(
        "--job-id",
        type=_not_empty,
        metavar="ID",
        help="mark everything recorded with this ID as one job",
    )


def sources_from(options: argparse.Namespace) -> Sources:
    return Sources(
        nvtx="nvtx" in options.trace,
        pytorch=options.pytorch or ("none" if "none" in options.trace else "operators"),
        unavailable=tuple(name for name in options.trace if name in _OTHER_NSYS_SOURCES),
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="runs, nsys reports or exports, PyTorch traces, or folders of them",
    )
    parser.add_argument("--job", help="a job's number or key (default: the newest job)")
