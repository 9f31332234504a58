"""Gathers stays from files or the database, and labels each from its treatment."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from math import inf
from typing import Any

from sqlalchemy import Connection

from sepsis_cds.cohorts.verdicts import Verdicts, as_label, verdicts
from sepsis_cds.files import StayFiles
from sepsis_cds.files.onsets import Onset
from sepsis_cds.files.reader import EncounterFacts, StayRecord
from sepsis_cds.store import stays as stored
from sepsis_cds.store import visits
from sepsis_cds.store.stays import Watched
from sepsis_engine import HOUR, InputError
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.history import History, Label, Sepsis
from sepsis_engine.labels.labelling import Labeller, first_antimicrobial, first_treated
from sepsis_engine.stays import Stay
from sepsis_engine.treatments import TreatmentKind
from sepsis_engine.units import KindOf

_STORED = "the service's records"
_UNREAD = "The service has not read this stay's treatments."
_READ_LATE = (
    "the service has stored no treatments to label sepsis by, and first reads a stay's after 12 "
    "hours. Try again later"
)

Showing = Callable[[Iterable[Any], str], Iterable[Any]]
"""This function passes on some items, and may show its progress under the given heading."""


@dataclass
class Source:
    name: str
    verdicts: Verdicts = field(default_factory=dict)
    reviewed: set[str] = field(default_factory=set)
    """These are the ids of the stays whose label is a reviewer's verdict."""
    stays: list[Stay] = field(default_factory=list)
    encounters: dict[str, EncounterFacts] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    refusal: InputError | None = None
    """If the source holds too little to be labelled, this error says what it lacks."""

    def labeller(self, definition: Definition, records: Counter[TreatmentKind]) -> Labeller | None:
        try:
            return Labeller(definition, records)
        except InputError as error:
            self.refusal = InputError(f"{self.name}: {error}")
            return None

    def add(self, stay: Stay, labeller: Labeller | None, history: History | None) -> None:
        label = None
        if labeller and history:
            label, treated = labeller.label(history), first_treated(history)
            stay = replace(
                stay, hours_to_treatment=(treated - stay.admitted) / HOUR if treated else inf
            )
        elif labeller:
            label = Label(stay.id, Sepsis.UNKNOWN, None, None, _UNREAD)
        names = (stay.id, *(self.encounters[stay.id].numbers if stay.id in self.encounters else ()))
        if label and (verdict := next(filter(None, map(self.verdicts.get, names)), None)):
            label = as_label(stay.id, verdict, label)
            self.reviewed.add(stay.id)
        if label and history:
            stay = replace(stay, first_antimicrobial=first_antimicrobial(history, label.onset))
        self.labels += [label] if label else []
        self.stays.append(stay)

    def add_watched(
        self, db: Connection, visit: Watched, labeller: Labeller | None, zone: tzinfo
    ) -> None:
        """Adds a stay that the service has scored."""
        stay, profile = stored.stay_of(db, visit), stored.patient_of(db, visit).profile
        kept = stored.visits_of(db, visit).get(stay.id)
        self.encounters[stay.id] = EncounterFacts(
            stay.patient or "",
            numbers=frozenset(kept.encounter.numbers if kept else ()),
            patient_numbers=frozenset([profile.mrn] if profile and profile.mrn else ()),
            units=frozenset(unit for unit, _ in stay.arrivals),
        )
        stay = replace(stay, hospital=(kept and kept.encounter.hospital) or "")
        self.add(stay, labeller, stored.history_of(db, stay, visit, zone) if labeller else None)
        # Sepsis that began after the last score, as in an outage, is still this stay's.
        if labeller and (onset := self.labels[-1].onset):
            hours = max(stay.hours, (onset - stay.admitted) // HOUR + 1)
            self.stays[-1] = replace(self.stays[-1], hours=hours)

    def onsets(self) -> dict[str, Onset]:
        """Returns the labels in the form in which a coordinator's list would give them."""
        return {
            label.encounter: Onset(
                row=0,
                encounter=label.encounter,
                at=label.onset,
                unknown=label.sepsis is Sepsis.UNKNOWN,
                reviewed=label.encounter in self.reviewed,
            )
            for label in self.labels
        }


def from_files(
    source: Source, data: StayFiles, definition: Definition, kind_of: KindOf, progress: Showing
) -> Source:
    """Adds the stays in some files to `source`, with the labels that their treatments give."""
    labeller = source.labeller(definition, data.treatment_counts())

    def read(records: Sequence[StayRecord]) -> Source:
        part = Source(source.name, source.verdicts)
        for record in records:
            stay = record.stay(kind_of)
            if facts := record.facts():
                part.encounters[stay.id] = facts
                part.add(stay, labeller, record.history() if labeller else None)
            else:
                part.stays.append(stay)
        return replace(part, verdicts={})

    for part in progress(data.map(read), f"Reading {source.name}"):
        source.stays += part.stays
        source.labels += part.labels
        source.encounters |= part.encounters
        source.reviewed |= part.reviewed
    return source


def from_database(
    db: Connection, zone: tzinfo, definition: Definition, progress: Showing
) -> Source:
    source = Source(_STORED, verdicts(db))
    if not (watched := stored.watched(db)):
        raise InputError("the database holds no scored stay; let the service run in silent mode")
    kinds = visits.kinds_on_record(db)
    labeller = source.labeller(definition, kinds)
    if source.refusal and not kinds:
        source.refusal = InputError(_READ_LATE)
    for visit in progress(watched, "Reading the database"):
        source.add_watched(db, visit, labeller, zone)
    return source
