"""Serves one job's timeline and report on the loopback."""

import json
import os
import socket
from collections.abc import Callable, Collection
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import (
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
)
from starlette.routing import Route

from ranktape.render.web import assets
from ranktape.util import limits
from ranktape.util.errors import RanktapeError
from ranktape.viewer.api import ANSWERS
from ranktape.viewer.guard import Guard
from ranktape.viewer.viewing import Viewing

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def listen(port: int) -> socket.socket:
    if port >= 1 << 16:
        raise RanktapeError(f"there is no port {port}. Give --port one up to 65535.")
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise RanktapeError(
            f"cannot listen on port {port}: {cause}. Give another --port."
        ) from None


def serve(
    viewing: Viewing,
    listener: socket.socket,
    token: str,
    hosts: Collection[str],
    on_start: Callable[[], None],
) -> None:
    """Until a signal ends it. From `on_start` on, a signal ends it cleanly."""

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            on_start()

        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            viewing.reporter.stop()
            await super().shutdown(sockets)

    app = Guard(_application(viewing), token, hosts)
    config = uvicorn.Config(app, log_level="error", lifespan="off", ws="none", server_header=False)
    Server(config).run([listener])


def _application(viewing: Viewing) -> Starlette:
    def page(_: Request) -> Response:
        names = [os.path.basename(os.path.abspath(given)) for given in viewing.inputs]
        title = names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
        html = assets.render("viewer.html", title=title).encode(errors="replace")
        return HTMLResponse(html, headers=_HEADERS)

    def report(_: Request) -> Response:
        return HTMLResponse(viewing.report(), headers=_HEADERS)

    def refresh(_: Request) -> Response:
        viewing.refresh()
        return JSONResponse({}, headers=_HEADERS)

    def answer(name: str, body: bytes) -> Response:
        with viewing.using() as snapshot:
            try:
                found = ANSWERS[name](snapshot, limits.parse_json(body))
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
                return PlainTextResponse(f"The request is malformed: {error!r}.", 400, _HEADERS)
        return Response(json.dumps(found), media_type="application/json", headers=_HEADERS)

    async def ask(request: Request) -> Response:
        body = b""
        async for piece in request.stream():
            if len(body := body + piece) > limits.VIEWER_REQUEST_BYTES:
                cause = limits.too_large(limits.VIEWER_REQUEST_BYTES)
                return PlainTextResponse(f"The request is {cause}. Ask for less at once.", 413)
        return await run_in_threadpool(answer, request.url.path.rpartition("/")[2], body)

    def failed(_: Request, error: Any) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 500, _HEADERS)

    routes = [
        Route("/", page),
        Route("/report", report),
        Route("/api/refresh", refresh, methods=["POST"]),
        *(Route(f"/api/{name}", ask, methods=["POST"]) for name in ANSWERS),
    ]
    app = Starlette(
        routes=routes, exception_handlers={RanktapeError: failed, ClientDisconnect: failed}
    )
    app.router.redirect_slashes = False  # its redirects would lose the token
    return app
