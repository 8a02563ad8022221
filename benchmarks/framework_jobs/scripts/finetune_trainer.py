"""Fine-tunes a small Llama with Transformers' Trainer, from the last checkpoint if there is one."""

import time
from pathlib import Path

import torch
from device import compute
from job import launch, note, settings, work
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

BATCH, LENGTH = 4, 16


def load_vocabulary():
    with work(0.05) as seconds:
        time.sleep(seconds)
    return [f"token{number}" for number in range(64)]


class Dialogues(torch.utils.data.Dataset):
    def __init__(self, count, vocabulary):
        self.tokens = torch.randint(len(vocabulary), (count, LENGTH))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        return {"input_ids": self.apply_template(self.tokens[index])}

    def apply_template(self, tokens):
        with work(0) as seconds:
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                pass
        return tokens


def pad_batch(examples):
    with work(0.001) as seconds:
        time.sleep(seconds)
    tokens = torch.stack([example["input_ids"] for example in examples])
    return {"input_ids": tokens, "labels": tokens.clone()}


def steer_hidden(module, inputs, hidden):
    with work(0.002) as seconds:
        time.sleep(seconds)
    return compute(hidden, settings.step_s / settings.accumulate)


def score_answers(prediction):
    with work(0.01) as seconds:
        time.sleep(seconds)
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


def post_scalars(logs):
    with work(0.002) as seconds:
        time.sleep(seconds)


def push_folder(folder):
    with work(0.01) as seconds:
        time.sleep(seconds)


class Tracking(TrainerCallback):
    def on_step_begin(self, args, state, control, **kwargs):
        note("step_begin")

    def on_step_end(self, args, state, control, **kwargs):
        note("step_end", step=state.global_step)

    def on_log(self, args, state, control, logs=None, **kwargs):
        if state.is_world_process_zero:
            post_scalars(logs)

    def on_save(self, args, state, control, **kwargs):
        if state.is_world_process_zero:
            push_folder(Path(args.output_dir, f"checkpoint-{state.global_step}"))


class WeightAverage(TrainerCallback):
    def on_optimizer_step(self, args, state, control, **kwargs):
        with work(0.001) as seconds:
            time.sleep(seconds)


def main():
    arguments = TrainingArguments(
        output_dir="checkpoints",
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        max_steps=settings.steps,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        gradient_accumulation_steps=settings.accumulate,
        logging_steps=settings.log_every,
        eval_strategy="steps",
        eval_steps=settings.evaluate_every,
        save_steps=settings.save_every,
        save_total_limit=2,
        report_to="none",
        disable_tqdm=True,
    )
    torch.manual_seed(0)
    vocabulary = load_vocabulary()
    config = LlamaConfig(
        vocab_size=len(vocabulary),
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    model.model.layers[0].mlp.register_forward_hook(steer_hidden)
    trainer = Trainer(
        model,
        arguments,
        data_collator=pad_batch,
        train_dataset=Dialogues(4096, vocabulary),
        eval_dataset=Dialogues(BATCH * settings.ranks, vocabulary),
        compute_metrics=score_answers,
        callbacks=[Tracking(), WeightAverage()],
    )
    last = get_last_checkpoint("checkpoints") if Path("checkpoints").is_dir() else None
    trainer.train(resume_from_checkpoint=last)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    launch(main)
