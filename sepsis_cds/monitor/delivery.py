"""Sending what is in the outbox, until it arrives or is too old to be of use."""

from dataclasses import dataclass, replace
from datetime import timedelta

import httpx
import structlog

from cds_hooks.config import Mode
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.config.settings import Destination, Settings
from sepsis_cds.ingest import messages
from sepsis_cds.ingest.feed_health import FeedHealth
from sepsis_cds.monitor.locating import Locator
from sepsis_cds.paging import Pager
from sepsis_cds.store import Database, PatientState, outbox, patients
from sepsis_cds.store.outbox import Channel, Message
from sepsis_cds.trail import Chain
from sepsis_engine import Clock

_LEASE = timedelta(minutes=5)
_FIRST_RETRY = timedelta(seconds=10)
_LONGEST_RETRY = timedelta(minutes=5)
_GIVE_UP = timedelta(hours=2)

_log = structlog.get_logger()


@dataclass(frozen=True)
class Delivery:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    ehr: Ehr
    http: httpx.Client
    pager: Pager | None
    locator: Locator

    def deliver_next(self, channel: Channel) -> bool:
        """False when nothing is due."""
        now = self.clock()
        with self.database.writing_one() as db:
            message = outbox.claim(db, channel, now, now + _LEASE)
        if message is None:
            return False
        with self.database.reading() as db:
            patient = patients.get(db, message.patient)
            patient = patients.survivor(db, patient) if channel is Channel.PAGE else patient
        if channel is Channel.PAGE and patient.poll_due:
            patient = self._located(patient)
            if place := patient.encounter:
                where = {"unit": place.unit, "bed": place.bed}
                message = replace(message, payload=message.payload | where)

        escalation = bool(message.payload.get("escalation"))
        to = self.settings.destination(patient.unit, escalation)
        configured = to if channel is Channel.PAGE else self.settings.ehr.write_back
        allowed = self.settings.mode_of(patient.unit) is Mode.LIVE or messages.is_closing(message)
        if not (configured and allowed):
            self._settle(message, "cancelled")
        elif escalation and (not patient.episode or patient.episode.acknowledged):
            self._settle(message, "answered")
        elif now - message.queued > _GIVE_UP:
            _log.error("delivery_abandoned", channel=channel)
            self._settle(message, "abandoned")
        elif error := self._send(message, to):
            _log.warning("delivery_failed", channel=channel, kind=error)
            wait = min(_FIRST_RETRY * 2**message.attempts, _LONGEST_RETRY)
            with self.database.writing() as db:
                outbox.retry(db, message, self.clock() + wait)
                if message.attempts == 0:
                    self.chain.append(db, now, [messages.entry(message, "retrying", error)])
        else:
            self._settle(message, "delivered")
        return True

    def _located(self, patient: PatientState) -> PatientState:
        """A patient who was well may have moved since their Encounter was last read."""
        with self.database.reading() as db:
            feed = FeedHealth.read(db, self.settings.feed, self.clock())
            if feed and feed.keeps_census and feed.covers(patient):
                return patient
            former = patients.former_ids(db, [patient])[patient.key]
        try:
            patient = self.locator.follow(
                patient, former, self.settings.polling.hook_deadline_seconds
            )
        except EhrError:
            return patient
        with self.database.reading() as db:
            survivor = patients.survivor(db, patient)
        return patient if survivor is patient else self._located(survivor)

    def _settle(self, message: Message, outcome: str) -> None:
        with self.database.writing() as db:
            if message.kind is Channel.PAGE and outcome in ("cancelled", "abandoned"):
                key = patients.survivor(db, patients.get(db, message.patient)).key
                # Nobody was told, so a warning that still holds must page again.
                if not ((episode := patients.lock(db, key).episode) and episode.acknowledged):
                    patients.change(db, key, paged=None)
            if outbox.remove(db, message):
                self.chain.append(db, self.clock(), [messages.entry(message, outcome)])

    def _send(self, message: Message, to: Destination | None) -> str | None:
        """The kind of failure, if any."""
        if message.kind is Channel.PAGE:
            assert self.pager
            assert to
            return self.pager.send(self.http, to, message.payload, self.clock())
        try:
            self.ehr.write_back(messages.WRITE_BACK.validate_python(message.payload))
        except EhrError as error:
            return error.kind
        return None
