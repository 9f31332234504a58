"""Sends HTTP requests to the EHR, paced and limited in time and size, and names each failure."""

import logging
import ssl
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx
import stamina

from fhir_adapter.config import EhrConfig
from fhir_adapter.curl import Curl
from fhir_adapter.errors import EhrError
from fhir_adapter.json_text import decode
from fhir_adapter.notices import read_notices
from fhir_adapter.pacing import Deadline, Pace, Throttle, http_date, retry_after
from sepsis_engine import Clock, InputError
from sepsis_engine.clock import CLOCKS_DIFFER

T = TypeVar("T")

MAX_BYTES = 32 * 2**20
_USER_AGENT = "sepsis-cds"
_ATTEMPTS = 3
_LONGEST_WAIT = 600
_STATUSES = {401: "unauthorized", 403: "forbidden", 408: "timeout", 429: "rate_limited"}


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx.Headers
    body: dict[str, Any] | None
    """The decoded body, or None if the body was not a JSON object."""

    def error(self) -> EhrError:
        """Returns the error that this reply amounts to, for a reply that was not expected."""
        notices = read_notices(self.body)
        kind = next((n.failure for n in notices if n.failure), None) or self._kind()
        return EhrError(kind, self.status, self.codes())

    def codes(self) -> list[str]:
        """Return the EHR's numeric codes for what went wrong."""
        return sorted({notice.code for notice in read_notices(self.body) if notice.code})

    def _kind(self) -> str:
        if self.status in _STATUSES:
            return _STATUSES[self.status]
        # A gateway's own 404 page says nothing about whether the record exists.
        from_fhir = (self.body or {}).get("resourceType") == "OperationOutcome"
        if self.status == 410 or (self.status == 404 and from_fhir):
            return "not_found"
        if self.status < 300 or self.status == 404:
            return "malformed"
        return {3: "redirected", 4: "rejected"}.get(self.status // 100, "server_error")


def http_client(config: EhrConfig, transport: httpx.BaseTransport | None = None) -> httpx.Client:
    """Returns an HTTP client that uses the site's CA and proxy.

    The client ignores environment variables and follows no redirect.
    """
    return httpx.Client(**_options(config, transport, httpx.HTTPTransport))


def async_http_client(
    config: EhrConfig, transport: httpx.BaseTransport | None = None
) -> httpx.AsyncClient:
    """Returns the async form of `http_client`, for a call that needs an overall deadline."""
    return httpx.AsyncClient(**_options(config, transport, httpx.AsyncHTTPTransport))


def _options(
    config: EhrConfig, transport: object, connect: Callable[..., object]
) -> dict[str, Any]:
    # Both libraries log whole URLs, and ours name patients.
    for library in ("httpx", "httpcore"):
        logging.getLogger(library).setLevel(logging.WARNING)
    # Only HTTPS goes through the proxy, since the proxy could read plain HTTP.
    is_proxied, verify = config.proxy and transport is None, _trust(config.ca_file)
    return {
        "transport": transport or connect(verify=verify),
        "mounts": {"https://": connect(verify=verify, proxy=config.proxy)} if is_proxied else {},
        "headers": {"User-Agent": _USER_AGENT},
        "timeout": config.timeout_seconds,
        "trust_env": False,
    }


class EhrHttp:
    def __init__(
        self,
        config: EhrConfig,
        clock: Clock,
        throttle: Throttle,
        transport: httpx.BaseTransport | None,
    ) -> None:
        self._clock = clock
        self._pace = Pace(throttle)
        self._timeout = config.timeout_seconds
        self._http = http_client(config, transport)
        self._curl = None if transport else Curl(config, _USER_AGENT, MAX_BYTES)
        self.skew: timedelta | None = None
        """How far the EHR's clock was ahead of ours in its latest answer."""

    @property
    def clocks_differ(self) -> bool:
        """Returns whether the EHR's clock is so far from ours that results would be misdated."""
        return self.skew is not None and abs(self.skew) > CLOCKS_DIFFER

    def corrected(self, now: datetime) -> datetime:
        """Returns `now`, or the same moment by the EHR's clock if the clocks differ too much."""
        return now + self.skew if self.skew and self.clocks_differ else now

    def close(self) -> None:
        self._http.close()
        if self._curl:
            self._curl.close()

    def send(
        self,
        method: str,
        url: str,
        deadline: Deadline,
        headers: Mapping[str, str],
        content: bytes | None = None,
    ) -> Reply:
        self._pace.wait(deadline)
        timeout = min(self._timeout, deadline.left())
        try:
            with (
                nullcontext(self._curl.get(url, headers, timeout))
                if self._curl and method == "GET"
                else self._http.stream(
                    method, url, headers=headers, content=content, timeout=timeout
                )
            ) as response:
                reply = Reply(response.status_code, response.headers, _body(response, deadline))
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The error is not chained, since httpx's messages can quote the URL.
            raise EhrError(_kind_of(error)) from None
        now = self._clock()
        their_now = http_date(reply.headers.get("Date"))
        self.skew = their_now - now if their_now else None
        if reply.status in (429, 503):
            self._pace.pause(retry_after(reply.headers.get("Retry-After", ""), their_now or now))
        return reply

    def download(self, url: httpx.URL, headers: Mapping[str, str], into: IO[bytes]) -> Reply:
        """Streams a file of any size into `into`.

        The reply has a body only if the download failed.
        """
        self._pace.wait(Deadline(_LONGEST_WAIT))
        try:
            with self._http.stream("GET", url, headers=headers) as response:
                if response.status_code != 200:
                    body = _body(response, Deadline(self._timeout))
                    return Reply(response.status_code, response.headers, body)
                into.writelines(response.iter_bytes())
                return Reply(200, response.headers, None)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise EhrError(_kind_of(error)) from None


def retrying(
    action: Callable[[], T],
    deadline: Deadline,
    when: Callable[[EhrError], bool] = lambda error: error.transient,
) -> T:
    """Runs an action, and retries it after a transient failure.

    The action must be safe to repeat.
    """
    seconds = deadline.left()
    try:
        return action()
    except EhrError as error:
        if not when(error):
            raise
        first = error
    # Setting up retries costs a tenth of a request, so it is done only after the first failure.
    for attempt in stamina.retry_context(
        on=lambda error: isinstance(error, EhrError) and when(error),
        attempts=_ATTEMPTS,
        timeout=seconds,
        wait_jitter=0.4,
    ):
        with attempt:
            if attempt.num == 1:
                raise first
            result = action()
    return result


@cache
def _trust(ca_file: Path | None) -> ssl.SSLContext:
    """Returns a TLS context that trusts the public authorities and the site's own.

    It is cached because loading the certificates would double the cost of sending a page.
    """
    context = httpx.create_ssl_context(trust_env=False)
    if ca_file:
        try:
            context.load_verify_locations(ca_file)
        except OSError as error:
            raise InputError(
                f"ehr.ca_file: {ca_file} is missing or holds no PEM certificate."
                " Export the CA's certificate as Base-64 X.509."
            ) from error
    return context


def _body(response: httpx.Response, deadline: Deadline) -> dict[str, Any] | None:
    content = bytearray()
    for chunk in response.iter_bytes():
        content += chunk
        deadline.left()
        if len(content) > MAX_BYTES:
            raise EhrError("too_large")
    try:
        body = decode(content)
    except ValueError:
        return None
    return body if isinstance(body, dict) else None


def _kind_of(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "timeout"
    if isinstance(error, httpx.DecodingError | httpx.InvalidURL):
        return "malformed"
    return "tls" if "CERTIFICATE_VERIFY_FAILED" in str(error) else "unreachable"
