"""Small GPU jobs that need only the driver, in any Python. Each prints a line of JSON."""

import contextlib
import ctypes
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

Answer = Dict[str, Any]


class Gpu:
    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self.stream, self._spin, self.device = c_void_p(), c_void_p(), ctypes.c_int()
        context, module = c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(self.device), 0)
        self.call("cuDevicePrimaryCtxRetain", byref(context), self.device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuModuleLoadData", byref(module), SPIN)
        self.call("cuModuleGetFunction", byref(self._spin), module, b"spin")
        self.call("cuStreamCreate", byref(self.stream), 0)

    def call(self, function: str, *arguments: Any) -> None:
        result = self._driver[function](*arguments)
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

    def uuid(self) -> str:
        found = ctypes.create_string_buffer(16)
        self.call("cuDeviceGetUuid_v2", found, self.device)
        return str(uuid.UUID(bytes=found.raw))


def say(answer: Answer) -> None:
    print(json.dumps(answer), flush=True)


def die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def load_framework() -> None:
    """PyTorch brings a libcupti of its own, which a real job would then use."""
    with contextlib.suppress(Exception):
        __import__("torch")


def find_cupti(recorder: str) -> Answer:
    load_framework()
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
    answer = ctypes.create_string_buffer(4096)
    found = ctypes.CDLL(recorder).ranktape_find_cupti(answer, c_size_t(len(answer)))
    return {"path" if found else "failure": os.fsdecode(answer.value)}


def basics(kernels: str, ns: str) -> Answer:
    load_framework()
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


def hang(kernels: str, seconds: str) -> None:
    gpu = Gpu()
    gpu.spin(1000, int(kernels))
    gpu.spin(FOR_EVER)
    threading.Timer(float(seconds), die).start()
    gpu.wait()


def graphs(kernels: str, replays: str, pause_s: str) -> Answer:
    gpu = Gpu()
    gpu.spin(1000)
    graph = gpu.graph(int(kernels), float(pause_s))
    for _ in range(int(replays)):
        gpu.call("cuGraphLaunch", graph, gpu.stream)
    gpu.wait()
    return {}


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
