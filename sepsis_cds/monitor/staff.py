"""Asking the EHR for the name of each clinician who has called."""

from dataclasses import dataclass

import structlog

from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from sepsis_cds.config.app import STAFF
from sepsis_cds.store import Database, staff
from sepsis_cds.store.leases import lease
from sepsis_cds.trail import Chain, seals
from sepsis_engine import HOUR, Clock

_RETRY = 24 * HOUR

_log = structlog.get_logger()


@dataclass(frozen=True)
class StaffJob:
    database: Database
    chain: Chain
    clock: Clock
    ehr: Ehr

    def name_next(self) -> bool:
        now = self.clock()
        with self.database.writing_one() as db:
            user_id = staff.claim(db, lease(now, now + _RETRY))
        if user_id is None:
            return False
        try:
            name = self.ehr.staff_name(user_id) if user_id.partition("/")[0] in STAFF else ""
        except EhrError as error:
            _log.info("name_unread", kind=error.kind)
            return not error.transient
        with self.database.writing() as db:
            if name:
                self.chain.append(db, now, seals.name_staff(db, user_id, name))
            else:
                staff.give_up(db, user_id)
        return True
