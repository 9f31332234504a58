"""Selects labelled stays, and splits them so that no patient is on both sides."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from sepsis_cds.config.settings import is_among
from sepsis_cds.files.paths import Tally
from sepsis_cds.files.reader import EncounterFacts
from sepsis_engine import InputError
from sepsis_engine.stays import Stay, StaySet
from sepsis_engine.sufficiency import ADULT_AGE
from sepsis_engine.text import printable

# These are HL7's classes of encounter in which the patient has no bed.
_OUTPATIENT = frozenset({"amb", "fld", "hh", "prenc", "vr"})


@dataclass(frozen=True)
class Cohort:
    sets: Sequence[StaySet]
    encounters: Mapping[str, EncounterFacts]
    """This has the facts of the hospital's own stays. A challenge's stay has no entry."""
    notes: Sequence[str]
    """These say what was left out or assumed. They hold no ids, so a report can show them."""
    labelled_by: str | None = None
    definition: str | None = None
    """This says in words what counted as sepsis."""
    reviewed: frozenset[str] = frozenset()
    """These are the ids of the stays whose label is a reviewer's verdict."""

    def patient(self, stay: Stay) -> str:
        return self.encounters[stay.id].patient if stay.id in self.encounters else stay.id

    def split(self, data: StaySet, one_in: int) -> tuple[StaySet, StaySet]:
        """Holds out every nth patient, among the septic and the others alike, in a fixed order."""
        onsets: defaultdict[str, list[int]] = defaultdict(list)
        for stay in data.stays:
            onset = stay.sepsis.onset_hour if stay.sepsis else None
            onsets[self.patient(stay)].append(-1 if onset is None else onset)
        # Sorting by onset gives each part its share of the early and the late ones.
        order = sorted(onsets, key=lambda p: (max(onsets[p]), hashlib.sha256(p.encode()).digest()))
        held = set(order[one_in // 2 :: one_in])
        kept = [stay for stay in data.stays if self.patient(stay) not in held]
        aside = [stay for stay in data.stays if self.patient(stay) in held]
        if not aside:
            raise InputError(f"{data.name} has too few patients to hold any out; give more stays")
        return replace(data, stays=kept), replace(data, stays=aside)

    def held_out(self) -> tuple[StaySet, list[str]]:
        """Returns the last set without the patients of the others, and a note if any were cut."""
        last = labelled(self.sets[-1:])
        seen = {self.patient(stay) for data in self.sets[:-1] for stay in data.stays}
        kept = [stay for stay in last.stays if self.patient(stay) not in seen]
        if not kept:
            raise InputError(f"every patient of {last.name} is among the others too")
        shared = len(last.stays) - len(kept)
        note = f"held-out stays left out because their patient is among the others: {shared:,}"
        return replace(last, stays=kept), [note] if shared else []


def labelled(sets: Sequence[StaySet]) -> StaySet:
    """Joins the sets into one, and refuses them unless every stay has a label."""
    name = " and ".join(data.name for data in sets)
    stays = [stay for data in sets for stay in data.stays]
    if unlabelled := [stay.id for stay in stays if stay.sepsis is None]:
        raise InputError(
            f"{len(unlabelled):,} stays of {name} have no sepsis label, such as "
            f"{printable(unlabelled[0])}. Give --onsets with their septic encounters, "
            "or .psv files with a SepsisLabel column."
        )
    if not stays:
        raise InputError(f"every stay of {name} was left out; see the notes above")
    return StaySet(name, stays)


def unused_notes(stays: StaySet | None, visits: StaySet | None) -> list[str]:
    """Returns a note for the stays, and one for the visits, that no risk was fitted to."""
    reasons = (
        (stays, "stays on wards and in ICUs not used, since too few were septic"),
        (visits, "emergency visits not used, for want of septic ones or of an emergency risk"),
    )
    return [f"{why}: {len(data.stays):,}" for data, why in reasons if data and data.stays]


def inpatient(
    stays: Sequence[Stay],
    encounters: Mapping[str, EncounterFacts],
    classes: Collection[str],
    tally: Tally,
) -> list[Stay]:
    """Returns the stays of the monitored `classes` or, if none are given, all but outpatients'."""
    watched, kept = {code.casefold() for code in classes}, []
    for stay in stays:
        code = encounters[stay.id].class_code.casefold()
        if code and (code not in watched if watched else code in _OUTPATIENT):
            tally.note("encounters left out for a class that is not monitored", stay.id)
        else:
            kept.append(stay)
    return kept


def on_units(
    stays: Sequence[Stay],
    encounters: Mapping[str, EncounterFacts],
    units: Sequence[str],
    tally: Tally,
) -> list[Stay]:
    """Returns the stays that were on one of these units at some time."""
    kept = []
    for stay in stays:
        if any(is_among(unit, units) for unit in encounters[stay.id].units):
            kept.append(stay)
        else:
            tally.note("stays left out for never being on a --unit", stay.id)
    if not kept:
        seen = sorted({unit for stay in stays for unit in encounters[stay.id].units})
        raise InputError(
            f"no stay was on that --unit; the units are {', '.join(seen[:20]) or 'not known'}"
        )
    return kept


def in_scope(stays: Sequence[Stay], tally: Tally) -> list[Stay]:
    """Returns the stays that can be scored, which leaves out children and empty charts.

    A stay that can never be scored would otherwise count as one without a false alarm.
    """
    kept = []
    for stay in stays:
        if stay.age is not None and stay.age < ADULT_AGE:
            tally.note("children's stays left out", stay.id)
        elif not (stay.chart.time >= stay.admitted.timestamp()).any():
            tally.note("stays left out for having no values", stay.id)
        else:
            kept.append(stay)
    return kept


def admitted_between(
    stays: Sequence[Stay], since: datetime | None, until: datetime | None, tally: Tally
) -> list[Stay]:
    kept = []
    for stay in stays:
        if (since and stay.admitted < since) or (until and stay.admitted >= until):
            tally.note("stays left out for starting outside --from and --to", stay.id)
        else:
            kept.append(stay)
    return kept
