"""Whom the server answers, and with what."""

import http.client
import json
from urllib.parse import urlsplit

import psutil
import pytest
from support.captures import small_export
from support.commands import ranktape
from support.viewer import viewing


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = small_export(tmp_path_factory.mktemp("job") / "job.sqlite")
    with viewing(path, "--allow-host", "Hub.example:8443") as link:
        yield urlsplit(link)


def ask(server, path, body=None, host=None):
    connection = http.client.HTTPConnection(server.netloc)
    connection.request("POST" if body else "GET", path, body, {"Host": host or server.netloc})
    response = connection.getresponse()
    return response.status, response.read().decode(), response.headers


def test_it_listens_only_on_the_loopback(server):
    listening = [it for it in psutil.net_connections() if it.status == psutil.CONN_LISTEN]

    assert {it.laddr.ip for it in listening if it.laddr.port == server.port} == {"127.0.0.1"}


def test_a_request_without_the_token_is_refused(server):
    token = server.path.strip("/")
    for start in ("", "/" + token[:-1], "/" + token + "0", "/%C3%A9"):
        for path, body in (("/", None), ("/report", None), ("/api/outline", "{}")):
            status, text, _ = ask(server, start + path, body)

            assert status == 403
            assert token not in text
    assert ask(server, server.path + "api/outline", "{}")[0] == 200


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((it, 200) for it in ("localhost:9999", "[::1]:80", "hub.example")),
        *((it, 403) for it in ("other.example", "localhost.other.example", "127.0.0.1.example:1")),
    ],
)
def test_a_tunnel_or_a_named_proxy_is_answered_and_no_other_host(server, host, status):
    assert ask(server, server.path, host=host)[0] == status


def test_a_link_without_its_last_slash_keeps_a_proxys_path(server):
    _, _, headers = ask(server, server.path.rstrip("/"))

    assert headers["location"] == server.path.lstrip("/")


def test_no_file_is_served(server):
    for path in ("job.sqlite", "../job.sqlite", "report/../../job.sqlite", "static/dom.js"):
        assert ask(server, server.path + path)[0] == 404


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("rows", "not JSON"),
        ("rows", '{"tracks": [], "start": 0, "end": 1, "pixels": 1}'),
        ("rows", '{"tracks": {}, "start": NaN, "end": 1, "pixels": 1}'),
        ("details", '{"process": "1 or true", "track": "3.1.0", "start": 0, "end": 1, "name": ""}'),
        ("details", '{"process": "r0", "track": "3.a.0", "start": 0, "end": 1, "name": ""}'),
        ("search", "[" * 100_000),
    ],
    ids=range(6),
)
def test_a_malformed_question_is_refused(server, name, body):
    assert ask(server, f"{server.path}api/{name}", body)[0] == 400


def test_a_search_is_only_text_and_of_bounded_size(server):
    def search(text):
        return ask(server, server.path + "api/search", json.dumps({"text": text}))

    assert json.loads(search("' or '' = '")[1])["count"] == 0
    assert json.loads(search("INNER")[1])["count"] == 1
    assert json.loads(search("step 1")[1])["count"] == 1  # as the steps' track calls it
    status, said, *_ = search("x" * 2**20)
    assert (status, "larger than the limit of 1 MiB" in said) == (413, True)


def test_a_port_in_use_is_named(server):
    done = ranktape("view", "--port", server.port, small_export(), status=1)

    assert f"cannot listen on port {server.port}: Address already in use" in done.stderr
