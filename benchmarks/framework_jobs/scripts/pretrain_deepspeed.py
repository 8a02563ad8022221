"""Pretrains a language model with DeepSpeed's engine and ZeRO."""

import time

import deepspeed
import torch
from device import compute
from job import launch, rank, settings, work
from torch import nn

BATCH, LENGTH, VOCABULARY = 4, 16, 64

# On a CPU, DeepSpeed would compile collectives of its own, which takes minutes. This leaves gloo.
deepspeed.ops.__compatible_ops__ = {}


def build_index():
    with work(0.05) as seconds:
        time.sleep(seconds)
    return list(torch.randint(VOCABULARY, (4096, LENGTH + 1)))


def pack_documents(documents):
    with work(0.001) as seconds:
        time.sleep(seconds)
    return torch.stack(documents)


class FakeQuantize(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden):
        return (hidden * 64).round() / 64

    @staticmethod
    def backward(context, gradient):
        with work(0.001) as seconds:
            time.sleep(seconds)
        return gradient


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.expert = nn.Linear(16, 16)
        self.output = nn.Linear(16, VOCABULARY)

    def route_tokens(self, hidden):
        with work(0.001) as seconds:
            time.sleep(seconds)
        return compute(self.expert(hidden), settings.step_s / settings.accumulate)

    def forward(self, tokens):
        hidden = FakeQuantize.apply(self.route_tokens(self.embedding(tokens[:, :-1])))
        return nn.functional.cross_entropy(self.output(hidden).transpose(1, 2), tokens[:, 1:])


class CautiousAdam(torch.optim.AdamW):
    def step(self, closure=None):
        self.mask_updates()
        return super().step(closure)

    def mask_updates(self):
        with work(0.001) as seconds:
            time.sleep(seconds)


def write_summary(step, loss):
    with work(0.002) as seconds:
        time.sleep(seconds)
    print(f"step {step}: loss {loss:.3f}")


@torch.no_grad()
def measure_perplexity(engine, tokens):
    engine.eval()
    loss = engine(tokens)
    with work(0.005) as seconds:
        time.sleep(seconds)
    torch.distributed.all_reduce(loss)
    engine.train()
    return (loss / settings.ranks).exp().item()


def mirror_shards(folder):
    with work(0.01) as seconds:
        time.sleep(seconds)


def main():
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.manual_seed(0)
    documents, model = build_index(), Model()
    engine, _, loader, _ = deepspeed.initialize(
        model=model,
        optimizer=CautiousAdam(model.parameters(), 1e-3),
        training_data=documents[BATCH:],
        collate_fn=pack_documents,
        config={
            "train_micro_batch_size_per_gpu": BATCH,
            "gradient_accumulation_steps": settings.accumulate,
            "gradient_clipping": 1.0,
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": settings.zero_stage,
                "reduce_bucket_size": 10_000,
                "allgather_bucket_size": 10_000,
            },
        },
    )
    loader.num_local_io_workers = 0  # the default is two for each device
    for tokens in loader:
        loss = engine(tokens)
        engine.backward(loss)
        is_update = engine.is_gradient_accumulation_boundary()
        engine.step()
        if not is_update:
            continue
        step = engine.global_steps
        if step % settings.log_every == 0 and rank() == 0:
            write_summary(step, loss.item())
        if step % settings.evaluate_every == 0:
            print(measure_perplexity(engine, torch.stack(documents[:BATCH])))
        if step % settings.save_every == 0:
            engine.save_checkpoint("checkpoints")
            mirror_shards("checkpoints")
        if step == settings.steps:
            break
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    launch(main)
