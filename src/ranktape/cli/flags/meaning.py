"""From the flags as typed to what the supervisor is to do."""

import argparse
import math
import os
from collections import defaultdict
from dataclasses import replace

from ranktape.cli.flags import values
from ranktape.cli.flags.table import NOT_HONOURED
from ranktape.record.plan import CollectionOptions, MetricsRequest, Plan, Trigger
from ranktape.record.recorder import CudaOptions, Sources
from ranktape.runformat.naming import OutputPattern

_LONGEST_MS = 2**31 - 1


def sources_from(options: argparse.Namespace) -> Sources:
    trace = options.trace or ["cuda", "nvtx"]
    if options.nvtx_domain_include and options.nvtx_domain_exclude:
        options.parser.error("give only one of --nvtx-domain-include and --nvtx-domain-exclude")
    # What is of use only beside CUDA's kernels, or needs its calls, brings CUDA with it.
    libraries = [name for name in ("cublas", "cudnn") if name in trace]
    has_cuda = bool(
        libraries
        or {"cuda", "nccl"} & set(trace)
        or options.cuda_memory_usage
        or options.capture_range == "cudaprofilerapi"
    )
    pytorch = options.pytorch or ("none" if "none" in trace else "operators")
    if options.memory and pytorch == "none":
        options.parser.error("--memory true needs PyTorch's hooks; add --pytorch phases")
    stall_s = options.cuda_stall_timeout
    cuda = CudaOptions(
        is_named=bool({"cuda", "nccl", *libraries} & set(options.trace or ())),
        allocations=options.cuda_memory_usage,
        graph_level=options.cuda_graph_trace,
        all_calls=options.cuda_trace_all_apis,
        flush_ms=min(options.cuda_flush_interval, _LONGEST_MS) or CudaOptions.flush_ms,
        stall_ms=CudaOptions.stall_ms
        if stall_s is None
        else math.ceil(min(1000 * stall_s, _LONGEST_MS)),
    )
    return Sources(
        nvtx="nvtx" in trace or bool(options.nvtx_capture),
        pytorch=pytorch,
        unavailable=tuple(name for name in trace if name in values.OTHER_NSYS_SOURCES),
        cuda=cuda if has_cuda else None,
        libraries=(*libraries, "nccl") if has_cuda else (),
        osrt_threshold_ns=options.osrt_threshold if "osrt" in trace else None,
        mpi="mpi" in trace,
        tensors=options.memory,
        python_hz=options.python_sampling_frequency if options.python_sampling else 0,
        only_domains=options.nvtx_domain_include or (),
        other_than_domains=options.nvtx_domain_exclude or (),
    )


def _trigger(options: argparse.Namespace) -> Trigger | None:
    name, domain = options.nvtx_capture or ("", "")
    kind, ending = options.capture_range, options.capture_range_end
    if options.steps:
        if kind not in ("none", "hotkey") or ending:
            options.parser.error("--steps is a window of its own; leave out --capture-range")
        return Trigger("steps", name, domain, shuts_down=True, steps=options.steps)
    if kind in ("none", "hotkey"):
        if ending and kind == "none":
            options.parser.error("--capture-range-end needs --capture-range")
        return None
    if kind == "nvtx" and not name and options.flag_command != "start":
        options.parser.error("-c nvtx needs the range's name, as in -p NAME")
    ending = ending or values.capture_range_end(
        "stop-shutdown" if options.stop_on_range_end else "none"
    )
    if kind == "nvtx":
        return replace(ending, kind="nvtx_range", range_name=name, range_domain=domain)
    trigger: Trigger = ending
    return trigger


def _unrecorded(options: argparse.Namespace) -> tuple[str, ...]:
    by_lack = defaultdict(list)
    for flag in NOT_HONOURED:
        if (given := getattr(options, flag.key)) is not None and given.lower() not in flag.harmless:
            by_lack[flag.lacks].append(flag.name)
    lines = [f"{', '.join(names)}: {lacks}" for lacks, names in by_lack.items()]
    if others := [it for it in options.export if it in values.OTHER_NSYS_EXPORTS]:
        lines.append(f"--export: {', '.join(others)} is not written; the run's tables are Parquet")
    if options.sample == "system-wide":
        lines.append("--sample: only the job's processes are sampled")
    if options.cpuctxsw == "system-wide":
        lines.append("--cpuctxsw: only the job's processes are followed")
    if options.capture_range == "hotkey":
        lines.append(
            "--capture-range: there are no hot keys, so the window waits for `ranktape start`"
        )
    if options.nvtx_capture and options.capture_range != "nvtx" and not options.steps:
        lines.append("--nvtx-capture: it has no effect without -c nvtx or --steps")
    if options.flag_command == "start" and (options.start_later or not options.stop_on_exit):
        lines.append("--start-later, --stop-on-exit: they have no effect on `start`")
    if options.flag_command == "launch" and options.delay:
        lines.append("--delay: it has no effect on `launch`; give it to `start`")
    return tuple(lines)


def collecting_from(options: argparse.Namespace) -> CollectionOptions:
    exports = [it for it in options.export if it not in values.OTHER_NSYS_EXPORTS]
    gpus = options.gpu_metrics_devices
    starts_later = options.start_later or options.capture_range == "hotkey"
    return CollectionOptions(
        output=options.output,
        overwrite=options.force_overwrite,
        stats=options.stats,
        # As in nsys, --stats also leaves the SQLite file.
        exports=tuple(dict.fromkeys([*exports, *(["sqlite"] if options.stats else [])])),
        delay_s=0 if starts_later else options.delay,
        duration_s=options.duration,
        starts_later=starts_later,
        trigger=_trigger(options),
        most_bytes=options.max_size,
        keep_s=options.keep or 0,
        cpu_hz=0 if options.sample == "none" else options.sampling_frequency,
        context_switches=options.cpuctxsw not in ("none", "false", "0"),
        host_metrics=options.host_metrics,
        gpu_metrics=MetricsRequest(gpus, options.gpu_metrics_frequency) if gpus else None,
        unrecorded=_unrecorded(options),
        writes_page=options.html,
    )


def session_name(pattern: str | None) -> str | None:
    return pattern and OutputPattern(pattern, os.environ, os.getpid()).expanded()


def plan_from(options: argparse.Namespace, collecting: CollectionOptions) -> Plan:
    if not options.stop_on_exit and not options.duration and options.flag_command == "profile":
        options.parser.error("--stop-on-exit false needs --duration")
    return Plan(
        collecting,
        session_name(options.session_new),
        options.kill,
        options.show_output,
        options.inherit_environment,
        options.wait == "all",
        options.stop_on_exit,
        options.finish_timeout,
        options.stall_after,
        options.convert_early,
        puts_off_gpu_flush=options.cuda_stall_timeout is None,
        monitoring=getattr(options, "monitoring", None),
    )
