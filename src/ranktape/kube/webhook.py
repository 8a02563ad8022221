"""The mutating admission webhook. It never refuses a pod, and needs no access to the cluster."""

import base64
import json
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from ranktape.kube.injection import inject, marked
from ranktape.kube.objects import MALFORMED, Object, json_patch, mapping
from ranktape.kube.settings import ReadFlags, Settings
from ranktape.util import limits
from ranktape.util.errors import RanktapeError


def review(body: bytes, settings: Settings, read_flags: ReadFlags) -> Object:
    """Raises one of MALFORMED if the body is no AdmissionReview."""
    request = limits.parse_json(body)["request"]
    response = {"uid": str(request["uid"]), "allowed": True}
    if request.get("operation") == "CREATE" and mapping(request, "kind").get("kind") == "Pod":
        pod = request["object"]
        try:
            injected = inject(pod, settings, read_flags)
            changed, warnings = injected.pod, injected.warnings
        except RanktapeError as error:
            changed, warnings = marked(pod, False, str(error)), [f"not recorded: {error}"]
        except MALFORMED:
            changed, warnings = pod, []  # the API server's own checks come next, and say why
        if patch := json_patch(pod, changed):
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
        if warnings:
            response["warnings"] = [
                f"ranktape: {' '.join(warning.split())}"[:500] for warning in warnings
            ]
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


def application(answer: Callable[[bytes], Object]) -> Starlette:
    async def mutate(request: Request) -> Response:
        body = bytearray()
        async for block in request.stream():
            body += block
            if len(body) > limits.ADMISSION_REQUEST_BYTES:
                cause = limits.too_large(limits.ADMISSION_REQUEST_BYTES)
                return PlainTextResponse(f"The request is {cause}.\n", 413)
        try:
            return Response(json.dumps(answer(bytes(body))), media_type="application/json")
        except MALFORMED as error:
            return PlainTextResponse(f"The body is not an AdmissionReview: {error!a:.200}.\n", 400)

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    return Starlette(routes=[Route("/mutate", mutate, methods=["POST"]), Route("/healthz", health)])


def serve(settings: Settings, read_flags: ReadFlags, host: str, port: int, secret: str) -> None:
    """`secret` is a folder with tls.crt and tls.key."""
    config = uvicorn.Config(
        application(lambda body: review(body, settings, read_flags)),
        host=host,
        port=port,
        ssl_certfile=f"{secret}/tls.crt",
        ssl_keyfile=f"{secret}/tls.key",
        ws="none",
        access_log=False,
        timeout_keep_alive=120,  # past the API server's, or a request could meet the close
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
    except OSError as error:
        raise RanktapeError(
            f"cannot load tls.crt and tls.key from {secret}: {error}. Install the chart again."
        ) from None
    uvicorn.Server(config).run()
