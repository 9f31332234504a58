"""Restarts a demo on its old database, keeping the stored past and continuing each story."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from sqlalchemy import Connection

from sepsis_cds.config.secret_files import read_secret
from sepsis_cds.demo.ward import MEDICATIONS, Dose, SimulatedPatient
from sepsis_cds.state.events import Located
from sepsis_cds.state.runner import Runner
from sepsis_cds.store import Database, PatientState, audit_records, patients, readings
from sepsis_cds.trail.chain import key_id
from sepsis_engine import InputError
from sepsis_engine.bundle import Part, State

MakeWard = Callable[[datetime], list[SimulatedPatient]]

_WARD_LASTS = timedelta(days=2)
_LONG_AGO = datetime(1970, 1, 1, tzinfo=UTC)


def continued_ward(
    url: str, key_file: Path, make_ward: MakeWard, now: datetime
) -> list[SimulatedPatient]:
    with closing(Database.open(url)) as database, database.reading() as db:
        if audit_records.first_key_id(db) not in (None, key_id(read_secret(key_file))):
            raise InputError(
                "that database was not made by this demo, which would put invented "
                "patients into it; name a new one"
            )
        ward, present = make_ward(now), patients.tracked(db)
        held = [next((s for s in present if _is_same(s, each)), None) for each in ward]
        starts = (
            now + (state.encounter.start - each.admitted)
            for each, state in zip(ward, held, strict=True)
            if state and state.encounter and state.encounter.start
        )
        # A script that has run out begins again.
        if now - _WARD_LASTS < (start := next(starts, now)) < now:
            ward = make_ward(start)
        return [
            _with_its_past(db, each, state) if state else _with_unused_id(db, each)
            for each, state in zip(ward, held, strict=True)
        ]


def discharge_others(runner: Runner, ward: Collection[SimulatedPatient]) -> None:
    """Discharges any patients of an earlier run who are not on this ward, and so not in the EHR."""
    with runner.database.reading() as db:
        others = [p for p in patients.tracked(db) if p.id not in {each.id for each in ward}]
    for each in others:
        runner.commit(each.key, Located(None, runner.clock()))


def _is_same(state: PatientState, patient: SimulatedPatient) -> bool:
    """Returns whether a stored patient is this simulated one.

    Sex and age are compared as well as the record number, since two data sets may each have a stay
    of that name.
    """
    known, admitted = state.profile, state.encounter.start if state.encounter else None
    if not (known and admitted and known.mrn == patient.mrn and known.sex == patient.sex):
        return False
    if not (known.birth_date and patient.birth_date):
        return known.birth_date == patient.birth_date
    older = (admitted.date() - known.birth_date) - (patient.admitted.date() - patient.birth_date)
    return abs(older.days) <= 1


def _with_its_past(
    db: Connection, patient: SimulatedPatient, state: PatientState
) -> SimulatedPatient:
    past = readings.values(db, state.key, state.revision, _LONG_AGO)
    stored, polled = {(r.variable, r.time) for r in past}, state.reads.polled or _LONG_AGO
    later = [r for r in patient.readings if r.known > polled and (r.variable, r.time) not in stored]
    used = {version.observation for _, version in readings.history(db, state.key)}
    patient = replace(patient, id=state.id, readings=later, charted=past, used_ids=frozenset(used))
    return _with_its_care(patient, state)


def _with_its_care(patient: SimulatedPatient, state: PatientState) -> SimulatedPatient:
    """Restores to the chart the bundle's orders, cultures and doses from an earlier run."""
    elements = state.episode.bundle if state.episode else ()
    ordered = {name for name, _ in patient.medications}
    medications, doses, cultures = list(patient.medications), [], list(patient.cultures)
    for each in elements:
        if each.part is Part.BLOOD_CULTURES and each.done and each.done not in cultures:
            cultures.append(each.done)
        if name := MEDICATIONS.get(each.part):
            doses += [Dose(name, each.done, by_line=True)] if each.done else []
            if (each.done or each.state is State.ORDERED) and name not in ordered:
                medications.append((name, each.done or state.reads.polled or patient.admitted))
    return replace(
        patient, medications=tuple(medications), doses=tuple(doses), cultures=tuple(cultures)
    )


def _with_unused_id(db: Connection, patient: SimulatedPatient) -> SimulatedPatient:
    ids = (f"{patient.id}.{n}" if n > 1 else patient.id for n in count(1))
    return replace(patient, id=next(each for each in ids if patients.find(db, each) is None))
