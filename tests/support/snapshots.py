"""Memory snapshots in the form that `torch.cuda.memory._snapshot` documents."""

import itertools

MIB = 1 << 20
_TORCH = "/venv/lib/python3.12/site-packages/torch"


def frames(line, *inner, function="train"):
    """Innermost first, as PyTorch has them. `inner` are names and files of PyTorch's."""
    native = {"name": "c10::cuda::malloc()", "filename": "CUDACachingAllocator.cpp", "line": 0}
    python = [{"name": name, "filename": f"{_TORCH}/{file}", "line": 7} for name, file in inner]
    return [native, *python, {"name": function, "filename": "/job/train.py", "line": line}]


BACKWARD = [{"name": "torch::autograd::Engine::thread_main()", "filename": "??", "line": 0}]


def training_snapshot(steps=8, is_refused=False, leaker="train"):
    """16 MiB of weights. Each step has 64 MiB of activations, and keeps 2 MiB from line 30."""
    trace, alive = [], {}
    addresses = itertools.count(1 << 40, 1 << 30)

    def add(action, address, size, stack):
        time_us = 1_700_000_000_000_000 + 1000 * len(trace)
        entry = {"action": action, "addr": address, "size": size, "time_us": time_us}
        trace.append(entry | {"stream": 0, "frames": stack})

    def allocate(mib, stack):
        address = next(addresses)
        alive[address] = mib * MIB, stack
        add("alloc", address, *alive[address])
        return address

    def free(address):
        size, _ = alive.pop(address)
        for action in ("free_requested", "free_completed"):
            add(action, address, size, frames(99))

    allocate(16, frames(10, ("convert", "nn/modules/module.py")))
    gradients = None
    for step in range(steps):
        if gradients:
            free(gradients)
        activations = allocate(64, frames(20, ("_call_impl", "nn/modules/module.py")))
        temporary, gradients = allocate(4, BACKWARD), allocate(16, BACKWARD)
        free(temporary)
        free(activations)
        if not step:
            allocate(32, frames(22, ("_init_group", "optim/adam.py")))
        free(allocate(8, frames(22, ("adam", "optim/adam.py"))))
        allocate(2, frames(30, function=leaker))
    if is_refused:
        add("oom", 0, 1024 * MIB, frames(20))
        trace[-1]["device_free"] = trace[-1].pop("addr")
    segments = [
        {
            "device": 0,
            "address": address,
            "total_size": size + MIB,
            "blocks": [
                {
                    "address": address,
                    "size": size,
                    "requested_size": size,
                    "state": "active_allocated",
                    "frames": stack,
                },
                {
                    "address": address + size,
                    "size": MIB,
                    "requested_size": 0,
                    "state": "inactive",
                    "frames": [],
                },
            ],
        }
        for address, (size, stack) in alive.items()
    ]
    return {"segments": segments, "device_traces": [trace]}
