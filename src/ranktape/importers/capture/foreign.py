"""Formats that ranktape knows and does not read, so that it can name them and say what to do."""

import re
from pathlib import Path
from typing import NamedTuple


class Foreign(NamedTuple):
    what: str
    remedy: str
    content: bytes | None = None  # a pattern for the start of the file, unpacked
    name: str | None = None  # one for the end of its name, less any suffix of compression

    @property
    def refusal(self) -> str:
        return f"is {self.what}, which ranktape does not read. {self.remedy}"


_RECORD = "record the job with `ranktape profile`"
_ON_AMD = "On AMD's GPUs, give a trace of PyTorch's profiler"
_SQLITE, _JSON = rb"SQLite format 3\0.*", rb"\s*\{.{0,4096}?"

_FORMATS = (
    Foreign(
        "a Horovod timeline",
        f"Its rows are tensors, not ranks. Open it in Perfetto, or {_RECORD}",
        rb'\s*\[.*("start_time_since_epoch_in_micros"|"name": ?"NEGOTIATE_[A-Z]+")',
    ),
    Foreign(
        "a Perfetto trace",
        "Open it at ui.perfetto.dev, or give the trace or run that it was made from",
        name=r"\.(pftrace|perfetto([-_]trace)?)|(perfetto|trace).*\.(pb|proto)",
    ),
    Foreign(
        "an Nsight Compute report",
        f"It is about single kernels: open it in ncu-ui. For the whole job, {_RECORD}",
        rb"NVR\0",
        r"\.(ncu-repz?|nsight-cuprof-report)",
    ),
    Foreign(
        "a profile of nvprof or the Visual Profiler",
        f"Open it in nvvp, or {_RECORD} or nsys",
        _SQLITE + rb"CREATE TABLE CUPTI_ACTIVITY_KIND_\w+ ?\(_id_",
        r"\.(nvvp|nvprof)",
    ),
    Foreign(
        "an output of rocprof",
        _ON_AMD,
        _SQLITE + rb'CREATE TABLE[ A-Z`"]* ?[`"]?rocpd_|' + _JSON + rb'"rocprofiler-sdk-tool"'
        rb'|\s*\{\s*"traceEvents": ?\[\s*\{\}.*"BeginNs"'
        rb'|"?(Index"?,"?KernelName|Kind"?,"?Agent_Id|Name"?,"?Calls"?,"?TotalDurationNs)',
        r"\.rpd",
    ),
    Foreign(
        "an execution trace of PyTorch (Chakra)",
        "It has the operators' graph but no times. Give the profiler's trace of the same run",
        rb'\s*\{\s*"schema": ?"\d.{0,512}"nodes"',
    ),
    Foreign(
        "a TensorBoard event file",
        "It has scalars, not a profile. Give the profiler's *.pt.trace.json or *.xplane.pb files",
        name=r"\.tfevents\..*",
    ),
    Foreign(
        "a speedscope profile, as py-spy writes",
        f"Open it at speedscope.app, or {_RECORD}, which samples Python's stacks too",
        _JSON + rb"speedscope\.app/file-format-schema",
        r"\.speedscope(\.json)?",
    ),
    Foreign(
        "a profile of Triton's Proton",
        f"It has sums and no timeline. Open it with proton-viewer, or {_RECORD}",
        name=r"\.hatchet",
    ),
    Foreign("a profile of Linux's perf", f"Open it with `perf report`, or {_RECORD}", rb"PERFILE2"),
    Foreign("a capture of Memray", f"Open it with `memray flamegraph`, or {_RECORD}", rb"memray\0"),
    Foreign(
        "a profile of Python's cProfile",
        f"Open it with `python -m pstats`, or {_RECORD}",
        name=r"\.(prof|pstats|cprof)",
    ),
    Foreign(
        "a table of `nsys stats`",
        "Give the .nsys-rep or .sqlite file that it was made from",
        rb'"?Time ?\(%\)"?,"?Total Time',
    ),
    Foreign(
        "a log of NCCL",
        f"For a hang, give PyTorch's flight-recorder dumps, or {_RECORD}",
        rb"[^\0{]{0,4096}:\d+:\d+ \[\d+\] (\S+ )?NCCL (INFO|WARN) ",
    ),
)


def by_content(head: bytes) -> Foreign | None:
    """Some of these look like formats that are read, so ask this first."""
    known = (own for own in _FORMATS if own.content and re.match(own.content, head, re.DOTALL))
    return next(known, None)


def by_name(path: Path) -> Foreign | None:
    """A name may mislead, so ask this last."""
    ending = r"(?:{})(\.gz|\.zstd?)?$"
    known = (
        own
        for own in _FORMATS
        if own.name and re.search(ending.format(own.name), path.name, re.IGNORECASE)
    )
    return next(known, None)
