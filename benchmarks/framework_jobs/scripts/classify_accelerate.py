"""Trains a text classifier in a loop of its own, with Accelerate."""

import time

import torch
from accelerate import Accelerator
from device import compute
from job import launch, settings, work
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH = 4


def open_shards(count):
    with work(0.03) as seconds:
        time.sleep(seconds)
    return torch.randint(100, (count, 12)), torch.randint(2, (count,))


class Reviews(Dataset):
    def __init__(self, tokens, labels):
        self.tokens, self.labels = tokens, labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        with work(0.0002) as seconds:
            time.sleep(seconds)
        return self.tokens[index], self.labels[index]


class Adapter(nn.Linear):
    def forward(self, hidden):
        with work(0.002) as seconds:
            time.sleep(seconds)
        return compute(super().forward(hidden), settings.step_s / settings.accumulate)


def rescale_gradients(accelerator, model):
    accelerator.clip_grad_norm_(model.parameters(), 1.0)
    with work(0) as seconds:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            pass


def report_progress(step, loss):
    with work(0.002) as seconds:
        time.sleep(seconds)
    print(f"step {step}: loss {loss:.3f}")


def normalize_predictions(logits):
    with work(0.005) as seconds:
        time.sleep(seconds)
    return logits.argmax(-1)


@torch.no_grad()
def evaluate(accelerator, model, loader):
    model.eval()
    for tokens, labels in loader:
        hits = accelerator.gather_for_metrics(normalize_predictions(model(tokens)) == labels)
        accelerator.print(f"accuracy {hits.float().mean():.2f}")
    model.train()


def export_adapter(models, weights, folder):
    with work(0.01) as seconds:
        time.sleep(seconds)


def main():
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=settings.accumulate)
    torch.manual_seed(0)
    tokens, labels = open_shards(4096)
    held = BATCH * settings.ranks
    model = nn.Sequential(nn.EmbeddingBag(100, 16), Adapter(16, 16), nn.Tanh(), nn.Linear(16, 2))
    model, optimizer, loader, validation = accelerator.prepare(
        model,
        torch.optim.AdamW(model.parameters(), 1e-3),
        DataLoader(Reviews(tokens[held:], labels[held:]), BATCH, shuffle=True),
        DataLoader(Reviews(tokens[:held], labels[:held]), BATCH),
    )
    accelerator.register_save_state_pre_hook(export_adapter)

    step = 0
    for tokens, labels in loader:
        with accelerator.accumulate(model):
            loss = nn.functional.cross_entropy(model(tokens), labels)
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                rescale_gradients(accelerator, model)
            optimizer.step()
            optimizer.zero_grad()
        if not accelerator.sync_gradients:
            continue
        step += 1
        if step % settings.log_every == 0:
            mean_loss = accelerator.reduce(loss.detach(), "mean").item()
            if accelerator.is_main_process:
                report_progress(step, mean_loss)
        if step % settings.evaluate_every == 0:
            evaluate(accelerator, model, validation)
        if step % settings.save_every == 0:
            accelerator.save_state(f"checkpoints/{step}")
        if step == settings.steps:
            break
    accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    launch(main)
