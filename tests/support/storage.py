"""A real S3-compatible server."""

import contextlib
import http.client
import http.server
import os
import socket
import threading
import urllib.request

from support.cluster import server
from support.commands import wait_until
from support.peers import peer

BUCKET = "traces"


class ObjectServer:
    def __init__(self, folder, address="127.0.0.1"):
        with socket.socket() as free:
            free.bind((address, 0))
            self._address = f"{address}:{free.getsockname()[1]}"
        self._folder, self._running = folder, contextlib.ExitStack()
        (folder / "objects" / BUCKET).mkdir(parents=True)
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{self._address}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "test-password",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": address,
        }

    def start(self):
        settings = {
            "MINIO_ROOT_USER": self.variables["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.variables["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CI_CD": "on",  # or it refuses a folder on the root disk
            "HOME": str(self._folder),
        }
        command = (
            peer("minio", "minio"),
            "server",
            "--address",
            self._address,
            self._folder / "objects",
        )
        self._running.enter_context(
            server(self._folder / "log", *command, env=os.environ | settings)
        )
        wait_until(self._answers)

    def _answers(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            opener.open(f"http://{self._address}/minio/health/cluster").close()
            return True
        return False

    def stop(self):
        self._running.close()


@contextlib.contextmanager
def faulty_proxy(endpoint, fault):
    """Yields the URL of a way to `endpoint` that answers `fault(method, path)`, if not None."""

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := fault(self.command, self.path):
                code = {403: "AccessDenied", 500: "InternalError"}.get(status, "ServiceUnavailable")
                data = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode()
                headers = [("Content-Length", len(data))]
            else:
                with contextlib.closing(http.client.HTTPConnection(endpoint[7:])) as real:
                    sent = {k: v for k, v in self.headers.items() if k != "Expect"}
                    real.request(self.command, self.path, body, sent)
                    answer = real.getresponse()
                    status, data = answer.status, answer.read()
                headers = [it for it in answer.getheaders() if it[0] != "Transfer-Encoding"]
                headers += [("Content-Length", len(data))] * (answer.length is None)
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data * (self.command != "HEAD"))

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
