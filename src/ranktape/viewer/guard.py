"""Lets in only requests that have the link's token, and that were meant for this machine."""

import secrets
from collections.abc import Collection

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")


class Guard:
    """The token is the first part of the path, so that relative links keep it behind any proxy."""

    def __init__(self, app: ASGIApp, token: str, hosts: Collection[str]) -> None:
        self._app, self._token = app, token
        self._hosts = {*_LOOPBACK, *map(_without_port, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, slash, rest = scope["path"][1:].partition("/")
        host = _without_port(Headers(scope=scope).get("host", ""))
        answer: ASGIApp = self._app
        if not secrets.compare_digest(given.encode(errors="replace"), self._token.encode()):
            answer = PlainTextResponse("Open the whole link that `ranktape view` printed.\n", 403)
        elif host not in self._hosts:
            # Another site could point a name of its own at this machine.
            advice = f"If {host} is your proxy, start `ranktape view` with --allow-host {host}.\n"
            answer = PlainTextResponse(advice, 403, {"x-content-type-options": "nosniff"})
        elif not slash:
            answer = PlainTextResponse("", 307, {"location": f"{given}/"})
        await answer({**scope, "path": f"/{rest}"}, receive, send)


def _without_port(host: str) -> str:
    name, colon, port = host.lower().rpartition(":")
    return name if colon and port.isdecimal() else host.lower()
