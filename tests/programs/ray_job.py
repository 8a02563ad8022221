"""Two workers train with DDP on Ray, and the second has a fault. It prints their last losses."""

import argparse
import json
import os
import signal
import time

import ray

parser = argparse.ArgumentParser()
parser.add_argument("kind", choices=["actors", "tasks", "calls", "train"])
parser.add_argument("--address", default="local")
parser.add_argument("--nodes", default="head,head")
parser.add_argument("--fault", choices=["slow", "killed", "raises", "none"], default="slow")
parser.add_argument("--steps", type=int, default=20)
options = parser.parse_args()


def steps_of(rank):
    import torch

    def collate(rows):
        if rank == 1 and options.fault == "slow":
            time.sleep(0.2)
        return torch.stack(rows)

    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    samples = list(torch.randn(4 * options.steps, 32))
    for step, batch in enumerate(torch.utils.data.DataLoader(samples, 4, collate_fn=collate)):
        if (rank, step, options.fault) == (1, 10, "raises"):
            raise ValueError("a bad batch")
        if (rank, step, options.fault) == (1, 10, "killed") and options.kind != "calls":
            os.kill(os.getpid(), signal.SIGKILL)
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def join(rank):
    import torch.distributed

    address = f"tcp://127.0.0.1:{port}"
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=2)


def fit(rank):
    join(rank)
    return list(steps_of(rank))[-1]


@ray.remote
class Learner:
    def fit(self, rank):
        return fit(rank)

    def begin(self, rank):
        join(rank)
        self.steps = steps_of(rank)

    def step(self):
        return next(self.steps)


def by_calls(actors):
    ray.get([actor.begin.remote(rank) for rank, actor in enumerate(actors)])
    for step in range(options.steps):
        if (step, options.fault) == (10, "killed"):
            ray.kill(actors[1])
            time.sleep(1)
        calls = [actor.step.remote() for actor in actors]
        ray.wait(calls, num_returns=2)
        losses = ray.get(calls)
    return losses


def by_ray_train():
    from ray.train import RunConfig, ScalingConfig, get_context
    from ray.train.torch import TorchTrainer

    def loop():
        list(steps_of(get_context().get_world_rank()))

    saved = RunConfig(storage_path=os.path.abspath("saved"))
    TorchTrainer(loop, scaling_config=ScalingConfig(num_workers=2), run_config=saved).fit()


port = 29_000 + os.getpid() % 1000
if options.address == "local":
    sizes = {"num_cpus": 4, "resources": {"head": 8}, "object_store_memory": 10**8}
    ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **sizes)
else:
    ray.init(options.address)
places = [{"resources": {node: 1}, "num_cpus": 0} for node in options.nodes.split(",")]
if options.kind == "train":
    losses = by_ray_train()
elif options.kind == "tasks":
    losses = ray.get([ray.remote(fit).options(**it).remote(n) for n, it in enumerate(places)])
else:
    actors = [Learner.options(**places[0]).remote()]
    actors.append(Learner.options(**places[1], name="second").remote())
    if options.kind == "calls":
        losses = by_calls(actors)
    else:
        losses = ray.get([actor.fit.remote(rank) for rank, actor in enumerate(actors)])
    ray.kill(actors[0])  # the other is left to Ray
print("losses", json.dumps(losses))
