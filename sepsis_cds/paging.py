"""Sending a page to the hospital's webhook."""

import hmac
import json
from collections.abc import Mapping
from datetime import datetime

import httpx

_TIMEOUT_SECONDS = 10


def send_page(
    http: httpx.Client, url: str, secret: bytes, page: Mapping[str, object], now: datetime
) -> str | None:
    """The kind of failure, if any."""
    body, sent = json.dumps(page).encode(), str(int(now.timestamp()))
    signature = hmac.digest(secret, f"{sent}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": str(page["id"]),
        "Sepsis-CDS-Timestamp": sent,
        "Sepsis-CDS-Signature": f"sha256={signature.hex()}",
    }
    try:
        reply = http.post(url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS)
    except httpx.HTTPError as error:
        return type(error).__name__
    return None if reply.is_success else f"http_{reply.status_code}"
