"""Reads the counters of PyTorch's CUDA allocator, and hears of the allocations that it refuses."""

import os
import sys
import threading
from typing import Any, Dict

from ...memory_use import Counters, memory_use
from ...recorder import Recorder
from ...stacks import frame_text, place_of, stack_label
from ...wrapping import Guard


def follow_gpu_memory(torch: Any, recorder: Recorder) -> None:
    if not (torch.version.cuda or getattr(torch.version, "hip", None)):
        return
    cuda, memory = torch.cuda, memory_use(recorder)
    guard = Guard(recorder, "pytorch_hook_failed", "out of memory")
    note_in_history = recorder.function("note_out_of_memory", None)
    limits: Dict[int, float] = {}

    def is_native() -> bool:
        """The other allocators keep no counters, or ask the driver for them."""
        return bool(getattr(cuda, "get_allocator_backend", lambda: "native")() == "native")

    def allocator(device: int) -> Counters:
        stats = cuda.memory_stats_as_nested_dict(device)
        return {
            "PyTorch Allocated": stats["allocated_bytes"]["all"]["current"],
            "PyTorch Peak Allocated": stats["allocated_bytes"]["all"]["peak"],
            "PyTorch Reserved": stats["reserved_bytes"]["all"]["current"],
        }

    def with_limit(device: int) -> Counters:
        if device not in limits:
            if not (cuda.is_initialized() and is_native()):
                return {}
            # Only once, since with a fraction set this calls the driver.
            fraction = getattr(cuda, "get_per_process_memory_fraction", lambda _: 1)(device)
            limits[device] = fraction * cuda.get_device_properties(device).total_memory
        return {**allocator(device), "PyTorch Limit": limits[device]}

    def record(device: int, requested: int, limit: int, free: int) -> None:
        counters = {"PyTorch Requested": requested, "PyTorch Limit": limit, "Memory Free": free}
        memory.write({**allocator(device), **counters}, "out_of_memory", device)
        # The backward pass allocates on a thread that runs no Python.
        frames = _frames(sys._getframe()) or _frames(
            sys._current_frames().get(threading.main_thread().ident or 0)
        )
        recorder.stack(stack_label("out_of_memory", [*frames, "CUDA allocator"]), os.getpid(), 0)
        note_in_history()

    def attach() -> None:
        if is_native():
            torch._C._cuda_attach_out_of_memory_observer(
                lambda *figures: guard.call("recording a GPU that is", record, figures)
            )

    memory.read_gpu = with_limit
    # Before 2.1 an observer is called with the allocator locked, and so may deadlock on the GIL.
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 1):
        # Attaching would start CUDA, so it waits until the job has.
        cuda._lazy_call(lambda: guard.call("watching for a GPU that is", attach))


def _frames(frame: Any) -> "list[str]":
    """Outermost first."""
    places = []
    while frame is not None:
        places.append(place_of(frame, frame.f_lineno))
        frame = frame.f_back
    return [frame_text(place) for place in reversed(places) if place]
