"""Making an assessment, and storing it with all that it sets off."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection

from cds_hooks.finding import Finding
from engine.readings import Reading
from sepsis_cds.audit.chain import Entry, Event
from sepsis_cds.monitor import findings, messages
from sepsis_cds.service import Service
from sepsis_cds.store import assessments, patients
from sepsis_cds.store.assessments import ON_TIME, Inputs, Kind, Stored, Verdict
from sepsis_cds.store.patients import PatientState


@dataclass(frozen=True)
class Made:
    kind: Kind
    inputs: Inputs
    finding: Finding
    verdict: Verdict
    fingerprint: str


class Recorded(NamedTuple):
    patient: PatientState
    stored: list[Stored]
    entries: list[Entry]


def make(service: Service, kind: Kind, inputs: Inputs, values: Sequence[Reading]) -> Made:
    finding = findings.evaluate(inputs, values, service.model, service.red_flags)
    verdict = findings.verdict(finding, service.site.catalogue.orderable)
    return Made(kind, inputs, finding, verdict, findings.fingerprint(values))


def record(
    service: Service,
    db: Connection,
    patient: PatientState,
    latest: Stored | None,
    batch: Sequence[Made],
    **changes: object,
) -> Recorded:
    """The patient must be locked, and the entries audited before the commit."""
    now = service.clock()
    recorded, entries = [], []
    for made in batch:
        stored = assessments.add(db, made.kind, made.inputs, made.verdict)
        recorded.append(stored)
        body = {"id": stored.id, "kind": made.kind, **vars(made.inputs), **vars(made.verdict)}
        hashes = {"model": service.active.model.hash, "config": service.active.config.hash}
        sealed = body | hashes | {"readings": made.fingerprint}
        entries.append(Entry(Event.ASSESSMENT, sealed, patient.key))
        if made.kind is not Kind.BACKFILL:
            entries += messages.queue(service, db, patient, stored, made.finding, latest)
        # One dated well ahead of now was made before a clock was set back.
        if latest is None or not stored.inputs.at < latest.inputs.at < now + ON_TIME:
            latest = stored
            changes["latest_assessment"] = stored.id
            if not made.inputs.gap:
                changes["last_warning"] = made.finding.warning
    if changes:
        patient = patients.changed(db, patient.key, **changes)
    return Recorded(patient, recorded, entries)
