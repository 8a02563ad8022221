"""The diagnostics of recording on the host, of reading, and of the job as a whole."""

from ranktape.diagnostics.explanation import Explanation

GENERAL: dict[str, Explanation] = {
    # Recording
    "disk_full": Explanation(
        "error",
        "The disk filled up, so recording stopped early while the job went on",
        "Free some space, or give -o a folder on a larger disk. Earlier events are all there.",
    ),
    "recording_stopped": Explanation(
        "error",
        "The tape could not be written, so recording stopped while the job went on",
        "Check that the job may write to the output, and its limits on file size and open files.",
    ),
    "output_restored": Explanation(
        "info",
        "The run's folder was removed or renamed during the job, so its trace was written again",
        "Earlier jobs went with the folder. To keep those, give -o a folder that the job leaves "
        "alone.",
    ),
    "output_lost": Explanation(
        "error",
        "The run's folder was removed or renamed during the job, and some of the trace with it",
        "Give -o a folder that the job leaves alone.",
    ),
    "history_incomplete": Explanation(
        "warning",
        "Some steps' summaries could not be written, or are damaged",
        "The other steps are all there. Free some space, or give -o a folder on a larger disk.",
    ),
    "stall_watch_failed": Explanation(
        "warning",
        "Steps stalled while the job ran, and ranktape failed to look into why",
        "The trace is unaffected, and this report covers the stall.",
    ),
    "source_unavailable": Explanation(
        "info",
        "This version of ranktape cannot record some of what -t asked for",
        "The other sources are recorded all the same.",
    ),
    "nvtx_taken": Explanation(
        "warning",
        "NVTX was not recorded, because NVTX_INJECTION64_PATH already names another tool",
        "Unset NVTX_INJECTION64_PATH, or run without the other profiler.",
    ),
    "nvtx_pop_without_push": Explanation(
        "warning",
        "NVTX pops had no open range in their thread and domain, and were ignored",
        "Pair each pop with a push on the same thread, or use start/end ranges across threads.",
    ),
    "nvtx_payload_undecoded": Explanation(
        "info",
        "NVTX payloads were left out or hold nulls; their events are kept",
        "Register each schema before use, flag pointers for deep copy, and stay under 16 KiB.",
    ),
    "nvtx_call_unsupported": Explanation(
        "info",
        "NVTX counters, memory annotations or deferred events were ignored",
        "Use ranges or marks with payloads for what must be in the trace.",
    ),
    "nesting_too_deep": Explanation(
        "warning",
        "Ranges nested over a million deep were dropped",
        "Look for a push that is never popped.",
    ),
    "event_in_signal_handler": Explanation(
        "info",
        "Events from a signal handler that interrupted another event were dropped",
        "Emit them after the handler has returned.",
    ),
    "flags_not_honoured": Explanation(
        "info", "Some of nsys's flags were accepted and not honoured", "The rest is recorded."
    ),
    "preload_impossible": Explanation(
        "warning",
        "Sources that need LD_PRELOAD were not recorded, since ranktape's path has a space or a "
        "colon in it, or lacks their libraries",
        "Install ranktape again, under a plain path.",
    ),
    "mpi_unknown": Explanation(
        "warning",
        "MPI was not recorded, since its library is of neither Open MPI's family nor MPICH's",
        "Everything else is recorded.",
    ),
    # Windows and bounds
    "window_never_opened": Explanation(
        "warning",
        "The window never opened",
        "If the job ran as it should, choose a window that it reaches, or record all of it.",
    ),
    "control_unreachable": Explanation(
        "warning",
        "Processes could not see their session, and so were recorded outside its windows too",
        "In a container, mount the folder that RANKTAPE_CONTROL names at the same path.",
    ),
    "newest_kept": Explanation(
        "info",
        "As --keep asked, only the newest events are here",
        "The `coverage` table says from when.",
    ),
    "oldest_dropped": Explanation(
        "warning",
        "The size cap was reached, so the oldest events were dropped",
        "The `coverage` table says from when all are here. To keep more, give --max-size, whose "
        "default shrinks with the free space, or record less with --pytorch phases.",
    ),
    "tapes_dropped": Explanation(
        "warning",
        "The size cap was reached, so the processes that ended longest ago were dropped",
        "To keep more, raise --max-size.",
    ),
    "size_cap_starved": Explanation(
        "warning",
        "Other processes had taken all of the size cap, so some new events were dropped",
        "Raise --max-size.",
    ),
    # Samples
    "cpu_sampling_refused": Explanation(
        "warning",
        "CPU stacks were not sampled, because the kernel refused perf events",
        "Run `sysctl kernel.perf_event_paranoid=2`; a container also needs CAP_PERFMON or a "
        "seccomp profile that allows perf_event_open. --python-sampling needs neither.",
    ),
    "cpu_samples_lost": Explanation(
        "info",
        "Some threads' CPU samples are missing",
        "Lower --sampling-frequency, or raise `ulimit -l`.",
    ),
    "context_switches_refused": Explanation(
        "warning",
        "Context switches were not recorded, because the kernel refused perf events",
        "Run `sysctl kernel.perf_event_paranoid=2`; a container also needs CAP_PERFMON or a "
        "seccomp profile that allows perf_event_open. The cause `cpu` needs neither.",
    ),
    "context_switches_lost": Explanation(
        "warning",
        "Some threads' context switches are missing",
        "Leave ranktape a free core, or raise `ulimit -l`.",
    ),
    "python_sampling_slowed": Explanation(
        "info",
        "Python's stacks were sampled less often than asked, since the job held the GIL",
        "Weigh samples by the time between them, or lower --python-sampling-frequency.",
    ),
    "python_sampling_failed": Explanation(
        "warning", "The sampling of Python's stacks stopped", "Everything else is recorded."
    ),
    # PyTorch
    "pytorch_operators_unbound": Explanation(
        "warning",
        "Operators, annotations and the ends of collectives were not recorded",
        "Use PyTorch 2.0 or later, or upgrade ranktape. Steps, phases and modules are unaffected.",
    ),
    "pytorch_hook_failed": Explanation(
        "warning",
        "Part of PyTorch could not be followed",
        "Use PyTorch 2.5 or later, or upgrade ranktape. Other events are unaffected.",
    ),
    "memory_not_tracked": Explanation(
        "warning",
        "--memory true could not follow all tensors",
        "Use PyTorch 2.2 or later with its own allocators, or upgrade ranktape. "
        "Other events are unaffected.",
    ),
    "memory_miscounted": Explanation(
        "warning",
        "The GPUs' tensors are left out, since their sum was not PyTorch's own",
        "Upgrade ranktape, or give a memory snapshot of PyTorch's. Other events are unaffected.",
    ),
    "memory_without_lines": Explanation(
        "warning",
        "Tensors have no lines, since the frames of this Python could not be read",
        "Use a standard build of CPython 3.8 to 3.14, or upgrade ranktape.",
    ),
    "framework_hook_failed": Explanation(
        "warning",
        "Part of a training framework could not be followed",
        "Upgrade the framework or ranktape. Steps are still found from its optimizers.",
    ),
    "tensorflow_hook_failed": Explanation(
        "warning",
        "Some of TensorFlow's steps could not be followed",
        "Put an NVTX range or `ranktape.range` called `step` around each. Other events are "
        "unaffected.",
    ),
    "jax_hook_failed": Explanation(
        "warning",
        "Part of JAX could not be followed",
        "Upgrade JAX or ranktape. If steps are missing, put a `ranktape.range` called `step` "
        "around each, with its `block_until_ready`.",
    ),
    "jax_steps_not_timed": Explanation(
        "warning",
        "A JAX step's results were all donated before they were ready, so single steps have the "
        "times of their dispatch",
        "Return something that the next call does not take, such as the loss.",
    ),
    "python_isolated": Explanation(
        "warning",
        "Python ran with -E, -I or -S, which keeps ranktape's PyTorch agent from loading",
        "Drop that flag to record operators, steps and collectives.",
    ),
    # Reading
    "tape_damaged": Explanation(
        "error",
        "Part of a tape is damaged or cut off, and the events in that part are lost",
        "If the run was copied, copy it again. The `coverage` table shows the gap.",
    ),
    "tape_from_newer_version": Explanation(
        "warning",
        "Records that this version does not know were skipped",
        "Upgrade ranktape and open the run again. The tape has been kept.",
    ),
    "copy_incomplete": Explanation(
        "warning",
        "A node stopped copying its tapes to the output, so their last seconds may be missing",
        "If the node is still up, open the run there: it reads the node's spool. After "
        "`ranktape copy` or `kube collect`, run that again.",
    ),
    "part_damaged": Explanation(
        "error",
        "A file of the run cannot be read, and what it held is left out",
        "If the run was copied, copy it again. Otherwise check its permissions, and the disk.",
    ),
    "range_end_without_start": Explanation(
        "warning",
        "Ends of ranges had no start on their tape, and were ignored",
        "End each range once, in the process that started it.",
    ),
    "name_cut": Explanation(
        "info", "Names over 32 KiB were cut, and end in an ellipsis", "Use shorter names."
    ),
    "name_not_utf8": Explanation(
        "info",
        "Names held bytes that are not UTF-8; each such byte is written like \\xff",
        "Nothing is needed.",
    ),
    "wall_clock_stepped": Explanation(
        "info",
        "The host's wall clock was set during the run; times keep to the clock as it was before",
        "Durations are unaffected. Allow for the step when comparing with logs or other hosts.",
    ),
    # Other profilers' files
    "capture_unreadable": Explanation(
        "error", "An input was left out", "The other inputs are all there."
    ),
    "capture_cut": Explanation(
        "error",
        "A file is cut off or damaged, so only what is intact was read",
        "If it is a copy, copy it again. If its profiler was killed, this is all that it wrote.",
    ),
    "capture_empty": Explanation(
        "warning",
        "A file holds no events",
        "Check what its profiler was told to trace, and that the job ran while it did.",
    ),
    "events_unreadable": Explanation(
        "warning",
        "Events that are malformed or have no time were dropped",
        "The other events are all there. Record again if these matter.",
    ),
    "events_over_limit": Explanation(
        "error",
        "Events that are past a limit were dropped",
        "The other events are all there. Leave such values out of an event's arguments.",
    ),
    "events_mended": Explanation(
        "info",
        "Events that are not valid JSON were repaired, and may lack arguments",
        "Nothing is needed.",
    ),
    "events_unplaced": Explanation(
        "warning",
        "Events of an unknown device or source were skipped",
        "No figure counts their time. Open the file in its own profiler's viewer to see them.",
    ),
    "events_unsupported": Explanation(
        "warning",
        "Events of a kind that this version does not read were skipped",
        "Open the file in its own profiler's viewer to see them.",
    ),
    "events_unnamed": Explanation(
        "warning",
        "Events have lost their names and arguments, and are called `unnamed(N)`",
        "An XPlane file has those after each plane's events. If it is a copy, copy it again.",
    ),
    "tpu_not_read": Explanation(
        "warning",
        "Events of TPUs were skipped, so every figure is of the host alone",
        "A step's time here may be only that of its dispatch. Open the file in XProf for the TPUs.",
    ),
    "names_missing": Explanation(
        "warning",
        "Events name strings that the export lacks, and are called `string N`",
        "Export the report again with all its tables.",
    ),
    "end_before_start": Explanation(
        "warning",
        "Events ended before they began; they are kept, with no length",
        "Totals are too low by these events' true times.",
    ),
    "end_missing": Explanation(
        "warning",
        "Calls or GPU work have no end time; the tables hold them, and statistics do not",
        "If the export was trimmed, make it again with its `end` columns.",
    ),
    "time_missing": Explanation(
        "warning",
        "Events had a time of zero or less; they are put at their launch, or the trace's start",
        "Their durations hold, but not their place. A newer CUDA driver may cure it.",
    ),
    "time_doubtful": Explanation(
        "warning",
        "GPU work is timed at or before the start of its capture, and is kept as it is",
        "Do not rely on its place in time. `ranktape analyze` leaves it out of gaps and usage.",
    ),
    "gpu_times_moved": Explanation(
        "warning",
        "The file has all GPU work later than its calls allow, so that was moved earlier",
        "Lengths are unchanged. nsys itself shows the GPU's times as the file has them.",
    ),
    "launch_missing": Explanation(
        "info",
        "Kernels have no launch call, so they count under no range",
        "Launches before the capture began are not in it: begin earlier, or after a synchronise. "
        "Some PyTorch traces also lack the driver's calls, which launch Triton's kernels.",
    ),
    "kernels_missing": Explanation(
        "warning",
        "Kernels were lost, or ran after the capture ended",
        "Launch delays are unknown, and if they were lost the GPU was busier than it seems. "
        "Record fewer steps, and synchronise before the profiler stops.",
    ),
    "kernel_before_launch": Explanation(
        "info",
        "Kernels seem to start before their launch, since the GPU's clock was off",
        "Their durations hold, but not their queue times.",
    ),
    "nsys_error": Explanation(
        "error", "nsys reported an error", "What it names may be missing from the capture."
    ),
    "nsys_warning": Explanation(
        "warning", "nsys warned", "If that is about what you traced, the capture may be incomplete."
    ),
    "nsys_note": Explanation("info", "nsys noted", "Nothing is needed if the job made none."),
    "profiler_error": Explanation(
        "error",
        "The framework's profiler reported an error",
        "What it names may be missing from the capture.",
    ),
    "profiler_warning": Explanation(
        "warning",
        "The framework's profiler warned",
        "If it dropped events, record fewer steps.",
    ),
    "ranks_guessed": Explanation(
        "info",
        "The captures do not state these ranks, so they are numbered by file name and GPU",
        "For the job's own numbers, record one file for each rank and put rankN in its name.",
    ),
    "capture_added": Explanation(
        "info",
        "A file of another format adds to a rank, less the events that the rank has already",
        "To see all of that file, give it alone.",
    ),
    "rank_repeated": Explanation(
        "info",
        "Ranks are in more than one input, and each later one counts as another attempt",
        "A report covers the last attempt, or that of --attempt NUMBER; `stats` covers all.",
    ),
    "clock_unknown": Explanation(
        "warning",
        "Captures do not say when they began, so they are taken to begin with the others",
        "Before comparing times between them, use a newer nsys, TensorFlow or JAX.",
    ),
    # The job as a whole
    "no_events": Explanation(
        "warning",
        "Nothing was recorded: no process used CUDA, made an NVTX call, imported PyTorch, or "
        "trained with TensorFlow or JAX",
        "Check that launchers and containers pass on the variables that `ranktape env` prints, "
        "that no script replaces both PYTHONPATH and LD_PRELOAD, that -t includes what the job "
        "emits, and that no window ended while it was starting. On a running Ray cluster, "
        "--pytorch none records no worker.",
    ),
    "ranks_missing": Explanation(
        "warning",
        "Some ranks of the job left no trace",
        "Pass the files of all ranks; when recording, give every node the same -o on a shared "
        "folder. A rank also goes missing if it never started, or its launcher cleared the "
        "variables.",
    ),
    "still_running": Explanation(
        "info",
        "Processes were still running, so their events stop at the time of reading",
        "Open the run again later to see the rest.",
    ),
    "ranges_unfinished": Explanation(
        "info",
        "Ranges were still open when their process ended; they have a null end",
        "Query `ranges` where `end_ns is null` to see what each process was doing.",
    ),
    "other_jobs": Explanation(
        "info",
        "The input also holds other jobs, which are left out",
        "Choose one with --job NUMBER; the `jobs` table lists them. "
        "`profile -f true` removes earlier ones.",
    ),
    "other_attempts": Explanation(
        "info",
        "The job started its ranks more than once",
        "A report covers the last attempt; choose another with --attempt NUMBER.",
    ),
}
