"""Sends pages to the hospital's paging webhooks, and checks the signatures on their answers."""

import asyncio
import hmac
import json
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import httpx

from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.config.settings import Destination
from sepsis_engine import InputError

TIMESTAMP, SIGNATURE = "Sepsis-CDS-Timestamp", "Sepsis-CDS-Signature"
FRESH = timedelta(minutes=5)
TIMEOUT_SECONDS = 10


class Pager:
    def __init__(self, secret_file: Path, destinations: Iterable[Destination]) -> None:
        self._secret = read_secret(secret_file)
        files = filter(None, (each.authorization_file for each in destinations))
        self._authorizations = {file: _read_authorization(file) for file in files}

    def send(
        self,
        connect: Callable[[], httpx.AsyncClient],
        to: Destination,
        page: Mapping[str, object],
        now: datetime,
    ) -> str | None:
        """Posts one signed page, and returns None on success or else the kind of failure.

        The timeout covers the whole call, so a receiver that answers byte by byte cannot prolong
        it.
        """
        body = json.dumps(page).encode()
        headers = self.headers(body, now) | {"Idempotency-Key": str(page["id"])}
        if to.authorization_file:
            headers["Authorization"] = self._authorizations[to.authorization_file]

        async def post() -> str | None:
            # The status is the whole answer, so the reply's body is never waited for.
            async with (
                asyncio.timeout(TIMEOUT_SECONDS),
                connect() as http,
                http.stream("POST", to.url, content=body, headers=headers, timeout=None) as reply,
            ):
                return None if reply.is_success else f"http_{reply.status_code}"

        # The call has a thread of its own, since a name lookup that hangs cannot be cancelled.
        own = ThreadPoolExecutor(1)
        try:
            return own.submit(asyncio.run, post()).result(TIMEOUT_SECONDS + 1)
        except (httpx.HTTPError, TimeoutError) as error:
            return type(error).__name__
        finally:
            own.shutdown(wait=False)

    def headers(self, body: bytes, now: datetime) -> dict[str, str]:
        sent = str(int(now.timestamp()))
        signed = {TIMESTAMP: sent, SIGNATURE: self._signature(sent, body)}
        return {"Content-Type": "application/json"} | signed

    def is_genuine(self, headers: Mapping[str, str], body: bytes, now: datetime) -> bool:
        sent, signature = headers.get(TIMESTAMP, ""), headers.get(SIGNATURE, "")
        return (
            re.fullmatch("[0-9]{1,12}", sent) is not None
            and abs(now.timestamp() - int(sent)) <= FRESH.total_seconds()
            and hmac.compare_digest(
                signature.lower().encode(), self._signature(sent, body).encode()
            )
        )

    def _signature(self, sent: str, body: bytes) -> str:
        return "sha256=" + hmac.digest(self._secret, f"{sent}.".encode() + body, "sha256").hex()


def _read_authorization(file: Path) -> str:
    value = file.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
    if not re.fullmatch(rb"[!-~][ -~]*", value) or value.lower().startswith(b"authorization:"):
        raise InputError(f"{file} must hold only the header's value, such as `Bearer TOKEN`")
    return value.decode()
