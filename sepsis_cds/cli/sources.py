"""A hospital's own stays from files or the database, each with what its treatment says of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from math import inf
from pathlib import Path

from sepsis_cds.cli.terminal import printable, progress
from sepsis_cds.files import DataSet
from sepsis_cds.files.cohort import EncounterFacts
from sepsis_cds.store import stays as stored
from sepsis_cds.store.read_only import examining
from sepsis_engine import HOUR, InputError
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.labels.history import History, Label, Sepsis
from sepsis_engine.labels.labelling import Labeller, first_treated
from sepsis_engine.stays import Stay
from sepsis_engine.treatments import TreatmentKind
from sepsis_engine.units import KindOf

_STORED = "the service's records"
_UNREAD = "The service has not read this stay's treatments."
_READ_LATE = "The service first reads a stay's treatments after 12 hours."


@dataclass
class Source:
    name: str
    stays: list[Stay] = field(default_factory=list)
    encounters: dict[str, EncounterFacts] = field(default_factory=dict)
    labels: list[Label] = field(default_factory=list)
    refusal: InputError | None = None
    """Why there are no labels."""

    def labeller(self, definition: Definition, records: Counter[TreatmentKind]) -> Labeller | None:
        try:
            return Labeller(definition, records)
        except InputError as error:
            self.refusal = InputError(f"{self.name}: {error}")
            return None

    def add(self, stay: Stay, labeller: Labeller | None, history: History | None) -> None:
        if labeller and history:
            self.labels.append(labeller.label(history))
            treated = first_treated(history)
            stay = replace(
                stay, hours_to_treatment=(treated - stay.admitted) / HOUR if treated else inf
            )
        elif labeller:
            self.labels.append(Label(stay.id, Sepsis.UNKNOWN, None, None, _UNREAD))
        self.stays.append(stay)


def name_of(paths: Sequence[Path]) -> str:
    """Without their folders: the name ends up in manifests and reports."""
    first, more = paths[0].resolve().name, len(paths) - 1
    return printable(f"{first} and {more} more" if more else first)


def from_files(name: str, data: DataSet, definition: Definition, kind_of: KindOf) -> Source:
    source = Source(name)
    labeller = source.labeller(definition, data.records)
    for visit in progress(data.visits(), f"Reading {name}"):
        source.add(visit.stay(kind_of), labeller, visit.history() if labeller else None)
        numbers = data.export.numbers_of(visit.encounter.patient_id)
        facts = EncounterFacts.of(visit.encounter, visit.patient.id, numbers)
        source.encounters[visit.encounter.id] = facts
    source.stays += progress(data.challenge_stays(), f"Reading {name}")
    return source


def from_database(url: str, zone: tzinfo, definition: Definition) -> Source:
    source = Source(_STORED)
    with examining(url) as db:
        if not (watched := stored.watched(db)):
            raise InputError(
                "the database holds no scored stay; let the service run in silent mode"
            )
        kinds = {
            (each.patient, treatment.kind)
            for visit in watched
            for each in stored.visits_of(db, visit).values()
            for treatment in each.treatments
        }
        labeller = source.labeller(definition, Counter(kind for _, kind in kinds))
        if source.refusal and not kinds:
            source.refusal = InputError(f"{source.refusal}. {_READ_LATE}")
        for visit in progress(watched, "Reading the database"):
            stay, profile = stored.stay_of(db, visit), stored.patient_of(db, visit).profile
            source.add(
                stay, labeller, stored.history_of(db, stay, visit, zone) if labeller else None
            )
            kept = stored.visits_of(db, visit).get(stay.id)
            source.encounters[stay.id] = EncounterFacts(
                stay.patient or "",
                numbers=frozenset(kept.encounter.numbers if kept else ()),
                patient_numbers=frozenset([profile.mrn] if profile and profile.mrn else ()),
                units=frozenset(unit for unit, _ in stay.arrivals),
            )
    return source
