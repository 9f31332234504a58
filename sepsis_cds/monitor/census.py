"""Reading the EHR's list of admitted patients."""

from dataclasses import dataclass
from itertools import islice

import structlog

from fhir_adapter.ehr import Ehr
from fhir_adapter.errors import EhrError
from sepsis_cds.state.advance import advance
from sepsis_cds.state.events import Listed
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import leases, patients
from sepsis_cds.store.leases import CENSUS

_TOGETHER = 50
_OMITS = "omits_admitted"
_TELLING_SHARE = 0.05
"""The share of watched patients that a census must omit for it to count as failing.

A census that omits this many will omit newcomers too.
"""

_log = structlog.get_logger()


@dataclass(frozen=True)
class CensusJob:
    runner: Runner
    ehr: Ehr

    def run(self) -> None:
        runner, database, now = self.runner, self.runner.database, self.runner.clock()
        with database.writing_one() as db:
            if not leases.claim(db, CENSUS, now, now + runner.setup.settings.polling.interval):
                return
        try:
            census = self.ehr.census()
        except EhrError as error:
            _log.warning("census_failed", kind=error.kind, remedy=error.remedy)
            with database.writing() as db:
                leases.finish(db, CENSUS, now, error.kind)
            return

        with database.reading() as db:
            tracked = {patient.id: patient for patient in patients.tracked(db)}
        news = {}
        for name in dict.fromkeys([*census, *tracked]):
            event, patient = Listed(name in census, census.get(name), now), tracked.get(name)
            if (
                patient is None
                or advance(patient, event, runner.clock(), runner.setup).patient != patient
            ):
                news[name] = event
        names = iter(news)
        while some := list(islice(names, _TOGETHER)):
            with database.writing() as db:
                keys = {patients.ensure(db, name): name for name in some}
            with runner.transaction(keys) as transaction:
                for key, name in keys.items():
                    transaction.apply(key, news[name])

        omitted = sum(patient.is_omitted for name, patient in tracked.items() if name not in news)
        is_blind = omitted and omitted >= _TELLING_SHARE * len(tracked)
        if is_blind:
            _log.error("census_failed", kind=_OMITS, remedy=EhrError(_OMITS).remedy)
        with database.writing() as db:
            leases.finish(db, CENSUS, now, _OMITS if is_blind else None)
