"""Sends GET requests to the EHR with libcurl, which takes far less CPU than httpx.

Other requests stay with httpx. It can stream a download, and unlike libcurl it never repeats a POST
when a kept connection turns out to be closed.
"""

from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path

import certifi
import httpx
import pycurl

from fhir_adapter.config import EhrConfig
from fhir_adapter.errors import EhrError

_FAILURES: dict[object, str] = {
    pycurl.E_OPERATION_TIMEDOUT: "timeout",
    pycurl.E_PEER_FAILED_VERIFICATION: "tls",
    pycurl.E_URL_MALFORMAT: "malformed",
}


class Curl:
    """A pool of kept connections, which threads may share. It follows no redirect."""

    def __init__(self, config: EhrConfig, user_agent: str, most_bytes: int) -> None:
        files = filter(None, (Path(certifi.where()), config.ca_file))
        authorities = b"\n".join(file.read_bytes().removeprefix(BOM_UTF8) for file in files)
        self._proxy, self._most_bytes = config.proxy or "", most_bytes
        self._user_agent = f"User-Agent: {user_agent}"
        self._idle: list[pycurl.Curl] = []
        # A load balancer may use a cookie to keep the pages of one search on one server.
        cookies = pycurl.CurlShare()
        cookies.setopt(pycurl.SH_SHARE, pycurl.LOCK_DATA_COOKIE)
        self._options = {
            pycurl.SHARE: cookies,
            pycurl.COOKIEFILE: "",
            pycurl.CAINFO_BLOB: authorities,
            pycurl.PROXY_CAINFO_BLOB: authorities,
            pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.ACCEPT_ENCODING: "gzip, deflate",
            # httpx unpacks the body, since libcurl would refuse `Content-Encoding: UTF-8`.
            pycurl.HTTP_CONTENT_DECODING: False,
            # An empty list overrides the environment's `no_proxy`.
            pycurl.NOPROXY: "",
            # libcurl's own default is 1080. A port in the proxy's address overrides this one.
            pycurl.PROXYPORT: 443 if self._proxy.lower().startswith("https:") else 80,
            pycurl.NOSIGNAL: True,
        }

    def get(self, url: str, headers: Mapping[str, str], timeout: float) -> httpx.Response:
        """Returns the whole answer, or raises an `EhrError`."""
        # The list is never empty, because pycurl would then keep the last request's headers.
        sent = [self._user_agent, *(f"{name}: {value}" for name, value in headers.items())]
        if not all(line.isascii() and line.isprintable() for line in sent):
            raise EhrError("malformed")
        lines, chunks, size = list[bytes](), list[bytes](), 0

        def receive(chunk: bytes) -> int | None:
            """libcurl stops if the count that is returned is not the chunk's length."""
            nonlocal size
            chunks.append(chunk)
            size += len(chunk)
            return 0 if size > self._most_bytes else None

        curl = self._take()
        try:
            curl.setopt(pycurl.URL, url)
            # Only HTTPS goes through the proxy. An empty name overrides the environment's.
            curl.setopt(pycurl.PROXY, self._proxy if url.startswith("https:") else "")
            curl.setopt(pycurl.HTTPHEADER, sent)
            curl.setopt(pycurl.TIMEOUT_MS, max(int(1000 * timeout), 1))
            curl.setopt(pycurl.HEADERFUNCTION, lines.append)
            curl.setopt(pycurl.WRITEFUNCTION, receive)
            curl.perform()
            status = curl.getinfo(pycurl.RESPONSE_CODE)
        except pycurl.error as error:
            kind = _FAILURES.get(error.args[0], "unreachable")
            # The error is not chained, since its message can quote the URL.
            raise EhrError("too_large" if size > self._most_bytes else kind) from None
        finally:
            curl.unsetopt(pycurl.WRITEFUNCTION)
            self._idle.append(curl)
        # A proxy's own answer comes first, and is not the EHR's.
        start = max((n for n, line in enumerate(lines) if line.startswith(b"HTTP/")), default=0)
        fields = (line.partition(b":") for line in lines[start + 1 :])
        received = [(name, value.strip()) for name, _, value in fields if value]
        return httpx.Response(status, headers=received, content=iter(chunks))

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> pycurl.Curl:
        try:
            return self._idle.pop()
        except IndexError:
            curl = pycurl.Curl()
            for option, value in self._options.items():
                curl.setopt(option, value)
            # The system's own authorities are not trusted, just as httpx does not trust them.
            curl.unsetopt(pycurl.CAPATH)
            return curl
