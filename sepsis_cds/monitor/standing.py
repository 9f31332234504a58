"""The assessment that stands for a patient now. It is made anew only if something has changed."""

from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from cds_hooks.finding import Finding
from sepsis_cds.monitor import findings
from sepsis_cds.monitor.recording import make, record
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, patients
from sepsis_cds.store.assessments import ON_TIME, OVERDUE, Inputs, Kind, Stored
from sepsis_cds.store.patients import PatientState


def standing(service: Service, patient: PatientState) -> tuple[Stored, Finding | None]:
    """With its finding, if it had to be made."""
    with service.database.reading() as db:
        latest, stands = latest_of(db, patient, inputs_at(service, patient, service.clock()))
    if latest and stands:
        return latest, None
    # Under the patient's lock, so that what was known before a poll cannot overtake it.
    with service.database.writing() as db:
        patient = patients.lock(db, patient.key)
        inputs = inputs_at(service, patient, service.clock())
        latest, stands = latest_of(db, patient, inputs)
        if latest and stands:
            return latest, None
        made = make(service, Kind.UPDATE, inputs, findings.known(db, inputs, service.model))
        recorded = record(service, db, patient, latest, [made])
        service.chain.append(db, service.clock(), recorded.entries)
    return recorded.stored[0], made.finding


def latest_of(db: Connection, patient: PatientState, now: Inputs) -> tuple[Stored | None, bool]:
    """The latest assessment, and whether it still stands."""
    if patient.latest_assessment is None:
        return None, False
    # A reading can be stored before its own time comes, or just after the hour struck.
    latest, news = assessments.with_news(db, patient.latest_assessment, now.at)
    return latest, (
        not news
        and latest.kind is not Kind.BACKFILL
        and replace(latest.inputs, at=now.at) == now
        and -ON_TIME < now.at - latest.inputs.at <= OVERDUE
    )


def inputs_at(service: Service, patient: PatientState, at: datetime) -> Inputs:
    return Inputs(
        patient=patient.key,
        at=at,
        revision=patient.revision,
        model=service.active.model.key,
        config=service.active.config.key,
        age=patient.age(at),
        sex=patient.profile.sex if patient.profile else None,
        encounter_id=patient.encounter_id,
        unit=patient.unit,
        gap=findings.gap_at(patient, at, service.settings.polling),
    )
