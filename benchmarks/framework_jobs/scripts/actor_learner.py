"""Reinforcement learning in which the first half of the ranks learn, and the others generate."""

import random
import time

import torch
import torch.distributed as dist
from device import compute
from job import launch, rank, settings, work
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

HORIZON, ENVIRONMENTS, FEATURES = 4, 8, 8
LEARNERS = settings.ranks // 2


class Simulator:
    def advance(self, actions):
        with work(settings.rollout_s / HORIZON * random.uniform(0.95, 1.05)) as seconds:
            time.sleep(seconds)
        return torch.randn(ENVIRONMENTS, FEATURES) + actions


def query_judge(states):
    with work(0.004) as seconds:
        time.sleep(seconds)
    return states.mean(-1, keepdim=True)


def load_policy(policy, weights):
    with work(0.002) as seconds:
        time.sleep(seconds)
    vector_to_parameters(weights, policy.parameters())


@torch.no_grad()
def generate(policy):
    simulator, weights = Simulator(), parameters_to_vector(policy.parameters())
    for _ in range(settings.steps):
        dist.broadcast(weights, 0)
        load_policy(policy, weights)
        states = [torch.zeros(ENVIRONMENTS, FEATURES)]
        for _ in range(HORIZON):
            states.append(simulator.advance(policy(states[-1])))
        episode = torch.cat(states[1:])
        dist.send(torch.cat([episode, query_judge(episode)], 1), rank() % LEARNERS)


def estimate_advantages(rewards):
    with work(0.002) as seconds:
        time.sleep(seconds)
    return rewards - rewards.mean()


def learn(policy, group):
    model = DistributedDataParallel(policy, process_group=group)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    sources = [source for source in range(LEARNERS, settings.ranks) if source % LEARNERS == rank()]
    episodes = torch.empty(len(sources), HORIZON * ENVIRONMENTS, FEATURES + 1)
    for step in range(1, settings.steps + 1):
        dist.broadcast(parameters_to_vector(policy.parameters()).detach(), 0)
        for episode, source in zip(episodes, sources, strict=True):
            dist.recv(episode, source)
        advantages = estimate_advantages(episodes[..., -1:])
        loss = -(compute(model(episodes[..., :-1]), settings.step_s) * advantages).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if rank() == 0 and step % settings.log_every == 0:
            print(f"iteration {step}: reward {episodes[..., -1].mean():.3f}")


def main():
    dist.init_process_group("gloo")
    random.seed(rank())
    learners = dist.new_group(list(range(LEARNERS)))
    policy = nn.Sequential(nn.Linear(FEATURES, 16), nn.Tanh(), nn.Linear(16, 1))
    if rank() < LEARNERS:
        learn(policy, learners)
    else:
        generate(policy)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    launch(main)
