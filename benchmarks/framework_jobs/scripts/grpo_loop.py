"""Reinforcement learning in which each rank generates, is rewarded, and then learns."""

import random
import time
from pathlib import Path

import torch
import torch.distributed as dist
from device import compute
from job import launch, rank, settings, work
from torch import nn
from torch.nn.parallel import DistributedDataParallel

GROUP, NEW_TOKENS, UPDATES, VOCABULARY = 8, 4, 2, 32


def next_token(policy, tokens):
    with work(settings.rollout_s / NEW_TOKENS * random.uniform(0.95, 1.05)) as seconds:
        time.sleep(seconds)
    return torch.multinomial(policy(tokens[:, -1]).softmax(-1), 1)


def call_tools(tokens):
    with work(0.004) as seconds:
        time.sleep(seconds)
    return tokens


@torch.no_grad()
def roll_out(policy):
    policy.eval()
    tokens = torch.randint(VOCABULARY, (GROUP, 1))
    for _ in range(NEW_TOKENS):
        tokens = torch.cat([tokens, next_token(policy, tokens)], 1)
    policy.train()
    return call_tools(tokens)


def grade_answers(tokens):
    with work(0.002) as seconds:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            pass
    return (tokens % 2).float().mean(1)


def clipped_objective(logits, tokens, advantages):
    with work(0.001) as seconds:
        time.sleep(seconds)
    chosen = logits.log_softmax(-1).gather(-1, tokens[:, 1:, None]).squeeze(-1)
    return -(chosen.mean(1) * advantages).mean()


def main():
    dist.init_process_group("gloo")
    random.seed(rank())
    torch.manual_seed(rank())
    policy = nn.Sequential(nn.Embedding(VOCABULARY, 16), nn.Linear(16, VOCABULARY))
    model = DistributedDataParallel(policy)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for iteration in range(1, settings.steps // UPDATES + 1):
        tokens = roll_out(policy)
        rewards = grade_answers(tokens)
        baseline = rewards.mean()
        dist.all_reduce(baseline)
        advantages = rewards - baseline / settings.ranks
        for part, advantage in zip(tokens.chunk(UPDATES), advantages.chunk(UPDATES), strict=True):
            logits = compute(model(part[:, :-1]), settings.step_s)
            clipped_objective(logits, part, advantage).backward()
            optimizer.step()
            optimizer.zero_grad()
        if rank() == 0 and iteration * UPDATES % settings.save_every == 0:
            Path("checkpoints").mkdir(exist_ok=True)
            torch.save(policy.state_dict(), f"checkpoints/{iteration}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    launch(main)
