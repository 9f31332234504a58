"""Asking the EHR whom a held message is about, and clearing away old messages."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import structlog

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.state.events import Identified
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import feed_counts, identifiers, inbox, leases, patients
from sepsis_cds.store.inbox import KEPT, MessageState, Waiting
from sepsis_cds.store.leases import lease
from sepsis_engine import HOUR

_SOONEST, _LATEST = timedelta(seconds=5), timedelta(minutes=15)
_GIVE_UP = 48 * HOUR
_TIDYING, _TIDY_EVERY = "inbox", timedelta(minutes=5)

_log = structlog.get_logger()


def next_search(message: Waiting, now: datetime) -> datetime:
    """Returns when to search the EHR again for a held message's patient.

    Each wait is about double the last, up to a limit.
    """
    return now + min(max(now - message.received, _SOONEST), _LATEST)


@dataclass(frozen=True)
class Matcher:
    runner: Runner
    ehr: Ehr

    def match_next(self) -> bool:
        now = self.runner.clock()
        with self.runner.database.reading() as db:
            message = inbox.longest_held(db, lease(now, now + _LATEST))
        if message is None:
            return False
        identifier = message.identifier
        self._change(identifier, due=next_search(message, now))
        try:
            profile = self.ehr.patient(self.ehr.patient_known_as(*identifier.split("|", 1)))
        except EhrError as error:
            if error.kind != "no_such_mrn":
                _log.warning("feed_search_failed", kind=error.kind, remedy=error.remedy)
            reason = "unmatched" if error.kind == "no_such_mrn" else "ehr_failed"
            self._change(identifier, reason=reason)
            return True
        with self.runner.database.writing() as db:
            key = patients.ensure(db, profile.id)
            identifiers.remember(db, identifier, profile.id, now)
        self.runner.commit(key, Identified(profile))
        self._change(identifier, state=MessageState.WAITING)
        return True

    def tidy(self) -> None:
        now = self.runner.clock()
        with self.runner.database.writing_one() as db:
            if not leases.claim(db, _TIDYING, now, now + _TIDY_EVERY):
                return
        with self.runner.database.writing() as db:
            # Ages are measured from the last tidying, so that one run under a clock that is ahead
            # cannot delete what has just come.
            lived = min(leases.last_success(db, _TIDYING) or now, now)
            leases.finish(db, _TIDYING, now)
            inbox.expire(db, lived - _GIVE_UP, lived)
            identifiers.expire(db, lived - KEPT)
            feed_counts.expire(db, lived - 2 * KEPT)

    def _change(self, identifier: str, **values: object) -> None:
        with self.runner.database.writing_one() as db:
            inbox.change_held(db, identifier, **values)
