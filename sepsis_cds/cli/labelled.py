"""Loading the stays that models are trained and judged on. Commands import this when they run."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, tzinfo
from pathlib import Path

from sqlalchemy import Connection

from fhir_adapter.observations import ObservationReader
from sepsis_cds.cli.options import StayOptions, reader_for
from sepsis_cds.cli.terminal import err, printable, progress
from sepsis_cds.config.settings import load_settings, typed_database_url
from sepsis_cds.dates import period
from sepsis_cds.files import Tally, labels, load_stays
from sepsis_cds.files.cohort import (
    Cohort,
    EncounterFacts,
    admitted_between,
    in_scope,
    inpatient,
    on_units,
    read_encounters,
)
from sepsis_cds.files.onsets import Onset, read_onsets
from sepsis_cds.store import stays as stored
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail.records import site_zone
from sepsis_engine import InputError, utc_now
from sepsis_engine.stays import Stay, StaySet

_STORED = "the service's records"


class Loader:
    def __init__(self, typed: StayOptions) -> None:
        self.typed = typed
        self.paths = typed.paths or []
        self.settings = load_settings(typed.config) if typed.config else None

    def model_folder(self, named: Path | None) -> Path | None:
        return named or (self.settings.model if self.settings else None)

    def reader(self) -> ObservationReader:
        mapping, zone = self.typed.mapping, self.typed.zone
        if ehr := self.settings and self.settings.ehr:
            return reader_for(mapping or ehr.mapping_csv, zone or ehr.zone.key)
        return reader_for(mapping, zone)

    def load(self, groups: Sequence[Sequence[Path]]) -> Cohort:
        """The database's stays, if wanted, then a set for each group of paths that has any."""
        typed, reader, url, tally = self.typed, self.reader(), self._url(), Tally()
        zone = reader.zone
        if url and zone is None:
            with examining(url) as db:
                zone = site_zone(db)
        # Read first, so that a slip in the list does not cost the wait for the stays.
        onsets = read_onsets(typed.onsets, zone, typed.date_order) if typed.onsets else None
        found = [_from_database(url)] if url else []
        found += [_from_files(paths, reader, tally) for paths in groups if paths]
        sets = [data for data, _ in found]
        _require_distinct(sets)
        encounters = {key: visit for _, own in found for key, visit in own.items()}
        if onsets:
            sets = self._labelled(sets, encounters, onsets, zone or UTC, tally)
        elif typed.since or typed.until or typed.unlisted or typed.date_order or typed.unit:
            raise InputError(
                "--from, --to, --unit, --unlisted and --date-order need --onsets; add it"
            )

        notes = tally.notes()
        if refused := tally.refusals.total():
            notes.append(f"values refused: {refused:,} (see `sepsis-cds readings`)")
        for note in notes:
            err.print(printable(f"note: {note}"))
        sets = [replace(data, stays=list(map(labels.until_onset, data.stays))) for data in sets]
        return Cohort(sets, encounters, [note.partition(" (")[0] for note in notes])

    def deaths(self, groups: Sequence[Sequence[Path]]) -> Sequence[StaySet]:
        if self.typed.onsets or self.typed.database or not self.paths:
            raise InputError(
                "--outcome mortality reads deaths from PhysioNet 2012 files; "
                "give their PATH, without --onsets or --database"
            )
        return self.load(groups).sets

    def _url(self) -> str | None:
        if self.typed.database:
            url = typed_database_url(self.typed.database)
        elif self.paths:
            return None
        elif self.settings:
            url = self.settings.database
        else:
            raise InputError("name the stays: give a PATH, --database URL or --config FILE")
        if self.typed.onsets is None:
            raise InputError("the database does not say who had sepsis; add --onsets FILE.csv")
        return url

    def _labelled(
        self,
        sets: Sequence[StaySet],
        encounters: dict[str, EncounterFacts],
        onsets: Sequence[Onset],
        zone: tzinfo,
        tally: Tally,
    ) -> list[StaySet]:
        own = [stay for data in sets for stay in data.stays if stay.id in encounters]
        classes = self.settings.ehr.encounter_classes if self.settings else ()
        own = inpatient(own, encounters, classes, tally)
        if not own:
            raise InputError("--onsets labels inpatient FHIR or stored stays, and there are none")
        since, until = period(self.typed.since, self.typed.until, zone, utc_now())
        try:
            listed = labels.match(onsets, own, encounters, tally)
            # A set that the list never mentions, such as another hospital's, was not reviewed.
            unseen = [data for data in sets if listed.keys().isdisjoint(s.id for s in data.stays)]
            aside = {stay.id for data in unseen for stay in data.stays}
            own = admitted_between([s for s in own if s.id not in aside], since, until, tally)
            own = in_scope(own, tally)
            if self.typed.unit:
                own = on_units(own, encounters, self.typed.unit, tally)
            known = {
                s.id: s for s in labels.label(own, encounters, listed, self.typed.unlisted, tally)
            }
        except InputError as error:
            raise InputError(printable(f"{self.typed.onsets}: {error}")) from None
        known |= {
            s.id: s for data in sets for s in data.stays if s.id in aside or s.id not in encounters
        }
        return [replace(d, stays=[known[s.id] for s in d.stays if s.id in known]) for d in sets]


def _from_files(
    paths: Sequence[Path], reader: ObservationReader, tally: Tally
) -> tuple[StaySet, dict[str, EncounterFacts]]:
    """Named after its files, without their folders: the name ends up in manifests and reports."""
    first, more = paths[0].resolve().name, len(paths) - 1
    name = printable(f"{first} and {more} more" if more else first)
    stays = list(progress(load_stays(paths, reader, tally), f"Reading {name}"))
    return StaySet(name, stays), read_encounters(paths, reader)


def _from_database(url: str) -> tuple[StaySet, dict[str, EncounterFacts]]:
    with examining(url) as db:
        watched = stored.watched(db)
        stays = [stored.stay_of(db, visit) for visit in progress(watched, "Reading the database")]
        encounters = {visit.encounter_id: _facts_of(db, visit) for visit in watched}
    if not stays:
        raise InputError("the database holds no scored stay; let the service run in silent mode")
    return StaySet(_STORED, stays), encounters


def _facts_of(db: Connection, visit: stored.Watched) -> EncounterFacts:
    patient = stored.patient_of(db, visit)
    mrns = frozenset([patient.profile.mrn] if patient.profile and patient.profile.mrn else ())
    return EncounterFacts(patient.id, patient_numbers=mrns, units=stored.units_of(db, visit))


def _require_distinct(sets: Sequence[StaySet]) -> None:
    owner: dict[str, StaySet] = {}
    for data in sets:
        for stay in data.stays:
            if (first := owner.setdefault(stay.id, data)) is not data:
                raise InputError(
                    printable(f"the stay {stay.id} is in both {first.name} and {data.name}, ")
                    + "which would count it twice or judge a model on what it saw. Keep them apart"
                )


def labelled(sets: Sequence[StaySet]) -> StaySet:
    """As one set, in which every stay has a label."""
    name = " and ".join(data.name for data in sets)
    stays: list[Stay] = [stay for data in sets for stay in data.stays]
    if unlabelled := [stay.id for stay in stays if stay.sepsis is None]:
        raise InputError(
            f"{len(unlabelled):,} stays of {name} have no sepsis label, such as "
            f"{printable(unlabelled[0])}. Give --onsets with their septic encounters, "
            "or .psv files with a SepsisLabel column."
        )
    if not stays:
        raise InputError(f"every stay of {name} was left out; see the notes above")
    return StaySet(name, stays)


def held_out(cohort: Cohort) -> tuple[StaySet, list[str]]:
    """The cohort's last set, without the patients of its others, and the notes for a report."""
    data, shared = cohort.apart(labelled(cohort.sets[-1:]), cohort.sets[:-1])
    if not shared:
        return data, list(cohort.notes)
    note = f"held-out stays left out because their patient is among the others: {shared:,}"
    err.print(f"note: {note}")
    return data, [*cohort.notes, note]


def steps(job: range, description: str) -> Iterable[int]:
    return progress(job, description, len(job))
