"""The diagnostics of recording GPUs, and which one each error of CUPTI and NVML becomes."""

from ranktape.diagnostics.explanation import Explanation

_CHECK = "`ranktape status` checks this before a job."
_SANDBOX = (
    "In a gVisor sandbox, give runsc --nvproxy-allowed-driver-capabilities=all,profiling, or run "
    "outside it."
)

GPU: dict[str, Explanation] = {
    # The machine
    "gpu_driver_missing": Explanation(
        "warning",
        "No NVIDIA driver is loaded",
        "If this machine has a GPU, check `nvidia-smi`; a container needs `--gpus` or a GPU "
        "request. Everything on the CPU is recorded.",
    ),
    "gpu_driver_too_old": Explanation(
        "error",
        "The NVIDIA driver is older than its profiling library, or does not match it",
        "If the driver was just upgraded, restart the machine. Otherwise upgrade it, or set "
        "RANKTAPE_CUPTI to the libcupti of a CUDA release that `nvidia-smi` supports.",
    ),
    "gpu_no_permission": Explanation(
        "error",
        "This user may not profile the GPU",
        "Check access to /dev/nvidia*. For counters, run as root, add CAP_SYS_ADMIN, or load the "
        "driver with NVreg_RestrictProfilingToAdminUsers=0.",
    ),
    "gpu_counters_busy": Explanation(
        "warning",
        "Another tool, most often DCGM, holds the GPU's counters",
        "Stop it for the run; for DCGM, `dcgmi profile --pause`, then `--resume`.",
    ),
    "gpu_mig": Explanation(
        "warning",
        "The GPU is split by MIG, which does not support all profiling",
        "Record on a whole GPU to get the rest.",
    ),
    "gpu_virtual": Explanation(
        "warning",
        "The GPU is a vGPU on which profiling is off",
        "Ask its administrator to set `enable_profiling=1` for this virtual machine.",
    ),
    "gpu_wsl": Explanation(
        "warning",
        "This driver does not support such profiling under WSL",
        "Upgrade the Windows driver, and allow access to the GPU's performance counters in the "
        "NVIDIA Control Panel's developer settings.",
    ),
    "gpu_not_profilable": Explanation(
        "error",
        "This GPU cannot be profiled: it is in confidential mode, in SLI, or made for mining",
        "Use another GPU, or set confidential computing to `devtools`.",
    ),
    "gpu_lost": Explanation(
        "error",
        "A GPU stopped answering",
        "Look for Xid errors in `dmesg`. The GPU needs a reset.",
    ),
    # Tracing
    "cuda_taken": Explanation(
        "warning",
        "CUDA was not recorded, because CUDA_INJECTION64_PATH already names another tool",
        "Unset CUDA_INJECTION64_PATH, or run without the other profiler.",
    ),
    "cuda_not_started": Explanation(
        "info",
        "No process started CUDA under ranktape, so there is no GPU work",
        "If the job did use a GPU, check that launchers and containers pass on the variables that "
        "`ranktape env` prints.",
    ),
    "cupti_missing": Explanation(
        "error",
        "CUDA was not recorded, because NVIDIA's profiling library, libcupti, was not found",
        "Set RANKTAPE_CUPTI to its right path; or unset that, and run `pip install "
        "nvidia-cuda-cupti` (CUDA 13), `nvidia-cuda-cupti-cu12` or `-cu11` beside ranktape.",
    ),
    "cupti_unsupported": Explanation(
        "error",
        "CUDA was not recorded, because this libcupti is not one of CUDA 11.0 to 13.x",
        "Set RANKTAPE_CUPTI to one that is, or upgrade ranktape.",
    ),
    "cupti_taken": Explanation(
        "error",
        "Another profiler or debugger holds CUPTI, which serves one at a time",
        "Run without nsys, ncu, cuda-gdb, Dynolog or the framework's own profiler.",
    ),
    "cupti_lent": Explanation(
        "warning",
        "The script started a profiler of its own, which held CUPTI while it ran; this trace lacks "
        "the CUDA calls and GPU work of that time",
        "To have everything here, turn it off: torch.profiler takes CUPTI even for the CPU alone. "
        "`ranktape report` reads PyTorch's traces too.",
    ),
    "cuda_calls_buffered": Explanation(
        "info",
        "torch.profiler kept CUPTI's callbacks, so later CUDA calls were written only with the "
        "GPU's work; a kill loses the last of them, and one that never returned is missing",
        "To have each call at once, turn torch.profiler off.",
    ),
    "cupti_not_returned": Explanation(
        "warning",
        "torch.profiler kept CUPTI after it stopped, and from then on this is missing",
        "Turn torch.profiler off, or unset TEARDOWN_CUPTI.",
    ),
    "cupti_not_initialized": Explanation(
        "error",
        "CUPTI could not start its work with the driver",
        f"{_SANDBOX} If the driver was just upgraded, restart the machine. Otherwise set "
        "RANKTAPE_CUPTI to the libcupti of the CUDA release that `nvidia-smi` names.",
    ),
    "cupti_fragile": Explanation(
        "warning",
        "CUPTI 13.0.48 may deadlock or crash, so it was seldom flushed, and once on it traced "
        "kernels between windows too; a kill loses the timings of some hundred more kernels",
        "Run `pip install --no-deps nvidia-cuda-cupti==13.0.85` in the job's Python.",
    ),
    "graphs_traced_by_node": Explanation(
        "info",
        "Each kernel of a graph was recorded, despite --cuda-graph-trace=graph, since CUPTI can "
        "crash the job if whole graphs are turned on after CUDA has started",
        "For whole graphs, record from the start, with no other profiler in the job.",
    ),
    "cupti_failed": Explanation("error", "CUPTI failed", f"{_CHECK} Try a newer driver or CUPTI."),
    "cupti_flush_stuck": Explanation(
        "warning",
        "CUPTI did not hand over its last records, and the job was not kept waiting for them",
        "Launches and calls are all there. Synchronise with the GPU before the job ends.",
    ),
    "gpu_records_dropped": Explanation(
        "warning",
        "CUPTI dropped records of GPU work; their launches are there",
        "Leave the job some host and GPU memory, or lower --cuda-flush-interval.",
    ),
    "gpu_buffer_cut": Explanation(
        "warning",
        "Buffers from CUPTI broke off at a record that it could not read; the rest of each is lost",
        "Launches are all there. If it happens often, try a newer CUPTI.",
    ),
    "gpu_work_unfinished": Explanation(
        "warning",
        "GPU work was running when its process exited, hung or lent CUPTI; its end is null",
        "Query `kernels` where `end_ns is null`.",
    ),
    "gpu_times_estimated": Explanation(
        "info",
        "GPU work outlasted the stall timeout, and its end is the first sign that the GPU went on",
        "Take its start and its length as estimates.",
    ),
    "gpu_times_missing": Explanation(
        "warning",
        "GPU work has no valid times, and is in no statistics: it was queued behind unfinished "
        "work, or CUPTI could not time it",
        "Its launches are there. If nothing stalled, leave the job some GPU memory, or try a newer "
        "CUPTI. After millions of kernels in graphs, give --cuda-graph-trace=graph.",
    ),
    "gpu_clock_stepped": Explanation(
        "info",
        "CUPTI's clock was set during the run, and GPU times are corrected for it",
        "Do not rely on the work that was under way at that moment.",
    ),
    "kernels_not_observed": Explanation(
        "warning",
        "The last kernels have no timings, since their process still runs, was killed, or left by "
        "_exit or exec",
        "They may have ended. Their launches are in `ranges`, with the kernel's name.",
    ),
    "launches_without_kernels": Explanation(
        "error",
        "Kernels were launched, but CUPTI gave no record of them",
        f"Turn off any other profiler in the process. {_SANDBOX}",
    ),
    "launches_failed": Explanation(
        "warning",
        "CUDA refused launches of kernels or graphs",
        "Query `ranges` where `kind = 'cuda_api' and result <> 0` for CUDA's error numbers.",
    ),
    "nccl_communicator_unknown": Explanation(
        "info",
        "NCCL did not name its communicators, so its collectives are numbered as one group",
        "Use NCCL 2.25 or later.",
    ),
    # Metrics
    "gpu_metrics_failed": Explanation(
        "warning",
        "GPU metrics could not be read",
        f"Everything else is recorded. Check `nvidia-smi`; {_CHECK}",
    ),
    "gpu_metrics_unsupported": Explanation(
        "info",
        "Some GPU metrics are left out, since the GPU or its driver does not offer them",
        "Nothing is needed.",
    ),
    "gpu_activity_unavailable": Explanation(
        "info",
        "SM, tensor-core and DRAM activity are left out; they need a Hopper or later GPU, or DCGM",
        "Start DCGM's `nv-hostengine`; RANKTAPE_DCGM gives its address. `GPU Busy` is no "
        "substitute: it is the share of time in which any kernel ran.",
    ),
    "gpu_metrics_rate_lowered": Explanation(
        "info",
        "GPU metrics were sampled less often than asked",
        "The driver gives no more. For finer detail, use the `kernels` table.",
    ),
    "gpu_not_found": Explanation(
        "warning",
        "GPUs that --gpu-metrics-devices names are not there",
        "`ranktape profile --gpu-metrics-devices help` lists them.",
    ),
}

_CUPTI_ERRORS = {
    15: "cupti_not_initialized",
    26: "gpu_counters_busy",
    34: "gpu_driver_too_old",
    35: "gpu_no_permission",
    **dict.fromkeys((33, 40), "gpu_virtual"),
    39: "cupti_taken",
    **dict.fromkeys((41, 42, 44), "gpu_not_profilable"),
    43: "gpu_mig",
    45: "gpu_wsl",
}
_NVML_ERRORS = {
    3: "gpu_metrics_unsupported",
    **dict.fromkeys((4, 17), "gpu_no_permission"),
    **dict.fromkeys((9, 12), "gpu_driver_missing"),
    **dict.fromkeys((13, 18, 25), "gpu_driver_too_old"),
    **dict.fromkeys((15, 16), "gpu_lost"),
    19: "gpu_counters_busy",
}


def cupti_code(result: int, version: int | None = None, driver_major: int | None = None) -> str:
    """`version` is of CUPTI's API, and `driver_major` the newest CUDA that the driver serves."""
    code = _CUPTI_ERRORS.get(result, "cupti_failed")
    # The API's versions were counted one by one until CUDA 13. CUDA 12.0 has 19.
    major = version and (version // 10_000 or (12 if version >= 19 else 11))
    is_vague = code in ("cupti_not_initialized", "cupti_failed")
    if is_vague and major and driver_major and driver_major < major:
        return "gpu_driver_too_old"
    return code


def nvml_code(result: int) -> str:
    return _NVML_ERRORS.get(result, "gpu_metrics_failed")


def without(lost: str, cause: str) -> str:
    """A failure's detail: what it cost the trace, then the error for those who search for it."""
    return f"the trace lacks {lost} ({cause})"
