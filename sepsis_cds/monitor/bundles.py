"""Reading the chart of each patient with suspected sepsis, to see how far the bundle has got."""

from dataclasses import dataclass
from datetime import datetime

import structlog
from sqlalchemy import Connection

from cds_hooks.order_plan import awaited_orders, covered
from fhir_adapter.care import Care
from fhir_adapter.client import EhrError
from fhir_adapter.ehr import Ehr
from fhir_adapter.records import Record
from sepsis_cds.state.events import BundleRead
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import PatientState, readings
from sepsis_cds.store.work import BUNDLE, Claim
from sepsis_engine import HOUR, bundle
from sepsis_engine.bundle import Evidence

_NEEDED = {"ServiceRequest", "MedicationRequest", "MedicationAdministration"}

_log = structlog.get_logger()


@dataclass(frozen=True)
class BundleJob:
    runner: Runner
    ehr: Ehr

    def track_next(self) -> bool:
        runner, zone = self.runner, self.ehr.config.zone
        claimed = runner.claim(Claim([BUNDLE], runner.setup.settings.polling.interval, HOUR))
        for key in claimed:
            patient = runner.get(key)
            confirmed = patient.episode.confirmed if patient.episode else None
            record = self._read(patient, confirmed.at) if confirmed else None
            weight = self._weight(patient) if record and record.resources else None
            with runner.transaction([key]) as transaction:
                if confirmed and record:
                    found = self._evidence(transaction.db, transaction[key], record, confirmed.at)
                    elements = bundle.track(confirmed.at, found._replace(weight=weight))
                    read = BundleRead(confirmed.at, elements, record.retracted(zone))
                    transaction.apply(key, read)
                transaction.finish(BUNDLE, [key])
        return bool(claimed)

    def _read(self, patient: PatientState, confirmed: datetime) -> Record:
        try:
            return self.ehr.record(patient.id, confirmed - bundle.LOOK_BACK)
        except EhrError as error:
            _log.warning("bundle_unread", kind=error.kind, remedy=error.remedy)
            return Record(withheld=_NEEDED)

    def _weight(self, patient: PatientState) -> float | None:
        """Returns the patient's weight in kg, for the fluid target.

        If the EHR gives none now, the weight behind the bundle's last target is used.
        """
        elements = patient.episode.bundle if patient.episode else ()
        last = next((e.target_ml / bundle.ML_PER_KG for e in elements if e.target_ml), None)
        return self.ehr.weight(patient.id) or last

    def _evidence(
        self, db: Connection, patient: PatientState, record: Record, confirmed: datetime
    ) -> Evidence:
        now, site = self.runner.clock(), self.runner.setup.site_on(patient.unit)
        values = readings.values(
            db, patient.key, patient.revision, confirmed - bundle.LOOK_BACK, now
        )
        latest = {r.variable: r for r in sorted(values, key=lambda reading: reading.time)}
        requests = [each for each in record.resources if each["resourceType"] == "ServiceRequest"]
        knows_lab_orders = "ServiceRequest" not in record.withheld
        care = Care(lab_orders=self.ehr.orders.lab_orders(requests) if knows_lab_orders else None)
        awaited = awaited_orders(care, patient.reads.signed, latest, now, site)
        urgent = {key for key, rule in site.rules.flags.items() if rule.antibiotics_at_once}
        return Evidence(
            values,
            self.ehr.treatments_in(record, patient.id, site.codes),
            covered([code for order in awaited for code in order.codes], site),
            knows_lab_orders,
            knows_prescriptions="MedicationRequest" not in record.withheld,
            knows_doses=record.lists_every_dose(self.ehr.config),
            urgent_since=patient.warnings.first_flagged(urgent),
        )
