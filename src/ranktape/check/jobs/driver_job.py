"""Small GPU jobs that need only the driver, in any Python. Each prints a line of JSON."""

import contextlib
import ctypes
import importlib.util
import json
import os
import signal
import sys
import threading
import time
import uuid
from ctypes import byref, c_size_t, c_uint64, c_void_p
from typing import Any, Dict

# One thread, which spins for so many nanoseconds. The driver compiles it for any GPU.
SPIN = b"""
.version 6.0
.target sm_60
.address_size 64
.visible .entry spin(.param .u64 wanted) {
    .reg .u64 limit, began, passed;
    .reg .pred more;
    ld.param.u64 limit, [wanted];
    mov.u64 began, %globaltimer;
again:
    mov.u64 passed, %globaltimer;
    sub.u64 passed, passed, began;
    setp.lt.u64 more, passed, limit;
    @more bra again;
    ret;
}
"""
FOR_EVER = 2**64 - 1
NOT_READY = 600
DEVICE_BUFFER_POOL_LIMIT = 2  # an attribute of CUPTI's

Answer = Dict[str, Any]


class Gpu:
    def __init__(self, pool_limit: int = 0) -> None:
        self.driver = ctypes.CDLL("libcuda.so.1")
        self.stream, self._spin, self.device = c_void_p(), c_void_p(), ctypes.c_int()
        self.context, module = c_void_p(), c_void_p()
        self.call("cuInit", 0)
        if pool_limit:  # after the recorder has started CUPTI, and before there is a context
            limit_pool(pool_limit)
        self.call("cuDeviceGet", byref(self.device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(self.context), self.device)
        self.call("cuCtxSetCurrent", self.context)
        self.call("cuModuleLoadData", byref(module), SPIN)
        self.call("cuModuleGetFunction", byref(self._spin), module, b"spin")
        self.call("cuStreamCreate", byref(self.stream), 0)

    def call(self, function: str, *arguments: Any) -> None:
        result = self.driver[function](*arguments)
        if result:
            say({"failed_call": function, "result": result})
            sys.exit(1)

    def spin(self, ns: int, count: int = 1) -> None:
        duration = c_uint64(ns)
        arguments = (c_void_p * 1)(ctypes.addressof(duration))
        for _ in range(count):
            self.call("cuLaunchKernel", self._spin, *[1] * 6, 0, self.stream, arguments, None)

    def wait(self) -> None:
        self.call("cuCtxSynchronize")

    def graph(self, kernels: int, pause_s: float = 0) -> c_void_p:
        graph, executable = c_void_p(), c_void_p()
        self.call("cuStreamBeginCapture_v2", self.stream, 0)  # the strictest mode
        self.spin(0, kernels)
        time.sleep(pause_s)
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        self.call("cuGraphInstantiateWithFlags", byref(executable), graph, c_uint64(0))
        return executable

    def replay(self, graph: c_void_p, count: int) -> None:
        for _ in range(count):
            self.call("cuGraphLaunch", graph, self.stream)

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def uuid(self) -> str:
        found = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", found, self.device)
        return str(uuid.UUID(bytes=found.raw))


def say(answer: Answer) -> None:
    print(json.dumps(answer), flush=True)


def limit_pool(buffers: int) -> None:
    result = ctypes.CDLL(os.environ["RANKTAPE_CUPTI"]).cuptiActivitySetAttribute(
        DEVICE_BUFFER_POOL_LIMIT, byref(c_size_t(ctypes.sizeof(c_size_t))), byref(c_size_t(buffers))
    )
    say({"pool_limit_result": result})


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def installed(package: str) -> Answer:
    return {"installed": importlib.util.find_spec(package) is not None}


def find_cupti(recorder: str) -> Answer:
    # PyTorch brings a libcupti of its own, which a real job would then use.
    with contextlib.suppress(Exception):
        __import__("torch")
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
    answer = ctypes.create_string_buffer(4096)
    found = ctypes.CDLL(recorder).ranktape_find_cupti(answer, c_size_t(len(answer)))
    return {"path" if found else "failure": os.fsdecode(answer.value)}


def basics(kernels: str, ns: str) -> Answer:
    gpu, memory, size = Gpu(), c_uint64(), 1 << 20
    gpu.call("cuMemAlloc_v2", byref(memory), c_size_t(size))
    gpu.call("cuMemcpyHtoD_v2", memory, bytes(size), c_size_t(size))
    gpu.call("cuMemsetD8_v2", memory, 1, c_size_t(size))
    gpu.spin(int(ns), int(kernels))
    gpu.wait()
    gpu.call("cuMemFree_v2", memory)
    return {"uuid": gpu.uuid(), "bytes": size}


def killed(rounds: str, kernels: str) -> None:
    gpu = Gpu()
    for _ in range(int(rounds)):
        gpu.wait()
        gpu.spin(100_000, int(kernels))
    die()


def hang(kernels: str, seconds: str, blocked_in: str) -> None:
    """A second thread polls an event meanwhile, as PyTorch's watchdog does for a collective."""
    gpu, event, memory = Gpu(), c_void_p(), c_uint64()
    gpu.call("cuMemAlloc_v2", byref(memory), c_size_t(8))
    gpu.call("cuEventCreate", byref(event), 0)
    gpu.spin(1000, int(kernels))
    gpu.spin(FOR_EVER)
    gpu.call("cuEventRecord", event, gpu.stream)

    def poll() -> None:
        try:
            gpu.call("cuCtxSetCurrent", gpu.context)
            polls, end = 0, time.monotonic() + float(seconds)
            while time.monotonic() < end and gpu.driver.cuEventQuery(event) == NOT_READY:
                polls += 1
                time.sleep(0.05)
            say({"polls": polls})
        finally:
            die()

    threading.Thread(target=poll).start()
    if blocked_in == "cuCtxSynchronize":
        gpu.wait()
    else:
        gpu.call(blocked_in, ctypes.create_string_buffer(8), memory, c_size_t(8))


def long_wait(steps: str, long_ns: str) -> Answer:
    """One kernel in the middle takes long."""
    gpu = Gpu()
    for step in range(int(steps)):
        gpu.spin(int(long_ns) if step == int(steps) // 2 else 1_000_000)
        gpu.wait()
    return {}


def graphs(kernels: str, replays: str, pause_s: str) -> Answer:
    gpu = Gpu()
    gpu.spin(1000)
    gpu.replay(gpu.graph(int(kernels), float(pause_s)), int(replays))
    gpu.wait()
    return {}


def long_run(kernels: str, parts: str, bursts: str, replays: str, pool_limit: str) -> Answer:
    """For each part: the CPU time outside waits, which spin, and the GPU's free memory."""
    gpu, cpu_s, free_bytes = Gpu(int(pool_limit)), [], []
    graph = gpu.graph(int(kernels))
    for _ in range(int(parts)):
        began_s, waits_s = time.process_time(), 0.0
        for _ in range(int(bursts)):
            gpu.replay(graph, int(replays))
            wait_began_s = time.thread_time()
            gpu.wait()
            waits_s += time.thread_time() - wait_began_s
        cpu_s.append(time.process_time() - began_s - waits_s)
        free_bytes.append(gpu.free_bytes())
    return {"cpu_s": cpu_s, "free_bytes": free_bytes}


def windows(count: str, kernels: str, replays: str) -> Answer:
    """The same work runs before, in and after each window."""
    gpu = Gpu()
    graph = gpu.graph(int(kernels))
    for edge in [*["cuProfilerStart", "cuProfilerStop"] * int(count), None]:
        gpu.spin(1000, int(kernels))
        gpu.replay(graph, int(replays))
        gpu.wait()
        time.sleep(0.05)
        if edge:
            gpu.call(edge)
    return {}


def races(captures: str, kernels: str, forks: str) -> Answer:
    gpu, child_status = Gpu(), 0
    for number in range(int(captures)):
        # The pauses vary, so that captures begin at all points of the flush's period.
        time.sleep(number % 10 / 10_000)
        gpu.replay(gpu.graph(int(kernels), 0.001), 1)
    for _ in range(int(forks)):
        gpu.spin(1000)
        child = os.fork()
        if not child:
            # CUDA refuses this call after a fork. It must not wait for a lock of the parent's.
            signal.alarm(5)
            gpu.driver.cuMemGetInfo_v2(byref(c_size_t()), byref(c_size_t()))
            os._exit(0)
        _, child_status = os.waitpid(child, 0)
        if child_status:
            break
    gpu.wait()
    return {"child_status": child_status}


def toggling(rounds: str, kernels: str) -> Answer:
    gpu, recorder = Gpu(), ctypes.CDLL(os.environ["RANKTAPE_RECORDER"])
    for _ in range(int(rounds)):
        for toggle in (recorder.ranktape_lend_cupti, recorder.ranktape_reclaim_cupti):
            gpu.spin(1000, int(kernels))
            gpu.wait()
            toggle()
    return {}


def paced(seconds: str) -> Answer:
    gpu, end = Gpu(), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        gpu.spin(1_000_000)
        gpu.wait()
    return {"uuid": gpu.uuid()}


def ending(way: str, kernels: str, status: str) -> None:
    gpu = Gpu()
    gpu.spin(100_000, int(kernels))
    if way == "reset":
        gpu.wait()
        gpu.call("cuDevicePrimaryCtxReset_v2", gpu.device)
    if way == "thread":
        threading.Thread(target=ctypes.CDLL(None).exit, args=(int(status),)).start()
        time.sleep(60)
    sys.exit(int(status))


if __name__ == "__main__":
    say(globals()[sys.argv[1]](*sys.argv[2:]))
