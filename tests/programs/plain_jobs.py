"""Loops that save, load and resume, each in a child whose rank is its place in the arguments."""

import concurrent.futures
import os
import pickle
import sys
import threading

import torch
import torch.distributed.checkpoint as dcp
from loops import X, learner, train
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.utils.data import DataLoader


def first_run():
    model, optimizer = learner(torch.optim.Adam)
    for _ in range(3):
        train(model, optimizer, X)
    torch.save(optimizer.state_dict(), "optimizer.pt")
    torch.save(X, "batch.pt")


def fine_tuning():
    model, optimizer = learner(torch.optim.Adam)
    assert "weights_only" in torch.load.__code__.co_varnames  # as some programs ask
    optimizer.load_state_dict(torch.load("optimizer.pt", weights_only=True))
    for _ in range(3):
        train(model, optimizer, X)


def restarted():
    torch.ones(1)  # the recorder reads the environment now, and this is no attempt of its own
    os.environ["TORCHELASTIC_RESTART_COUNT"] = "1"
    fine_tuning()


def samples_in_files():
    class Files:
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return torch.load("batch.pt")

    model, optimizer = learner()
    for batch in [*DataLoader(Files()), *(torch.load("batch.pt") for _ in range(3))]:
        train(model, optimizer, pickle.loads(pickle.dumps(batch)))


def batches_in_files():
    model, optimizer = learner()
    for _ in range(3):
        train(model, optimizer, torch.load("batch.pt"))
    torch.load("optimizer.pt")


def asynchronous_save():
    class HeldWriter(dcp.FileSystemWriter):
        def write_data(self, plan, planner):
            may_write.wait()
            return super().write_data(plan, planner)

    may_write, (model, optimizer) = threading.Event(), learner(torch.optim.Adam)
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
    future = dcp.async_save(state, storage_writer=HeldWriter("saved"), no_dist=True)
    for _ in range(3):
        train(model, optimizer, X)
    wait = future.result
    may_write.set()
    assert type(future) is concurrent.futures.Future
    assert wait() is future.result()
    dcp.load(state, checkpoint_id="saved", no_dist=True)


if __name__ == "__main__":
    learner()
    for rank, name in enumerate(sys.argv[1:]):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(len(sys.argv) - 1))
            globals()[name]()
            os._exit(0)
        assert os.wait()[1] == 0, name
