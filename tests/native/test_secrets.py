import json

import pytest
from support.commands import profile
from support.runs import tapes, value

from ranktape.record.recorder import masked_command

TOKEN = "hf_AbCdEfGhIjKlMnOpQrStUvWx"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["--hf-token", "s3"], "--hf-token '***'"),
        (["--api_key=s3", "--lr=1"], "'--api_key=***' --lr=1"),
        (["WANDB_API_KEY=s3"], "'WANDB_API_KEY=***'"),
        (["https://me:s3@example.org/data"], "'https://***@example.org/data'"),
        (["-c", "train --password s3 --fast"], "-c 'train --password *** --fast'"),
        (["Authorization: Bearer s3"], "'Authorization: Bearer ***'"),
        ([TOKEN], "'***'"),
        (["--max-tokens", "5", "--tokenizer=gpt2"], "--max-tokens 5 --tokenizer=gpt2"),
    ],
)
def test_arguments_that_look_like_secrets_are_masked(given, stored):
    assert masked_command(given) == stored


def test_only_listed_variables_reach_the_tape(record):
    variables = {"MY_SECRET": "hunter2", "NCCL_DEBUG": "INFO", "NCCL_KEY": "hunter2"}
    record("emit", "mark", "m", "exit", 0, "--password", "hunter2", env=variables)

    assert b"hunter2" not in tapes()[0].read_bytes()
    stored = json.loads(value("select environment from processes"))
    assert stored.items() >= {"NCCL_DEBUG": "INFO", "NCCL_KEY": "***"}.items()


def test_the_supervisor_stores_no_secret_and_no_output(emit, tmp_path):
    profile("-e", "A=hunter2", "sh", "-c", f"echo hunter$((1+1)); {emit} mark m exit 0 {TOKEN}")

    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.json"))
    stored += value("select command from processes").encode()
    assert b"mark m" in stored
    assert b"hunter2" not in stored
    assert TOKEN.encode() not in stored
