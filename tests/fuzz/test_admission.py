import asyncio
import base64
import json

import pytest
from fuzz.trials import TEXTS, change_a_value, change_bytes, fuzz
from support.workloads import pod

from ranktape.cli.flags.table import FLAGS
from ranktape.cli.kube_flags import read_flags
from ranktape.kube.settings import ANNOTATED, from_values
from ranktape.kube.webhook import application, review
from ranktape.util import limits

pytestmark = pytest.mark.quick


SETTINGS = from_values({"image": {"repository": "example.com/ranktape", "tag": "1"}})
WEBHOOK = application(lambda body: review(body, SETTINGS, read_flags))
WORDS = (
    *(
        "true",
        "nvtx",
        "all",
        "5",
        "1:9",
        "--",
        "inf",
        "/d/r",
        "/d/../..",
        "s3://b/r",
        "s3://[",
        "%q{",
    ),
    *("main", "*", "v", "1Gi", "Memory", "^(?!a)b", "(", "[a", "a{9999999999}", "(?i)a", *TEXTS),
)


def post(body):
    """Straight to the application, with no socket. Gives the status and the answer."""
    sent = []

    async def receive():
        return {"type": "http.request", "body": body}

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "POST", "path": "/mutate", "headers": []}
    asyncio.run(WEBHOOK(scope, receive, send))
    return sent[0]["status"], sent[1]["body"].decode()


def review_of(given):
    request = {"uid": "u", "operation": "CREATE", "kind": {"kind": "Pod"}, "object": given}
    return json.dumps({"request": request}).encode()


def any_pod(chance):
    flags = [
        f"{it.name}={chance.choice(WORDS)}" for it in chance.sample(FLAGS, chance.randrange(2))
    ]
    notes = {it: chance.choice(WORDS) for it in chance.sample(ANNOTATED, chance.randrange(2))}
    made = pod("a", **{"flags": " ".join(["-o", chance.choice(WORDS[7:12]), *flags]), **notes})
    made["metadata"]["ownerReferences"] = [{"controller": True, "uid": "job"}]
    made["spec"] |= {
        "volumes": [{"name": "v", "emptyDir": {}}],
        "securityContext": {"runAsUser": 1},
    }
    made["spec"]["containers"][0] |= {
        "volumeMounts": [{"name": "v", "mountPath": "/d", "subPath": "s"}],
        "env": [{"name": "LD_PRELOAD", "value": "a.so"}],
        "resources": {"limits": {"nvidia.com/gpu": 1}},
    }
    for _ in range(chance.randrange(3)):
        change_a_value(chance, made)
    return made


def test_any_pod_is_allowed_and_keeps_its_containers():
    def trial(chance):
        status, answer = post(review_of(any_pod(chance)))

        assert status == 200, answer
        response = json.loads(answer)["response"]
        assert (response["allowed"], response["uid"]) == (True, "u")
        patch = json.loads(base64.b64decode(response.get("patch", "W10=")))
        assert not any(it["path"].endswith(("/image", "/command", "/name")) for it in patch)

    fuzz(trial, 300)


def test_any_bytes_are_answered():
    def trial(chance):
        body, _ = change_bytes(chance, review_of(any_pod(chance)), (b'"', b"\xff", b"[" * 5000))

        assert post(body)[0] in (200, 400)

    fuzz(trial, 300)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        (b" " * (limits.ADMISSION_REQUEST_BYTES + 1), 413, "larger than the limit of 8 MiB"),
        (b"[" * 101 + b"]" * 101, 400, "deeper than the limit of 100 levels"),
        (b"[" * 1_000_000, 400, "deeper than the limit of 100 levels"),
    ],
    ids=range(3),
)
def test_a_request_past_a_limit_is_told_which(body, status, said):
    answer = post(body)

    assert (answer[0], said in answer[1]) == (status, True)
