"""Runs the jobs named as arguments, each in a child that ranktape takes for an attempt of its own.

Forking saves importing the frameworks for each. A job prints a digest of its weights. It takes
STEPS steps of two batches and saves after SAVED, from where the one called `resumed_...` goes on.
"""

import contextlib
import gc
import hashlib
import os
import socket
import sys
import time
import traceback

gc.disable()
import accelerate  # noqa: E402
import deepspeed  # noqa: E402
import deepspeed.comm.torch  # noqa: E402
import lightning  # noqa: E402
import torch  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from transformers import (  # noqa: E402
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

gc.freeze()
gc.enable()

STEPS, SAVED, BATCH, LENGTH = 6, 3, 2, 8
mark = torch.profiler.record_function


def language_model():
    sizes = {"vocab_size": 16, "n_positions": 32, "n_embd": 8, "n_layer": 1, "n_head": 1}
    return GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, pad_token_id=0))


def batches(steps=STEPS):
    return DataLoader(torch.randn(2 * BATCH * steps, 4), BATCH)


def grouped_adam(model):
    return torch.optim.AdamW([{"params": [parameter]} for parameter in model.parameters()])


class TrainerMarks(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        with mark(f"own {state.global_step}"):
            pass

    def on_save(self, *args, **kwargs):
        with mark("callback"):
            pass

    on_evaluate = on_step_end = on_save


def trainer(resume=None, folder="trainer", **options):
    rows = [{"input_ids": it, "labels": it} for it in torch.randint(16, (64, LENGTH))]
    arguments = TrainingArguments(
        folder,
        use_cpu=True,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=2,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=SAVED,
        report_to=[],
        disable_tqdm=True,
        **options,
    )
    model = language_model()
    Trainer(
        model, arguments, train_dataset=rows, eval_dataset=rows[:24], callbacks=[TrainerMarks()]
    ).train(resume)
    return model


def resumed_trainer():
    return trainer(f"trainer/checkpoint-{SAVED}")


def trainer_twice():
    trainer(folder="twice")
    return trainer(folder="twice")


class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def training_step(self, batch):
        with mark(f"own {self.global_step}"):
            time.sleep(0.02)
        return self.layer(batch).square().mean()

    def validation_step(self, batch):
        self.layer(batch)

    def on_validation_end(self):
        with mark("callback"):
            pass

    def configure_optimizers(self):
        return grouped_adam(self)


def fit(model, resume=None, **options):
    lightning.Trainer(
        accelerator="cpu",
        max_steps=STEPS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    ).fit(model, batches(SAVED), batches(2), ckpt_path=resume)
    return model


def lightning_fit(resume=None):
    saver = lightning.pytorch.callbacks.ModelCheckpoint("lightning", "{step}", save_top_k=-1)
    return fit(Net(), resume, accumulate_grad_batches=2, callbacks=[saver])


def resumed_lightning_fit():
    return lightning_fit(f"lightning/step={SAVED}.ckpt")


class Adversaries(Net):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            self.manual_backward(self.layer(batch).square().mean())
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.SGD([it], 0.01) for it in self.parameters()]


def lightning_by_hand():
    return fit(Adversaries(), enable_checkpointing=False)


def join_alone():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    os.environ["LOCAL_RANK"] = "0"
    sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None  # it would be compiled
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)


ZERO = {
    "train_micro_batch_size_per_gpu": BATCH,
    "gradient_accumulation_steps": 2,
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10**4, "allgather_bucket_size": 10**4},
}


def zero(resumes=False):
    join_alone()
    model = nn.Linear(4, 4)
    engine, *_ = deepspeed.initialize(model=model, optimizer=grouped_adam(model), config=ZERO)
    if resumes:
        engine.load_checkpoint("zero")
    for index, batch in enumerate(batches(STEPS - engine.global_steps), 1):
        with mark(f"own {engine.global_steps}"):
            engine.backward(engine(batch).square().mean())
        engine.step()
        if index == 2 * SAVED and not resumes:
            engine.save_checkpoint("zero")
    return model


def resumed_zero():
    return zero(resumes=True)


def trainer_on_zero():
    join_alone()
    return trainer(folder="nested", deepspeed=ZERO)


def accelerated(first=0):
    accelerator, model = accelerate.Accelerator(cpu=True), nn.Linear(4, 4)
    accelerator.gradient_accumulation_steps = 2
    model, optimizer, loader = accelerator.prepare(
        model, grouped_adam(model), batches(STEPS - first)
    )
    if first:
        accelerator.load_state("accelerate")
    for index, batch in enumerate(loader, 2 * first):
        with accelerator.accumulate(model):
            with mark(f"own {index // 2}"):
                accelerator.backward(model(batch).square().mean())
            optimizer.step()
            optimizer.zero_grad()
        if index + 1 == 2 * SAVED:
            accelerator.save_state("accelerate")
    return model


def resumed_accelerated():
    return accelerated(SAVED)


def requests():
    model = language_model().eval()
    for _ in range(STEPS):
        with mark("idle"):
            time.sleep(0.01)
        print(model.generate(torch.ones(BATCH, LENGTH, dtype=torch.long), max_new_tokens=5))
    return model


def run(name, attempt):
    os.environ.update(RANK="0", WORLD_SIZE="1", TORCHELASTIC_RESTART_COUNT=str(attempt))
    torch.ones(1)  # the recorder reads the environment now
    del os.environ["TORCHELASTIC_RESTART_COUNT"]
    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        model = globals()[name]()
    weights = b"".join(it.detach().numpy().tobytes() for it in model.parameters())
    print("weights", name, hashlib.sha1(weights).hexdigest(), flush=True)


if __name__ == "__main__":
    for attempt, name in enumerate(sys.argv[1:]):
        if os.fork() == 0:
            try:
                run(name, attempt)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.wait()[1] == 0, name
