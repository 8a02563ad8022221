"""Trains an image model with Lightning, from the last checkpoint if there is one."""

import time
from pathlib import Path

import lightning
import torch
from device import compute
from job import launch, note, settings, work
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate

BATCH = 4


def random_crops(samples):
    with work(0.001) as seconds:
        time.sleep(seconds)
    return default_collate(samples)


class Scenes(lightning.LightningDataModule):
    def setup(self, stage):
        self.images, self.boxes = self.read_annotations()

    def read_annotations(self):
        with work(0.04) as seconds:
            time.sleep(seconds)
        return torch.randn(2048, 3, 4, 4), torch.rand(2048, 4)

    def train_dataloader(self):
        return DataLoader(TensorDataset(self.images, self.boxes), BATCH, collate_fn=random_crops)

    def val_dataloader(self):
        held = BATCH * settings.ranks
        return DataLoader(TensorDataset(self.images[:held], self.boxes[:held]), BATCH)


class Detector(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Flatten(), nn.Linear(48, 16), nn.ReLU())
        self.head = nn.Linear(16, 4)

    def forward(self, images):
        features = compute(self.body(images), settings.step_s / settings.accumulate)
        return self.head(self.select_anchors(features))

    def select_anchors(self, features):
        with work(0) as seconds:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                pass
        return features

    def training_step(self, batch, index):
        images, boxes = batch
        loss = nn.functional.smooth_l1_loss(self(images), boxes)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, index):
        images, boxes = batch
        self.log("overlap", self.match_boxes(self(images), boxes), sync_dist=True)

    def match_boxes(self, found, boxes):
        with work(0.005) as seconds:
            time.sleep(seconds)
        return (found - boxes).abs().mean()

    def on_before_optimizer_step(self, optimizer):
        with work(0.001) as seconds:
            time.sleep(seconds)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 1e-3)


class Monitor(lightning.Callback):
    def on_train_batch_start(self, trainer, module, batch, index):
        note("step_begin")

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        note("step_end", step=trainer.global_step)
        if (index + 1) % (settings.log_every * settings.accumulate) == 0:
            self.summarize_weights(module)

    def summarize_weights(self, module):
        with work(0.002) as seconds:
            time.sleep(seconds)


class SharedStorage(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint, path, storage_options=None):
        super().save_checkpoint(checkpoint, path, storage_options)
        with work(0.01) as seconds:
            time.sleep(seconds)


def main():
    lightning.seed_everything(0)
    saver = ModelCheckpoint(
        "checkpoints",
        "latest",
        every_n_train_steps=settings.save_every,
        enable_version_counter=False,
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        strategy="ddp",
        devices=settings.ranks,
        max_steps=settings.steps,
        accumulate_grad_batches=settings.accumulate,
        val_check_interval=settings.evaluate_every * settings.accumulate,
        num_sanity_val_steps=1,
        log_every_n_steps=settings.log_every,
        logger=CSVLogger("logs"),
        callbacks=[Monitor(), saver],
        plugins=[SharedStorage()],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    last = Path("checkpoints/latest.ckpt")
    trainer.fit(Detector(), datamodule=Scenes(), ckpt_path=last if last.exists() else None)


if __name__ == "__main__":
    launch(main)
