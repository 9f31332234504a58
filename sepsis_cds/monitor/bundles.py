"""Reading the chart of each patient with suspected sepsis, to see how far the bundle has got."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import structlog
from sqlalchemy import Connection

from cds_hooks.context import Site
from cds_hooks.order_plan import awaited_orders, covered
from fhir_adapter.care import Care
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.records import Record
from sepsis_cds.config.settings import Settings
from sepsis_cds.ingest.episodes import tracks_bundle
from sepsis_cds.store import Database, PatientState, patients, readings
from sepsis_cds.store.leases import lease
from sepsis_cds.trail import Chain, Entry
from sepsis_cds.trail.events import BundleChanged
from sepsis_engine import HOUR, Clock, bundle
from sepsis_engine.bundle import Element, Evidence, State

_CLOSELY = bundle.SECOND + bundle.FIRST
"""By then every element has fallen due. Later reads are only for results that come late."""
_NEEDED = {"ServiceRequest", "MedicationRequest", "MedicationAdministration"}

_log = structlog.get_logger()


@dataclass(frozen=True)
class BundleJob:
    settings: Settings
    database: Database
    chain: Chain
    clock: Clock
    ehr: Ehr
    site: Site

    def track_next(self) -> bool:
        now = self.clock()
        leased = lease(now, now + self.settings.polling.interval, now + HOUR)
        with self.database.writing_one() as db:
            due = patients.claim(db, "bundle", leased, 1)
        for each in due:
            confirmed = each.episode and each.episode.confirmed
            record = self._read(each, confirmed.at) if confirmed else None
            with self.database.writing() as db:
                self._update(db, patients.lock(db, each.key), record)
        return bool(due)

    def _read(self, patient: PatientState, confirmed: datetime) -> Record | None:
        try:
            return self.ehr.record(patient.id, confirmed - bundle.LOOK_BACK)
        except EhrError as error:
            _log.warning("bundle_unread", kind=error.kind, remedy=error.remedy)
            return None

    def _update(self, db: Connection, patient: PatientState, record: Record | None) -> None:
        episode, now = patient.episode, self.clock()
        if not (episode and episode.confirmed):
            patients.change(db, patient.key, bundle_due=None)
            return
        since = episode.confirmed.at
        elements = bundle.track(
            since, self._evidence(db, patient, record or Record(withheld=_NEEDED), since)
        )
        episode = episode.but(
            bundle=elements if record else _despite_outage(elements, episode.bundle)
        )
        if now - since > _CLOSELY:
            patients.change(
                db, patient.key, bundle_due=now + HOUR if tracks_bundle(episode, now) else None
            )
        if episode != patient.episode:
            patients.change(db, patient.key, episode=episode)
            changed = BundleChanged(episode=episode.id, elements=episode.bundle)
            self.chain.append(db, now, [Entry(changed, patient.key)])

    def _evidence(
        self, db: Connection, patient: PatientState, record: Record, confirmed: datetime
    ) -> Evidence:
        now = self.clock()
        values = readings.values(
            db, patient.key, patient.revision, confirmed - bundle.LOOK_BACK, now
        )
        latest = {r.variable: r for r in sorted(values, key=lambda reading: reading.time)}
        requests = [each for each in record.resources if each["resourceType"] == "ServiceRequest"]
        knows_lab_orders = "ServiceRequest" not in record.withheld
        care = Care(lab_orders=self.ehr.orders.lab_orders(requests) if knows_lab_orders else None)
        awaited = awaited_orders(care, patient.signed, latest, now, self.site)
        return Evidence(
            values,
            self.ehr.treatments_in(record, patient.id, self.site.codes),
            covered([code for order in awaited for code in order.codes], self.site),
            knows_lab_orders,
            knows_prescriptions="MedicationRequest" not in record.withheld,
            knows_doses="MedicationAdministration" not in record.withheld,
        )


def _despite_outage(now: Sequence[Element], before: Sequence[Element]) -> tuple[Element, ...]:
    """What was ordered or done stays so. What was due may since have been done."""
    known = {each.part: each for each in before if each.state is not State.DUE}
    return tuple(
        known.get(each.part, each)
        if each.state is State.UNKNOWN or known.get(each.part, each).done
        else each
        for each in now
    )
