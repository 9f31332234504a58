"""Checks the database rows that audit records cite.

Each such row must be unchanged since it was sealed, and no row may exist without a record.
"""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection

from fhir_adapter.patients import Patient
from sepsis_cds.store import (
    artefacts,
    assessments,
    audit_records,
    cards,
    overview,
    patients,
    readings,
    staff,
)
from sepsis_cds.store.columns import UNREADABLE, storable
from sepsis_cds.store.readings import ReadingVersion
from sepsis_cds.trail import Event, Sealed, events, seals


class Problem(NamedTuple):
    seq: int | None
    text: str


class _Identity(NamedTuple):
    """The identity that the trail last recorded for a patient's key, and in which record."""

    seq: int
    id: str
    hashed: int | None = None
    merged_into: str | None = None


_CITED = {
    events.AssessmentMade.KIND: "the assessment, or its model or settings,",
    events.MortalityAssessed.KIND: "the mortality model, or the settings,",
    events.ReadingsStored.KIND: "a value, or the mapping that read it,",
    events.HookAnswered.KIND: "the card",
    events.FeedbackReceived.KIND: "the response",
    events.SettingsChanged.KIND: "the model, mapping or settings",
}


class Citations:
    """Compares each audit record with the rows that it cites.

    Call `check` with every sound record in order, then `leftovers`. Only a few numbers are kept in
    memory for each patient.
    """

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._artefacts = artefacts.intact(db)
        self._hashes = set(self._artefacts.values())
        self._rows: Counter[tuple[str, int]] = Counter()
        self._last_reading: dict[int, int] = {}
        self._snoozes: set[int] = set()
        self._names: dict[str, str] = {}
        self._identities: dict[int, _Identity] = {}

    def check(self, record: Sealed[Event]) -> Problem | None:
        with suppress(*UNREADABLE):
            self._note_identity(record)
            if self._cited_rows_match(record):
                return None
        what = _CITED.get(record.kind, "something")
        return Problem(record.seq, f"is intact, but {what} that it cites was edited or removed")

    def leftovers(self) -> Iterator[Problem]:
        """Yields a problem for each row, identity, staff name or snooze that has no record.

        Call this only after every record has been checked and found sound.
        """
        edited = "is intact, but the name, number or merge of its patient was edited"
        for key, *stored in patients.identities(self._db):
            if sealed := self._identities.pop(key, None):
                if not _identity_matches(sealed, *stored):
                    yield Problem(sealed.seq, edited)
            elif any(stored[1:]):
                yield Problem(None, f"No record vouches for who the patient with key {key} is")
        yield from (Problem(removed.seq, edited) for removed in self._identities.values())
        for user, _ in sorted(self._names.items() ^ staff.all_names(self._db).items())[:1]:
            yield Problem(None, f"The name of {user} is not the one that the trail gave")
        yield from self._unsealed_snoozes()
        for table, patient, count in overview.row_counts(self._db):
            if (extra := count - self._rows[table, patient]) > 0:
                text = f"The table `{table}` has rows that no record vouches for"
                yield Problem(None, f"{text}: {extra}, for the patient with key {patient}")

    def _unsealed_snoozes(self) -> Iterator[Problem]:
        """Yields a problem for each snooze or dismissal in force that has no audit record.

        Such an answer holds warnings back, so it must be one that somebody really gave.
        """
        end = audit_records.end(self._db)
        for patient in patients.tracked(self._db):
            for s in patient.warnings.lasting(end):
                if hash((s.user_id, s.answer, s.at, s.snoozes_until, s.seen)) not in self._snoozes:
                    yield Problem(
                        None,
                        f"No record vouches for the snooze of the patient with key {patient.key}",
                    )

    def _cited_rows_match(self, record: Sealed[Event]) -> bool:
        patient = record.patient or 0
        match record.event:
            case events.AssessmentMade() as made:
                self._rows["assessments", patient] += 1
                return self._assessment(made)
            case events.MortalityAssessed(model=model, config=config):
                return self._hashes >= {model, config}
            case events.SettingsChanged(model=model, mapping=mapping, config=config):
                return self._hashes >= {model, mapping, config}
            case events.StaffNamed(name=name):
                self._names[record.user_id or ""] = name
            case events.ReadingsStored() as stored:
                return self._readings(patient, stored)
            case events.HookAnswered() as call if record.card:
                self._rows["cards", patient] += 1
                return self._card(record, call)
            case events.FeedbackReceived() as sent if record.card:
                self._rows["feedback", patient] += 1
                sealed = (sent.at, sent.outcome, list(sent.orders), sent.reason, sent.comment)
                return _as_stored(*sealed) in cards.responses(self._db, record.card)
            case events.SnoozeChanged(until=datetime() as until) as snooze:
                self._snoozes.add(
                    hash((record.user_id, snooze.reason, snooze.start, until, snooze.snapshot))
                )
        return True

    def _assessment(self, made: events.AssessmentMade) -> bool:
        row = assessments.get(self._db, made.id)
        hashes = {name: self._artefacts[getattr(row.inputs, name)] for name in ("model", "config")}
        stored = {"kind": row.kind} | vars(row.inputs) | vars(row.result) | hashes
        return _as_stored(*(getattr(made, name) for name in stored)) == tuple(stored.values())

    def _readings(self, patient: int, stored: events.ReadingsStored) -> bool:
        rows = readings.of_revision(self._db, patient, stored.revision, stored.span)
        self._rows["readings", patient] += len(rows)
        # Each row ends with its id. The order of the ids decides which version is the latest.
        in_order = rows[0][-1] > self._last_reading.get(patient, 0)
        self._last_reading[patient] = rows[-1][-1]
        digest = seals.digest(
            (*ReadingVersion._make(row[:-2]).sealed(), self._artefacts[row[-2]]) for row in rows
        )
        return bool(in_order and digest == stored.digest)

    def _card(self, record: Sealed[Event], call: events.HookAnswered) -> bool:
        card = call.card or {}
        return cards.find(self._db, card["uuid"]) == _as_stored(
            *(record.card, record.patient, call.assessment, record.at, call.hook, record.user_id),
            *(card["source"]["topic"]["code"], not call.shown, card["summary"]),
            *(call.snapshot, call.orders),
        )

    def _note_identity(self, record: Sealed[Event]) -> None:
        if record.patient is None:
            return
        known = self._identities.get(record.patient)
        match record.event:
            case events.PatientIdentified() as person:
                known = _Identity(record.seq, person.id, hash(person))
            case events.RecordsMerged(former=former, into=into) if not known or known.id == former:
                known = _Identity(record.seq, former, known.hashed if known else None, into)
            case events.PatientMoved(patient_id=named) | events.HookAnswered(patient_id=named) if (
                not known
            ):
                known = _Identity(record.seq, named)
        if known:
            self._identities[record.patient] = known


def _identity_matches(sealed: _Identity, *stored: Any) -> bool:
    patient_id, mrn, profile, into = stored
    with suppress(*UNREADABLE):
        person = profile and Patient.model_validate(json.loads(profile))
        hashed = hash(seals.identity(person)) if person else None
        claimed = (sealed.hashed, sealed.id, sealed.merged_into, person.mrn if person else None)
        return _as_stored(*claimed) == (hashed, patient_id, into, mrn)
    return False


def _as_stored(*sealed: object) -> tuple[object, ...]:
    return tuple(storable(value) if isinstance(value, str) else value for value in sealed)
