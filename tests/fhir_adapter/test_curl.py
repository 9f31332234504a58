"""What libcurl must do as httpx does, against a server of the test's own on loopback."""

import gzip
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fhir_adapter.config import EhrConfig
from fhir_adapter.curl import Curl
from fhir_adapter.errors import EhrError

LIMIT = 1000
ANSWERS = {
    "/zipped": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"{}")),
    "/large": (200, {}, b" " * (LIMIT + 1)),
    "/mislabelled": (200, {"Content-Encoding": "UTF-8"}, b"{}"),
    "/cut": (200, {"Content-Length": "99", "Connection": "close"}, b"{"),
    "/moved": (302, {"Location": "/zipped"}, b""),
    "/sticky": (200, {"Set-Cookie": "node=7"}, b""),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/slow":
            time.sleep(0.5)
            return
        status, headers, body = ANSWERS.get(self.path, (200, {}, str(self.headers).encode()))
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def get():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}"
        curl = Curl(EhrConfig(base_url=base, zone="UTC", auth={"kind": "none"}), "tester", LIMIT)
        yield lambda path, timeout=10, **headers: curl.get(base + path, headers, timeout)
        curl.close()
        server.shutdown()


def test_a_compressed_answer_is_unpacked_and_a_redirect_is_not_followed(get):
    assert get("/zipped").read() == get("/mislabelled").read() == b"{}"
    moved = get("/moved")
    assert (moved.status_code, moved.headers["location"]) == (302, "/zipped")


def test_a_cookie_is_sent_back_but_an_earlier_requests_header_is_not(get):
    get("/sticky", Authorization="Bearer secret")
    sent = get("/echo").read().decode()
    assert "Cookie: node=7" in sent
    assert "secret" not in sent


@pytest.mark.parametrize(
    ("path", "options", "kind"),
    [
        ("/large", {}, "too_large"),
        ("/cut", {}, "unreachable"),
        ("/slow", {"timeout": 0.05}, "timeout"),
        ("/echo", {"Authorization": "Bearer a\r\nOther: b"}, "malformed"),
    ],
)
def test_each_failure_has_its_name_and_the_next_request_works(get, path, options, kind):
    with pytest.raises(EhrError) as raised:
        get(path, **options)
    assert raised.value.kind == kind
    assert get("/zipped").status_code == 200
