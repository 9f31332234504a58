"""Checks the HL7 v2 feed, using what the running service has recorded about it."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from fhir_adapter.config import is_loopback
from fhir_adapter.results import Refusal
from sepsis_cds.config.feed import FeedSettings
from sepsis_cds.ingest.feed_faults import feed_faults
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.onboarding.steps import CheckStep, StepResult
from sepsis_cds.store import inbox, refusals
from sepsis_cds.store.inbox import KEPT, MessageCount, MessageState
from sepsis_cds.store.read_only import examining
from sepsis_engine import InputError


class Carried(NamedTuple):
    health: FeedHealth
    messages: list[MessageCount]
    refusals: list[tuple[Refusal, int]]
    """The refused values with their counts.

    Those of polls are included, since both share one reader.
    """


def read_carried(database: str, settings: FeedSettings, now: datetime) -> Carried | None:
    """Reads the feed's health and recent counts from the database, or None if there is none."""
    try:
        with examining(database) as db:
            health, since = FeedHealth.read(db, settings, now), now - KEPT
            assert health
            return Carried(
                health, inbox.tallies(db, list(MessageState), since), refusals.since(db, since)
            )
    except InputError:
        return None


def feed_steps(
    settings: FeedSettings, server_host: str, carried: Carried | None
) -> Iterator[CheckStep]:
    host = settings.host or server_host
    if is_loopback(host) and not all(network.is_loopback for network in settings.allow):
        finding = f"It listens on {host}, which the senders in feed.allow cannot reach."
        yield CheckStep("Feed", StepResult.WARNING, finding, 'Set feed.host, as to "0.0.0.0".')
    try:
        if settings.tls:
            settings.tls.context()
    except InputError as error:
        yield CheckStep("Feed", StepResult.FAILED, f"{error}.")
    if not (carried and carried.messages):
        remedy = f"Start `serve`, and have the interface engine send to port {settings.port}."
        yield CheckStep("Feed", StepResult.WARNING, "No message has come in seven days.", remedy)
        return
    for what, cause, remedy in feed_faults(carried.health, carried.messages):
        yield CheckStep("Feed", StepResult.WARNING, f"{what}: {cause}.", remedy)
    total = sum(each.messages for each in carried.messages)
    polling = (
        f"every {settings.poll_minutes:g} minutes" if carried.health.is_healthy else "as usual"
    )
    finding = f"Messages in seven days: {total:,}. Well patients are polled {polling}."
    yield CheckStep("Feed", StepResult.OK, finding)
