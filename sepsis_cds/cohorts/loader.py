"""Loads and labels the stays that models are trained and judged on."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Protocol

from cds_hooks.replay import ReplayedPolicy
from fhir_adapter.medications import DrugClasses
from fhir_adapter.observations import ObservationReader
from sepsis_cds.cohorts import labels
from sepsis_cds.cohorts.cohort import (
    Cohort,
    admitted_between,
    in_scope,
    inpatient,
    on_units,
)
from sepsis_cds.cohorts.sources import Showing, Source, from_database, from_files
from sepsis_cds.cohorts.verdicts import Verdicts, verdicts
from sepsis_cds.config.reading import Practice
from sepsis_cds.config.settings import typed_database_url
from sepsis_cds.dates import DateOrder, period
from sepsis_cds.files import StayFiles, Tally
from sepsis_cds.files.onsets import Onset, read_onsets
from sepsis_cds.files.reader import EncounterFacts
from sepsis_cds.store.read_only import examining
from sepsis_cds.trail.records import site_zone
from sepsis_engine import InputError, utc_now
from sepsis_engine.labels.definitions import Definition
from sepsis_engine.stays import StaySet
from sepsis_engine.text import printable

_NO_SAMPLE = "Reviewed cases are no random sample, so their verdicts may tilt these figures"


class StayRequest(Protocol):
    """A request says which stays are wanted and how to label them. `StayOptions` explains each."""

    @property
    def paths(self) -> list[Path] | None: ...
    @property
    def onsets(self) -> Path | None: ...
    @property
    def config(self) -> Path | None: ...
    @property
    def database(self) -> str | None: ...
    @property
    def since(self) -> str | None: ...
    @property
    def until(self) -> str | None: ...
    @property
    def unit(self) -> list[str] | None: ...
    @property
    def unlisted(self) -> labels.Unlisted | None: ...
    @property
    def definition(self) -> str | None: ...
    @property
    def date_order(self) -> DateOrder | None: ...
    @property
    def mapping(self) -> Path | None: ...
    @property
    def zone(self) -> str | None: ...


class CohortLoader:
    """Applies the rules that decide which stays are in a cohort, and what their labels are."""

    def __init__(
        self, typed: StayRequest, progress: Showing, report: Callable[[Iterable[str]], None]
    ) -> None:
        """`report` is given the notes on whatever loading leaves out or assumes."""
        self.typed, self._progress, self._report = typed, progress, report
        self.paths = typed.paths or []
        self.practice = Practice.load(typed.config)
        self.settings = self.practice.settings

    def model_folder(self, named: Path | None) -> Path | None:
        return self.practice.model_folder(named)

    @cached_property
    def reader(self) -> ObservationReader:
        return self.practice.reader(self.typed.mapping, self.typed.zone)

    @cached_property
    def zone(self) -> tzinfo | None:
        if self.reader.zone or not self.url:
            return self.reader.zone
        with examining(self.url) as db:
            return site_zone(db)

    @cached_property
    def url(self) -> str | None:
        if self.typed.database:
            return typed_database_url(self.typed.database)
        if not (self.paths or self.settings):
            raise InputError("name the stays: give a PATH, --database URL or --config FILE")
        return self.settings.database if self.settings and not self.paths else None

    def policy(self) -> ReplayedPolicy:
        return self.practice.policy

    def load(
        self, groups: Sequence[Sequence[Path]], all_labelled: bool = True, whole: bool = False
    ) -> Cohort:
        """Loads a set of stays from the database, if wanted, and one from each group of paths.

        A septic stay ends soon after its onset, unless it is wanted `whole`.
        """
        typed, tally = self.typed, Tally()
        if typed.onsets and typed.definition:
            raise InputError("give either --onsets or --definition, since both say who had sepsis")
        if typed.unlisted and not typed.onsets:
            raise InputError("--unlisted needs --onsets; add it")
        definition, drugs = (
            Definition.load(typed.definition),
            DrugClasses.load(self.practice.medications),
        )
        # The list is read first, so that a mistake in it shows before the long wait for the stays.
        onsets = read_onsets(typed.onsets, self.zone, typed.date_order) if typed.onsets else None
        sources = [self.stored(definition)] if self.url else []
        given = {} if onsets or not any(groups) else self._verdicts(tally)
        for paths in filter(None, groups):
            data = StayFiles(
                paths, self.reader, tally, typed.date_order, drugs, self.practice.history
            )
            sources.append(
                from_files(
                    Source(_name_of(paths), given),
                    data,
                    definition,
                    self.practice.kind_of,
                    self._progress,
                )
            )
        if tally.zoneless and any(onset.off_utc for onset in onsets or ()):
            raise InputError(
                "the onsets have offsets and the extract's times do not; give the extract's zone, "
                "as in --zone America/Chicago"
            )
        sets = [StaySet(source.name, source.stays) for source in sources]
        _require_distinct(sets)
        encounters = {key: facts for each in sources for key, facts in each.encounters.items()}
        found = None if onsets else _own_labels(sources, all_labelled, tally)
        if onsets or found:
            sets = self._labelled(sets, encounters, onsets or found or {}, tally)
        elif typed.since or typed.until or typed.unit:
            raise InputError("--from, --to and --unit need a hospital's own labelled stays")

        notes = tally.notes()
        kept = {stay.id for data in sets for stay in data.stays if found}
        reviewed = frozenset(name for each in sources for name in each.reviewed & kept)
        if reviewed:
            notes.append(
                f"stays whose label is a reviewer's verdict: {len(reviewed):,}. {_NO_SAMPLE}"
            )
        if refused := tally.refusals.total():
            notes.append(f"values refused: {refused:,} (see `sepsis-cds readings`)")
        self._report(notes)
        if not whole:
            sets = [replace(data, stays=list(map(labels.until_onset, data.stays))) for data in sets]
        labelled_by = (
            "a list of onsets" if onsets else f"the {definition.name} rule" if found else None
        )
        how = "Someone at the site listed the onsets." if onsets else definition.in_words()
        said = [note.partition(" (")[0] for note in notes]
        return Cohort(sets, encounters, said, labelled_by, how if labelled_by else None, reviewed)

    def stored(self, definition: Definition) -> Source:
        assert self.url
        zone = self.zone or UTC
        with examining(self.url) as db:
            return from_database(db, zone, definition, self._progress)

    def _verdicts(self, tally: Tally) -> Verdicts:
        """Returns the verdicts in the site's database, or none if it has no readable database."""
        url = self.url or (self.settings and self.settings.database)
        try:
            with examining(url) if url else nullcontext() as db:
                return verdicts(db) if db else {}
        except InputError:
            tally.note("databases that could not be read, so that no verdict is used", "--config")
            return {}

    def deaths(self, groups: Sequence[Sequence[Path]]) -> Sequence[StaySet]:
        if self.typed.onsets or self.typed.database or not self.paths:
            raise InputError(
                "--outcome mortality reads deaths from PhysioNet 2012 files; "
                "give their PATH, without --onsets or --database"
            )
        return self.load(groups, all_labelled=False).sets

    def _labelled(
        self,
        sets: Sequence[StaySet],
        encounters: dict[str, EncounterFacts],
        onsets: Sequence[Onset] | dict[str, Onset],
        tally: Tally,
    ) -> list[StaySet]:
        """Returns the sets with their stays filtered and labelled.

        `onsets` is either a coordinator's list, or the rule's own labels by the stay's id.
        """
        own = [stay for data in sets for stay in data.stays if stay.id in encounters]
        classes = self.settings.ehr.encounter_classes if self.settings else ()
        own = inpatient(own, encounters, classes, tally)
        if not own:
            raise InputError("there is no inpatient stay from FHIR, a warehouse or the service")
        since, until = period(self.typed.since, self.typed.until, self.zone or UTC, utc_now())
        try:
            listed = (
                onsets if isinstance(onsets, dict) else labels.match(onsets, own, encounters, tally)
            )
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
            raise InputError(printable(f"{self.typed.onsets or 'the stays'}: {error}")) from None
        known |= {
            s.id: s for data in sets for s in data.stays if s.id in aside or s.id not in encounters
        }
        return [replace(d, stays=[known[s.id] for s in d.stays if s.id in known]) for d in sets]


def _own_labels(sources: Sequence[Source], all_labelled: bool, tally: Tally) -> dict[str, Onset]:
    for source in sources:
        if source.refusal and source.encounters:
            if all_labelled:
                raise InputError(f"{source.refusal}, or add --onsets FILE.csv")
            tally.note("data sets that hold too little to be labelled", source.name)
    return {name: onset for source in sources for name, onset in source.onsets().items()}


def _name_of(paths: Sequence[Path]) -> str:
    """Names a set of stays after its paths, without their folders, since reports show the name."""
    first, more = paths[0].resolve().name, len(paths) - 1
    return printable(f"{first} and {more} more" if more else first)


def _require_distinct(sets: Sequence[StaySet]) -> None:
    owner: dict[str, StaySet] = {}
    for data in sets:
        for stay in data.stays:
            if (first := owner.setdefault(stay.id, data)) is not data:
                raise InputError(
                    printable(f"the stay {stay.id} is in both {first.name} and {data.name}, ")
                    + "which would count it twice or judge a model on what it saw. Keep them apart"
                )
