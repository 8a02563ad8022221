"""Two ranks learn from what two others generate, and the last of those is slow to score it.

The arguments say how many updates and how many sends an iteration has, and that rank's delay. With
a further one, the generators call the model themselves.
"""

import sys
import time

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel

ITERATIONS = 12
UPDATES, SENDS, SLOW_MS = map(int, sys.argv[1:4])

dist.init_process_group("gloo")
rank, learners = dist.get_rank(), dist.new_group([0, 1])
sizes = {"vocab_size": 16, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 1}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0))


def score():
    time.sleep((0.1 + SLOW_MS / 1000 * (rank == 3)) / SENDS)


def answer(prompts):
    if not sys.argv[4:]:
        return model.generate(prompts, max_new_tokens=4)
    with torch.no_grad():
        return torch.cat([prompts, model(prompts).logits.argmax(-1)], 1)


def generate():
    prompts = torch.ones(2, 4, dtype=torch.long)
    for _ in range(SENDS):
        answers = [answer(prompts) for _ in range(2)]
        score()
        dist.send(torch.cat(answers), rank - 2)


def learn():
    answers = torch.empty(4, 8, dtype=torch.long)
    for _ in range(SENDS):
        dist.recv(answers, rank + 2)
    for _ in range(UPDATES):
        parallel(answers, labels=answers).loss.backward()
        optimizer.step()


if rank < 2:
    parallel = torch.nn.parallel.DistributedDataParallel(model, process_group=learners)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(ITERATIONS):
    learn() if rank < 2 else generate()
    dist.broadcast(model.lm_head.weight.data, 0)
dist.destroy_process_group()
