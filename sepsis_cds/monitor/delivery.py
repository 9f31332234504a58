"""Sending what is in the outbox, until it arrives or is too old to be of use."""

import hmac
import json
from datetime import timedelta

import httpx
import structlog

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from sepsis_cds.monitor import messages
from sepsis_cds.service import Service
from sepsis_cds.store import outbox, patients
from sepsis_cds.store.outbox import Channel, Message

_LEASE = timedelta(minutes=5)
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=5)
_GIVE_UP = timedelta(hours=2)

_log = structlog.get_logger()


def deliver_next(service: Service, channel: Channel) -> bool:
    """False when nothing is due."""
    now = service.clock()
    with service.database.writing_one() as db:
        message = outbox.claim(db, channel, now, now + _LEASE)
    if message is None:
        return False
    with service.database.reading() as db:
        unit = patients.get(db, message.patient).unit

    configured = (
        service.settings.paging if channel is Channel.PAGE else service.settings.ehr.write_back
    )
    allowed = service.settings.mode_of(unit) is Mode.LIVE or messages.is_closing(message)
    if not (configured and allowed):
        _settle(service, message, "cancelled")
    elif now - message.queued > _GIVE_UP:
        _log.error("delivery_abandoned", channel=channel)
        _settle(service, message, "abandoned")
    elif error := _send(service, message):
        _log.warning("delivery_failed", channel=channel, kind=error)
        wait = min(_FIRST_RETRY * 2**message.attempts, _LONGEST_RETRY)
        with service.database.writing() as db:
            outbox.retry(db, message, service.clock() + wait)
            if message.attempts == 0:
                service.chain.append(db, now, [messages.entry(message, "retrying", error)])
    else:
        _settle(service, message, "delivered")
    return True


def _settle(service: Service, message: Message, outcome: str) -> None:
    with service.database.writing() as db:
        if message.kind is Channel.PAGE and outcome != "delivered":
            # Nobody was told, so a warning that still stands must page again.
            patients.change(db, message.patient, episodes=None)
        if outbox.remove(db, message):
            service.chain.append(db, service.clock(), [messages.entry(message, outcome)])


def _send(service: Service, message: Message) -> str | None:
    """The kind of failure, if any."""
    try:
        if message.kind is Channel.PAGE:
            _page(service, message)
        else:
            service.ehr.write_back(messages.FILING.validate_python(message.payload))
    except EhrError as error:
        return error.kind
    except httpx.HTTPStatusError as error:
        return f"http_{error.response.status_code}"
    except httpx.HTTPError as error:
        return type(error).__name__
    return None


def _page(service: Service, message: Message) -> None:
    assert service.settings.paging
    assert service.paging_secret
    body = json.dumps(message.payload).encode()
    sent = str(int(service.clock().timestamp()))
    signature = hmac.digest(service.paging_secret, f"{sent}.".encode() + body, "sha256")
    headers = {
        "Content-Type": "application/json",
        "Idempotency-Key": message.id,
        "Sepsis-CDS-Timestamp": sent,
        "Sepsis-CDS-Signature": f"sha256={signature.hex()}",
    }
    url = service.settings.paging.url
    service.http.post(url, content=body, headers=headers, timeout=10).raise_for_status()
