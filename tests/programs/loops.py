"""Runs the training loops named as arguments, each in a child whose rank is its place there.

Each takes five steps. Forking saves importing PyTorch once for each loop.
"""

import contextlib
import gc
import os
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

STEPS = 5
X = torch.ones(2, 4)


def batches(count):
    return DataLoader([X[0]] * 2 * count, batch_size=2)


def learner(kind=torch.optim.SGD, **options):
    model = nn.Linear(4, 4)
    return model, kind(model.parameters(), lr=0.01, **options)


def train(model, optimizer, batch):
    optimizer.zero_grad()
    model(batch).sum().backward()
    optimizer.step()


def plain():
    model, optimizer = learner()
    for batch in batches(STEPS):
        train(model, optimizer, batch)


def accumulation():
    model, optimizer = learner()
    for index, batch in enumerate(batches(3 * STEPS)):
        model(batch).sum().backward()
        if index % 3 == 2:
            optimizer.step()
            optimizer.zero_grad()


def two_optimizers():
    (first, sgd), (second, adam) = learner(), learner(torch.optim.Adam)
    for _ in range(STEPS):
        second(first(X)).sum().backward()
        sgd.step()
        adam.step()


def group_by_group():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD([{"params": [it]} for it in model.parameters()], lr=0.01)
    groups = optimizer.param_groups
    for _ in range(STEPS):
        model(X).sum().backward()
        for group in groups:
            optimizer.param_groups = [group]
            optimizer.step()


def one_group_in_each_step():
    model, optimizer = learner()
    for step in range(STEPS):
        optimizer.param_groups[0]["params"] = [model.bias if step % 2 else model.weight]
        train(model, optimizer, X)


def gradients_from_elsewhere():
    model, optimizer = learner()
    model(X).sum().backward()
    for _ in range(STEPS):
        optimizer.step()


def batches_from_a_generator():
    model, optimizer = learner()
    for batch in (X + step for step in range(STEPS)):
        train(model, optimizer, batch)


def adversaries(source=None):
    critic, generator = learner(), learner()
    for batch in source or [X] * STEPS:
        train(*critic, batch)
        train(*generator, batch)


def adversaries_with_loader():
    adversaries(batches(STEPS))


def one_model_after_another():
    for count in (2, STEPS - 2):
        model, optimizer = learner()
        for _ in range(count):
            train(model, optimizer, X)


def skipped_by_scaler():
    (first, sgd), (second, adam) = learner(), learner(torch.optim.Adam)
    scaler = torch.amp.GradScaler("cpu")
    for step in range(STEPS):
        first.zero_grad(), second.zero_grad()
        scaler.scale(second(first(X)).sum() * (float("inf") if step % 2 == 0 else 1)).backward()
        scaler.step(sgd)
        scaler.step(adam)
        scaler.update()
    assert adam.state[second.bias]["step"] == 2


def evaluation(source=batches):
    model, optimizer = learner()
    for count in (STEPS - 2, 2):
        model.train()
        for batch in source(count):
            train(model, optimizer, batch)
        model.eval()
        with torch.no_grad(), torch.autograd.profiler.record_function("evaluating"):
            for batch in source(4):
                model(batch)


def evaluation_without_loader():
    evaluation(lambda count: [X] * count)


def teacher_with_own_batches():
    (teacher, _), (model, optimizer) = learner(), learner()
    for batch in batches(STEPS):
        with torch.no_grad():
            teacher(batch)
        train(model, optimizer, next(iter(batches(1))))


def closure():
    model, optimizer = learner(torch.optim.LBFGS, max_iter=3)

    def loss():
        time.sleep(0.01)
        optimizer.zero_grad()
        value = model(X).square().sum()
        value.backward()
        return value

    for _ in range(STEPS):
        optimizer.step(loss)


def scheduled_subclass():
    class Clipped(torch.optim.SGD):
        def step(self):
            super().step()

    learner()
    model, optimizer = learner(Clipped)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    for _ in range(STEPS):
        train(model, optimizer, X)
        schedule.step()


def after_an_error():
    model, optimizer = learner()
    with contextlib.suppress(RuntimeError):
        model(torch.ones(3))
    with contextlib.suppress(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    for _ in range(STEPS):
        train(model, optimizer, X)


def by_hand():
    model = nn.Linear(4, 4)
    for _ in range(STEPS):
        model(X).sum().backward()
        model.bias.data -= model.bias.grad


def inference():
    encoder, decoder = nn.Linear(4, 4), nn.Linear(4, 4)
    with torch.inference_mode():
        for batch in batches(STEPS):
            decoder(encoder(batch))


def serving():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    for _ in range(STEPS):
        model(X)


def slow_everywhere():
    """Sleeps for 10 ms in data, 20 in forward, 30 in backward, 40 in the optimizer, 50 outside."""

    def nap(ms):
        return lambda *_: time.sleep(ms / 1000)

    model, optimizer = learner()
    model.register_forward_hook(nap(20))
    model.bias.register_hook(nap(30))
    gc.freeze()
    for _ in DataLoader(range(STEPS), collate_fn=nap(10)):
        model(X).sum().backward()
        gc.collect()
        nap(50)()
        optimizer.step(nap(40))


if __name__ == "__main__":
    learner()  # the first optimizer imports much
    for rank, name in enumerate(sys.argv[1:]):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(len(sys.argv) - 1))
            globals()[name]()
            os._exit(0)
        assert os.wait()[1] == 0, name
