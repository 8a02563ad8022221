import json
import random
import re
import shlex

import pytest
from support.commands import profile, run
from support.native import program, sanitized_recorder
from support.runs import column, recording, tapes, value

from ranktape.record.recorder import masked_command

TOKEN = "hf_AbCdEfGhIjKlMnOpQrStUvWx"


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (["--hf-token", "s3"], "--hf-token '***'"),
        (["--model", "swordfish", "--size=Hunter2"], "--model '***' '--size=***'"),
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
    assert masked_command(["train", *given]) == f"train {stored}"


@pytest.mark.parametrize(
    "command",
    [
        "torchrun --nnodes=2 --nproc-per-node 8 --rdzv-endpoint localhost:29500 tools/train.py",
        "python3.12 -u -m torch.distributed.run --lr 3e-4 --betas 0.9,0.95 --min -1 --p bf16-mixed",
        "/opt/conda/bin/python pretrain_gpt.py --config ../configs/llama-3.1-8b.yaml -- --fast",
        "accelerate launch train.py --model meta-llama/Llama-2-7b-hf --device cuda:0",
        "srun -N2 python train.py model=resnet50 trainer.max_steps=10000000 data=s3://sets/c4/en",
        "bash -c 'cd /work && PYTHONPATH=. python train.py --steps 10; echo done'",
        "mpirun -np 4 -bind-to none --master-addr 10.0.0.12 ./a.out",
    ],
)
def test_a_command_stays_recognisable(command):
    assert masked_command(shlex.split(command)) == command


FORMS = """
    --api-keys {0}; --db-pass={0}; -p{0}; -p {0}; -u me:{0}; WANDB.API_KEY {0}; login {0}; {0}
    --x {0}; --x={0}; X={0}; +logger.wandb={0}; -e X={0}; --env=X={0}; --x a,{0}; --x '{0} {0}'
    -H 'Authorization: Basic {0}'; -H X-Custom:{0}; --header='Cookie: id={0}'
    '{{"password": "two {0}"}}'; --json={{"a":"{0}"}}; 'Server=db;Uid=me;Pwd={0}'
    https://a.blob.core.windows.net/c?sv=1&sig={0}; https://hooks.slack.com/services/T0/B0/{0}
    postgres://u:{0}/x@h/db; https://{0}@github.com/a.git; redis://:{0}@h; https://h/#{0}
    jdbc:mysql://h/db?user=a&x={0}; --url=s3://key:{0}@bucket; me:{0}@host:/path
    -c 'X={0} python train.py --x "{0} and {0}" && curl -u a:{0}'; -c 'login("{0}")'
"""


@pytest.mark.parametrize(
    "secret",
    [
        "swordfish",
        "hunter22",
        "LEAK07",
        "0123456789abcdef" * 2,
        "wJalrXUtnFEMI7K7MDENG",
        "dG9rZW4=",
    ],
)
def test_no_common_form_of_a_secret_is_stored(secret):
    forms = re.split(r"; |\n", FORMS.format(secret))
    stored = [masked_command(["train", *shlex.split(it)]) for it in forms if it.strip()]

    assert len(stored) == 33
    assert [it for it in stored if secret[1:-1] in it] == []


@pytest.mark.parametrize("sanitizers", ["", "address,undefined"])
def test_any_text_is_masked_safely(sanitizers):
    chance = random.Random(0)
    pieces = [
        "://",
        "http",
        "-",
        "--",
        "=",
        "-c",
        " ",
        "'",
        '"',
        *"/@:?&#;.,a1Z",
        "key",
        "py",
        "\\/",
    ]
    words = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(300)]
    marks = [word for it in words for word in ("mark", it)]
    variables = recording(recorder=sanitizers and sanitized_recorder(sanitizers))
    run(program("emit", sanitizers), *marks, env=variables | {"TF_CONFIG": '{"task": ["\\'})

    assert value("select count(*) from ranges") == len(words)


def test_urls_in_names_lose_their_credentials(record):
    kept = ["read s3://sets/c4/shard-00017-of-01024.tar", "GET https://h:8080/@me/a?page=2"]
    masked = {
        "GET https://u:hunter2@h/x?token=abc done": "GET https://***@h/x?token=*** done",
        "https://h/hooks/x9Fq2LmT7vRw4Kp8?v=swordfish": "https://h/hooks/***?v=***",
        r'{"url":"https:\/\/u:hunter2@h\/x"}': r'{"url":"https:\/\/***@h\/x"}',
        "https://u:hunter'2@h/": "https://***@h/",
        "https://h/a b.tar?sig=hunter2&n=1": "https://h/a b.tar?sig=***&n=1",
        "/bucket/object?X-Amz-Signature=hunter2": "/bucket/object?X-Amz-Signature=***",
    }
    record("emit", *(word for name in (*kept, *masked) for word in ("mark", name)))

    assert column("select name from ranges order by start_ns") == [*kept, *masked.values()]


def test_only_the_cluster_and_the_task_of_tf_config_reach_the_tape(record):
    kept = {"cluster": {"worker": ["key:1", "b}:2"]}, "task": {"type": "worker", "index": 1}}
    given = {"job": {"args": ['"task", hunter2'], "task": "hunter2"}, **kept, "last": "hunter2"}
    record("emit", "mark", "m", env={"TF_CONFIG": json.dumps(given, indent=1)})

    assert b"hunter2" not in tapes()[0].read_bytes()
    assert json.loads(json.loads(value("select environment from processes"))["TF_CONFIG"]) == kept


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
